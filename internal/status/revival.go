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
	gaps := r.uncached(servicecache.Owner{AllocID: allocID, Task: t.Name}, &t, r.labels(servicecache.Owner{}), away)
	for _, m := range r.Monitors {
		needed := t.Templates.Asks(m.Kind)
		if m.Kind == structs.KindVault {
			needed = t.Vault != nil && t.Vault.Cluster == m.Name
		}
		if view := m.View(); needed && view.Down() && !t.Policy.Allows(r.Clock.Since(view.Healthy)) {
			gaps = append(gaps, m.Title()+" within the stale limit")
		}
	}
	return gaps
}
