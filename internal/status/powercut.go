package status

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// CannotStart says why a running task would not start after a power cut, with the
// upstreams as they are now. It is empty if nothing is known to be in the way.
//
// It is for an agent that started in the outage. Only then has Nomad asked again
// for its list of allocations, and for every answer.
func (r *Reader) CannotStart(task Task) string {
	t := r.Tasks.Alloc(task.AllocID).Task(task.Task.Task)
	if t == nil || !t.Started || t.Dead() {
		return ""
	}
	away := func(kind structs.Kind) bool {
		return slices.ContainsFunc(r.Monitors, func(m *upstream.Monitor) bool { return m.Kind == kind && m.View().Down() })
	}
	unprotected := func(id upstream.ID) bool {
		if id.Kind == structs.KindConsul && t.Shares() {
			return !r.Node.StaleOK
		}
		return !t.Policy.StaleOK
	}
	var gaps, reasons []string
	if t.Policy.StaleOK {
		gaps = r.uncached(ownerOf(task), t, r.labels(servicecache.Owner{}), away)
	}
	switch {
	case slices.ContainsFunc(task.Causes, unprotected):
		reasons = append(reasons, "it is not protected, so it gets nothing from the cache")
	case task.State == structs.StateDenied:
		reasons = append(reasons, "it is denied an answer, which a reboot would take away")
	case task.State == structs.StateExpired:
		reasons = append(reasons, "its answers are past the stale limit")
	case len(gaps) > 0:
		reasons = append(reasons, "nothing is cached for "+strings.Join(gaps, ", "))
	case task.State == structs.StateBlocked:
		reasons = append(reasons, "it waits, with no usable answer in the cache")
	}

	// With the servers away, the registry is taken to be away too.
	w, cutOff := r.Workloads(task.AllocID), away(structs.KindNomad)
	if why, _ := r.Withheld(); cutOff && why != "" && !w.System {
		reasons = append(reasons, "it would wait for the servers, since "+why)
	}
	if cutOff && w.CSI {
		reasons = append(reasons, "only the servers can grant its CSI volume")
	}
	if image := w.Task(t.Name).Pulls; cutOff && image != "" {
		reasons = append(reasons, fmt.Sprintf("Nomad pulls %q at every start", image))
	}
	if cni := r.oldCNI(w, w.Task(t.Name)); cni != nil {
		reasons = append(reasons, fmt.Sprintf("it would have no network, with CNI plugins of version %s", cni))
	}
	return strings.Join(reasons, "; ")
}
