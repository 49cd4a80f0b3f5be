package tokens

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// restoreTime is by when every restored task has asked for its first renewal.
const restoreTime = 30 * time.Second

// Replay decides on a login that Vault cannot grant. With gate.Serve it returns
// the token that the task lost in a reboot. It does so once, and only for the
// login that the token came from.
func (k *Keeper) Replay(owner servicecache.Owner, login string) (token string, _ gate.Action) {
	t, act := k.decideReplay(owner, login)
	if act != gate.Serve {
		return "", act
	}
	k.mu.Lock()
	k.replayed[owner] = true
	k.mu.Unlock()
	healthy := k.Monitor.View().Healthy
	k.edit(owner, t.Value, func(t *Token) { t.wait(Waiting, healthy) })
	return t.Value, act
}

// CanReplay reports whether Replay would return a token.
func (k *Keeper) CanReplay(owner servicecache.Owner, login string) bool {
	_, act := k.decideReplay(owner, login)
	return act == gate.Serve
}

func (k *Keeper) decideReplay(owner servicecache.Owner, login string) (Token, gate.Action) {
	t, stored := k.Token(owner)
	k.mu.Lock()
	// A task that has renewed since the start has been refused, and wants another.
	stored = stored && !t.Purged && (t.Login == "" || t.Login == login) && !k.heard[owner] && !k.replayed[owner]
	k.mu.Unlock()
	healthy := k.Monitor.View().Healthy
	return t, k.Gate.Decide(owner, "Vault token", stored, min(healthy, cmp.Or(t.WaitingSince, healthy)))
}

// DeadInUse returns a task's token if it is dead, and Nomad has it anyway.
func (k *Keeper) DeadInUse(owner servicecache.Owner) (token string, ok bool) {
	t, _ := k.Token(owner)
	k.mu.Lock()
	defer k.mu.Unlock()
	return t.Value, t.IsDead() && k.heard[owner]
}

// Purge keeps the tokens of the allocations that unwanted picks from being
// replayed, until Vault next renews them. They stay stored, since their tasks
// still use them and they need upkeep.
func (k *Keeper) Purge(unwanted func(allocID string) bool) {
	for _, t := range k.all() {
		if unwanted(t.Owner.AllocID) {
			k.edit(t.Owner, t.Value, func(t *Token) { t.Purged = true })
		}
	}
}

// Rearm lets an allocation that is being revived have its tokens again.
func (k *Keeper) Rearm(allocID string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, owners := range []map[servicecache.Owner]bool{k.heard, k.replayed} {
		maps.DeleteFunc(owners, func(owner servicecache.Owner, _ bool) bool { return owner.AllocID == allocID })
	}
}

// MayHoldLogin reports whether a login can be made to wait, on a Nomad before
// 2.0.5. That sends logins and renewals one at a time, and does not supervise a
// restored task until its first renewal is through.
func (k *Keeper) MayHoldLogin(asker servicecache.Owner) bool {
	if k.Clock.Since(k.started) > restoreTime {
		return true
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, a := range k.Tasks.Allocs() {
		for _, t := range a.Tasks {
			owner := servicecache.Owner{AllocID: a.ID, Task: t.Name}
			if k.uses(t) && t.Started && !t.Dead() && !t.Vault.AllowTokenExpiration && owner != asker && !k.heard[owner] {
				return false
			}
		}
	}
	return true
}

// Admit holds an allocation that has never started while Vault is down. Its
// login would fail it in seconds.
func (k *Keeper) Admit(ctx context.Context, allocID string) {
	a := k.Tasks.Alloc(allocID)
	if a == nil {
		return
	}
	i := slices.IndexFunc(a.Tasks, func(t allocrunner.Task) bool { return k.uses(t) && t.Policy.StaleOK })
	// An outage may be too young to have been noticed.
	if i >= 0 && k.Monitor.Confirm(ctx).Down() {
		k.AwaitVault(ctx, servicecache.Owner{AllocID: allocID, Task: a.Tasks[i].Name})
	}
}

// AwaitVault waits until Vault is not down, and reports whether it came back.
// A task that has started waits for as long as it takes. Others give up when
// their templates would have, counted from their allocation's first wait.
func (k *Keeper) AwaitVault(ctx context.Context, owner servicecache.Owner) (back bool) {
	ctx, cancel := wait.Within(ctx, k.Stopping)
	defer cancel()
	if t := k.Tasks.Alloc(owner.AllocID).Task(owner.Task); t != nil && !t.Started && k.Patience > 0 {
		k.mu.Lock()
		if k.firstWaited[owner.AllocID] == 0 {
			k.firstWaited[owner.AllocID] = k.Clock.Now()
		}
		defer time.AfterFunc(k.Patience-k.Clock.Since(k.firstWaited[owner.AllocID]), cancel).Stop()
		k.mu.Unlock()
	}
	return k.Gate.Await(ctx, k.Monitor, owner.AllocID)
}

func (k *Keeper) uses(t allocrunner.Task) bool {
	return t.Vault != nil && t.Vault.Cluster == k.Monitor.Name
}
