package allocs

import (
	"slices"

	"github.com/nomad-holdover/holdover/internal/relay/nomad/revive"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// recallEnds returns a reply to Alloc.GetAllocs in which each collected allocation
// has ended as the client last said, and has us owe the servers that report.
//
// The client keeps an unsent report only in memory. If it collects the allocation
// in an outage and then restarts, it takes the servers' word that the allocation
// runs, and nobody ever hears of the end.
func (w *Watch) recallEnds(fetched rpcwire.Value) rpcwire.Value {
	allocs, changed := slices.Collect(fetched.Get("Allocs").Items()), false
	for i, alloc := range allocs {
		if id := alloc.Get("ID").Text(); !Finished(alloc) && w.collected(id) {
			allocs[i], changed = w.updates.Current(alloc), true
			w.updates.owed.Set(id, true)
		}
	}
	if !changed {
		return fetched
	}
	w.updates.work.Broadcast()
	return fetched.With("Allocs", rpcwire.Array(allocs...))
}

// collected reports whether the client has said that an allocation ended, and
// has no task of it any more. Its word alone would not do, since it fails tasks
// as it shuts down, and runs them again when it restores them.
func (w *Watch) collected(id string) bool {
	latest, _ := w.updates.latest.Get(id)
	if !Finished(latest) || w.updates.outlived(latest) {
		return false
	}
	held, err := patiently(func() (revive.Holding, error) { return w.replay.state.holds(id) })
	return err == nil && held < revive.Tasks
}
