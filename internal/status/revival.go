package status

import (
	"slices"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Lacks returns what a task that has ended would need from an upstream that is
// away, in order to start again, and would not find in the cache.
func (r *Reader) Lacks(allocID string, t allocrunner.Task) []string {
	away := func(kind structs.Kind) bool {
		return slices.ContainsFunc(r.Monitors, func(m *upstream.Monitor) bool { return m.Kind == kind && m.View().Down() })
	}
	t.State = "pending" // a dead task shares no Consul answers
	return r.uncached(servicecache.Owner{AllocID: allocID, Task: t.Name}, &t, r.labels(servicecache.Owner{}), away)
}
