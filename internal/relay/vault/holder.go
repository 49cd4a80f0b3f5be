package vault

import (
	"context"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
)

// adoptionGrace lets the servers catch up when they come back with Vault.
const adoptionGrace = 3 * time.Second

// lookUp returns the task that holds a token. If that may be one that is not yet
// known, it returns a stand-in: an owner with no task, and so with no answers.
func (r *Relay) lookUp(token string) (_ servicecache.Owner, known bool) {
	// In the other order, a task that is adopted in between would be in neither.
	strangers := r.Keeper.Tasks.Strangers()
	owner, known := r.Keeper.Holder(token)
	if !known && token != "" && len(strangers) > 0 {
		return servicecache.Owner{AllocID: strangers[0]}, true
	}
	return owner, known
}

// holder is lookUp, after a moment for the servers to name the unknown tasks.
func (r *Relay) holder(ctx context.Context, token string) (_ servicecache.Owner, known bool) {
	if owner, known := r.lookUp(token); !known || owner.Task != "" {
		return owner, known
	}
	r.Adopted(ctx)
	return r.lookUp(token)
}

// awaitAdoption holds a query through an outage while its task is unknown, and
// names the task once it is known. In the gate it would keep its stand-in owner:
// a preflight would then fail when the servers return first, or go unstored.
func (r *Relay) awaitAdoption(ctx context.Context, c call) (_ servicecache.Owner, known bool) {
	tasks, node := r.Keeper.Tasks, servicecache.Owner{}
	if c.owner.Task != "" || !tasks.Protects(node) || !r.Link.Settled(ctx).Down() {
		return c.owner, true
	}
	for {
		changed, view := tasks.Changed(), r.Link.View()
		if owner, known := r.lookUp(c.token); !known || owner.Task != "" {
			return owner, known
		}
		var grace <-chan time.Time
		if !view.Down() {
			grace = time.After(adoptionGrace)
		}
		select {
		case <-changed:
		case <-view.Changed:
		case <-grace:
			return r.holder(ctx, c.token)
		case <-ctx.Done():
			return c.owner, true
		}
	}
}
