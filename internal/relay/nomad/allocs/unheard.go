package allocs

import (
	"context"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// A client that is shutting down takes a failed update for an accepted one, stores that,
// and never sends it again. So we note on disk whose last word the servers have not had.

func (u *Updates) noteUnheard(batch []rpcwire.Value) {
	for _, update := range batch {
		id := update.Get("ID").Text()
		if _, noted := u.unheard.Get(id); !noted && u.tasks.Alloc(id) != nil {
			u.unheard.Set(id, true)
		}
	}
}

// repeatUnheard sends what the client has stopped retrying. The caller has the turn.
func (u *Updates) repeatUnheard(ctx context.Context) (done bool) {
	done = true
	for id := range u.unheard.All() {
		if u.retrying.Load() {
			return true // FromClient wakes us
		}
		latest, _ := u.latest.Get(id)
		stands, err := u.stillStands(latest)
		if err != nil || stands && !u.repair(ctx, doubt{id: id}) {
			done = false
		} else if !u.retrying.Load() {
			u.unheard.Delete(id)
		}
	}
	return done
}

// stillStands reports whether an update agrees with what Nomad has stored. If not, the
// client will say more: it fails tasks as it shuts down, and runs them again when it
// restores them. That goes for a pending task too.
func (u *Updates) stillStands(update rpcwire.Value) (bool, error) {
	if u.watch == nil || pending(update) || u.outlived(update) {
		return false, nil
	}
	id := update.Get("ID").Text()
	stored, err := patiently(u.watch.replay.state.progress)
	for task, state := range update.Get("TaskStates").Fields() {
		if said := state.Get("State").Text(); said != "pending" && said != stored[servicecache.Owner{AllocID: id, Task: task}].State {
			return u.watch.collected(id), err
		}
	}
	return true, err
}
