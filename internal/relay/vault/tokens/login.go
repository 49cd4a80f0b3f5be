package tokens

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// restoreTime is by when every restored task has asked for its first renewal.
const restoreTime = 30 * time.Second

// Replay returns the token of a task that has lost it in a reboot, for a login
// that Vault cannot grant. It does so once, and only for the login that the
// token came from.
func (k *Keeper) Replay(owner servicecache.Owner, login string) (token string, ok bool) {
	t, ok := k.Token(owner)
	task := k.Tasks.Alloc(owner.AllocID).Task(owner.Task)
	if !ok || task == nil || !task.Started || t.Login != "" && t.Login != login {
		return "", false
	}
	k.mu.Lock()
	// A task that has renewed since the start has been refused, and wants another.
	ok = !k.heard[owner] && !k.replayed[owner]
	k.replayed[owner] = true
	k.mu.Unlock()
	if !ok {
		return "", false
	}
	view := k.Monitor.View()
	k.edit(owner, t.Value, func(t *Token) { t.wait(Waiting, view.Healthy) })
	return t.Value, true
}

// MayHoldLogin reports whether a login can be made to wait. Nomad before 2.0.5
// sends logins and renewals one at a time, and does not supervise a restored
// task until its first renewal is through.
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
	return gate.Await(ctx, k.Monitor, k.Tasks, owner.AllocID)
}

func (k *Keeper) uses(t allocrunner.Task) bool {
	return t.Vault != nil && t.Vault.Cluster == k.Monitor.Name
}
