package status

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// trouble sums up a task's needs of one upstream.
type trouble struct {
	from   *source
	worst  structs.State
	outage query.Outage // the one to name: a denial if there is one, and the earliest
	denied []string     // the queries, in template terms
	served int          // answers from the cache
}

func troubleWith(from *source, t *allocrunner.Task, needs []need) trouble {
	all := trouble{from: from, worst: structs.StateFresh}
	for _, q := range needs {
		if q.source != from {
			continue
		}
		if all.worst = Worse(all.worst, q.State); q.Outage.Denied && !all.outage.Denied {
			all.outage = query.Outage{}
		}
		if q.Outage.Denied == all.outage.Denied || all.outage.Cause == "" {
			all.outage = earlier(all.outage, q.Outage)
		}
		if q.Outage.Denied && q.Label.Func != "" && q.Label != tokenLabel {
			all.denied = append(all.denied, t.Templates.Describe(q.Label))
		}
		if q.Cached && q.State == structs.StateStale {
			all.served += 1 + q.alike
		}
	}
	return all
}

// reason says, for each upstream that troubles a task, since when and with what effect.
func (s *snapshot) reason(out *Task, t *allocrunner.Task, needs []need) string {
	var sentences []string
	for _, id := range out.Causes {
		found := troubleWith(s.sources[id.String()], t, needs)
		sentences = append(sentences, s.since(found.from, found.outage)+"; "+s.effect(found, t, out.losses))
	}
	return strings.Join(sentences, ". ")
}

func (s *snapshot) effect(of trouble, t *allocrunner.Task, losses []loss) string {
	kind := of.from.Kind
	switch {
	case !t.Started:
		return "waiting to start"
	case t.Fate != allocrunner.Lives && of.worst != structs.StateExpired && of.worst != structs.StateBlocked:
		return "not running, and waiting to start again"
	case of.worst == structs.StateDenied && len(of.denied) > 0:
		return "keeping its last render of " + list(of.denied)
	case of.worst == structs.StateBlocked:
		return "waiting, with no usable answer in the cache"
	case of.worst == structs.StateExpired:
		return "cached answers are past the limit, and no longer served"
	case of.served > 0 && of.worst != structs.StateDenied:
		return count(of.served, kind) + " served from cache"
	case slices.ContainsFunc(losses, func(l loss) bool { return l.from == of.from.ID && l.cause == structs.CauseUnprotected }):
		return "not protected, so it fails when Nomad's retries run out"
	case !s.protects(t, kind):
		return "not protected, but Nomad keeps retrying"
	case kind == structs.KindVault && !t.Templates.Opaque && !t.Templates.Asks(kind):
		return "still running, but its Vault token is not being renewed"
	}
	return "running on its last render"
}

// list names the first few.
func list(names []string) string {
	const most = 3
	if slices.Sort(names); len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func count(n int, kind structs.Kind) string {
	noun := "answer"
	if kind == structs.KindVault {
		noun = "secret"
	}
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
