package gate

import (
	"context"

	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// Await holds an allocation's call until an upstream is not down, and reports
// whether it came back. It gives up when the allocation is stopped, or ctx ends.
func (g *Gate) Await(ctx context.Context, m *upstream.Monitor, allocID string) (back bool) {
	for {
		changed, view := g.tasks.Changed(), m.View()
		if !view.Down() {
			return true
		}
		if a := g.tasks.Alloc(allocID); a == nil || a.Ended || a.Stopping || !wait.For(ctx, wait.Forever, view.Changed, changed) {
			return false
		}
	}
}
