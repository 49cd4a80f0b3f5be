package gate

import (
	"context"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/upstream"
)

// Await holds an allocation's call until an upstream is not down, and reports
// whether it came back. It gives up when the allocation is stopped, or ctx ends.
func Await(ctx context.Context, m *upstream.Monitor, tasks *allocrunner.Registry, allocID string) (back bool) {
	for {
		changed, view := tasks.Changed(), m.View()
		if !view.Down() {
			return true
		}
		if a := tasks.Alloc(allocID); a == nil || a.Ended || a.Stopping {
			return false
		}
		select {
		case <-view.Changed:
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}
