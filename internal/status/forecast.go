package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Outage is one to forecast.
type Outage struct {
	Length time.Duration
	// Kind and Name select the upstreams that are away. An empty one matches all.
	Kind     structs.Kind
	Name     string
	PowerCut bool
}

func (o Outage) takes(id upstream.ID) bool {
	return (o.Kind == "" || o.Kind == id.Kind) && (o.Name == "" || o.Name == id.Name)
}

// Forecast lists what the node would lose. It fails if the outage is of no upstream
// that the node uses.
func (r *Reader) Forecast(o Outage) (structs.Forecast, error) {
	out := structs.Forecast{OutageSeconds: seconds(o.Length), PowerCut: o.PowerCut, Losses: []structs.Loss{}}
	var known []upstream.ID
	for _, m := range r.Monitors {
		if !m.Absent() {
			known = append(known, m.ID)
		}
	}
	shared := r.labels(servicecache.Owner{})
	for _, t := range r.foresee() {
		losses := t.losses
		if o.PowerCut {
			losses = slices.Concat(losses, r.obstacles(t, shared, o.takes))
		} else {
			losses = slices.Concat(losses, r.gapLosses(t, shared))
		}
		for _, l := range losses {
			anyOutage := l.from == upstream.ID{}
			if !anyOutage && !slices.Contains(known, l.from) {
				known = append(known, l.from)
			}
			if l.in < o.Length && (anyOutage || o.takes(l.from)) {
				out.Losses = append(out.Losses, t.show(l))
			}
		}
	}
	slices.SortStableFunc(out.Losses, func(a, b structs.Loss) int {
		return cmp.Or(cmp.Compare(a.InSeconds, b.InSeconds), cmp.Compare(a.JobID, b.JobID), cmp.Compare(a.AllocID, b.AllocID), cmp.Compare(a.Task, b.Task))
	})

	var names []string
	for _, id := range known {
		if names = append(names, structs.UpstreamName(id.Kind, id.Name)); o.takes(id) {
			out.Upstreams = append(out.Upstreams, structs.UpstreamName(id.Kind, id.Name))
		}
	}
	if len(out.Upstreams) == 0 {
		return out, fmt.Errorf("this node does not use %s; it uses %s", structs.UpstreamName(o.Kind, o.Name), strings.Join(names, ", "))
	}
	return out, nil
}

// foresee is Read with the queries that are fresh too, which only a forecast needs.
func (r *Reader) foresee() []Task { return r.snapshot(everyNeed).read(r.Tasks.Allocs()) }

func (t Task) show(l loss) structs.Loss {
	message := l.text()
	if l.boot {
		message = "after a power cut it would not start: " + message
	}
	return structs.Loss{
		AllocID: t.AllocID, Namespace: t.Namespace, JobID: t.JobID, Group: t.Group, Task: t.Task.Task,
		Cause: l.cause, InSeconds: seconds(l.in), Upstream: structs.UpstreamName(l.from.Kind, l.from.Name),
		Minor: l.minor, Message: message, Remedy: l.remedy,
	}
}
