package allocs

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// Between two starts of its task, the client calls an allocation "pending". If the link goes
// just then, the servers replace it, whatever its lost_after says. So for a short while they
// are left with "running". The states and events of its tasks reach them as they are.

// restartGrace covers a restart for a change, and most starts after a reboot.
const restartGrace = 10 * time.Second

func pending(update rpcwire.Value) bool { return update.Get("ClientStatus").Text() == "pending" }

// bridgeRestarts returns a batch of the client's as the servers are to get it. It must
// be called before the batch is recorded.
func (u *Updates) bridgeRestarts(batch []rpcwire.Value) []rpcwire.Value {
	bridged := slices.Clone(batch)
	u.mu.Lock()
	defer u.mu.Unlock()
	for i, update := range batch {
		id := update.Get("ID").Text()
		if last, _ := u.latest.Get(id); pending(update) && last.Get("ClientStatus").Text() == "running" && outlastsACut(u.tasks.Alloc(id)) {
			u.restarting[id] = time.Now().Add(restartGrace)
			u.work.Broadcast()
		}
		if pending(update) && time.Now().Before(u.restarting[id]) {
			bridged[i] = update.With("ClientStatus", rpcwire.Text("running"))
		}
	}
	return bridged
}

// outlastsACut reports whether an allocation is protected, and would be kept if it ran.
func outlastsACut(a *allocrunner.Alloc) bool {
	return a != nil && a.LostAfter > 0 && slices.ContainsFunc(a.Tasks, func(t allocrunner.Task) bool { return t.Policy.StaleOK })
}

// endGraces tells the servers of allocations that are pending after all. The client will
// not, since its update was accepted. The caller has the turn.
func (u *Updates) endGraces(ctx context.Context) (done bool) {
	u.mu.Lock()
	graces := maps.Clone(u.restarting)
	u.mu.Unlock()
	done = true
	for id, until := range graces {
		if latest, _ := u.latest.Get(id); time.Now().Before(until) || pending(latest) && !u.repair(ctx, doubt{id, "running"}) {
			done = false
			continue
		}
		u.mu.Lock()
		if u.restarting[id].Equal(until) { // or it has restarted again meanwhile
			delete(u.restarting, id)
		}
		u.mu.Unlock()
	}
	return done
}
