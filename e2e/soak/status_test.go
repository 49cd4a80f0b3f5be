//go:build full

package soak

import (
	"slices"
	"strings"
	"time"

	"github.com/shoenig/test/must"

	holdoverapi "github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/test/tally"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// noticing bounds how long a link that goes quiet passes for working.
const noticing = 45 * time.Second

func (s *soak) status(n *node) (structs.Status, error) {
	return holdoverapi.NewClient(n.DataDir()).Status(s.ctx)
}

// checkStatus demands that outages show, and that age keeps up with them.
func (s *soak) checkStatus(n *node) {
	if n.phase != running {
		return
	}
	asked := time.Now()
	status, err := s.status(n)
	must.NoError(s.t, err)
	for _, shown := range status.Tasks {
		t := s.tasks[shown.AllocID]
		if t != nil && t.wanted() && !t.job.optOut {
			s.checkDenial(t, shown, asked)
		}
		if t == nil || !s.cached(t) || !t.wanted() || shown.RunState == "dead" {
			continue
		}
		awaitsDriver := n == s.twin && s.driverMissed(asked.Add(-registerPeriod-settling))
		if shown.State == structs.StateBlocked && shown.Started && !awaitsDriver && !slices.Contains(t.job.reads, structs.KindConsul) {
			s.broken(t, "is blocked: %s", shown.Reason)
		}
		for _, kind := range t.job.reads {
			if since, severed := s.severedSince(kind); severed {
				s.checkAge(t, shown, kind, since, asked.Sub(since))
			}
		}
	}
}

func (s *soak) checkAge(t *task, shown structs.Task, kind structs.Kind, since time.Time, lasted time.Duration) {
	if shown.State == structs.StateFresh && min(lasted, time.Since(t.node.since)) > noticing {
		s.broken(t, "is fresh, %s into an outage of %s", lasted, kind)
	}
	// With several upstreams, the age may be that of one that is recovering.
	if shown.State != structs.StateStale || len(t.job.reads) > 1 {
		return
	}
	least := int64((lasted - settling).Seconds())
	if t.ageSince.Equal(since) {
		least = max(least, t.age)
	}
	if shown.AgeSeconds < least {
		s.broken(t, "is %d s stale after %d s, %s into an outage of %s", shown.AgeSeconds, t.age, lasted, kind)
	}
	t.age, t.ageSince = shown.AgeSeconds, since
	s.judged(tally.Ages, t)
}

// checkSite demands that each lister follows the instances on the site's running
// nodes, with the servers or without.
func (s *soak) checkSite() {
	for _, lister := range s.tasks {
		if lister.job.lister && s.cached(lister) && lister.wanted() {
			s.checkList(lister)
		} else {
			clear(lister.misled) // nobody looks at its list meanwhile
		}
	}
}

func (s *soak) checkList(lister *task) {
	listed, awake := strings.Fields(lister.Rendered(1)), lister.Alive() && lister.node.phase == running
	for id, t := range s.tasks {
		has := slices.Contains(listed, id)
		if !t.job.service || t.node == s.control || t.gone && !has {
			continue
		}
		// The servers drop the services of an allocation that they end. Nomad does not
		// see the crash of a task that waits for its templates; checkAlive bounds that.
		right := has == t.Alive() || !has && t.ending || has && t.wanted()
		if right || !awake || t.node.phase != running || lister.misled[id].IsZero() {
			lister.misled[id] = time.Now()
		}
		if awake && t.node.phase == running {
			s.judged(tally.Lists, lister)
		}
		if min(time.Since(lister.misled[id]), time.Since(t.node.since), time.Since(lister.node.since)) > prompt {
			s.broken(lister, "has listed=%t and alive=%t for %s on %s", has, !has, t, t.node)
		}
	}
}
