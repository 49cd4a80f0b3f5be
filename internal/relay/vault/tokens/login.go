package tokens

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// restoreTime is by when every restored task has asked for its first renewal.
const restoreTime = 30 * time.Second

// HandOver returns our own new token, for a login that follows our refusal of the old one.
func (k *Keeper) HandOver(owner servicecache.Owner) (_ Grant, ok bool) {
	return k.give(owner, LoginAsked{})
}

// Replay decides on a login that Vault does not grant. With query.Serve it returns
// the token that the task lost in a reboot. It does so once, and only for the
// login that the token came from.
func (k *Keeper) Replay(owner servicecache.Owner, login Login) (Grant, query.Decision) {
	decision := k.DecideReplay(owner, login)
	if decision != query.Serve {
		return Grant{}, decision
	}
	grant, _ := k.give(owner, LoginAsked{Replay: true})
	return grant, decision
}

func (k *Keeper) give(owner servicecache.Owner, e LoginAsked) (_ Grant, ok bool) {
	tell, ok := first[Tell](k.step(owner, e))
	if ok {
		k.Tasks.Grant(owner, allocrunner.NewCredential(structs.KindVault, tell.Grant.Value))
		k.table.Sync()
	}
	return tell.Grant, ok
}

// DecideReplay returns what Replay would decide.
func (k *Keeper) DecideReplay(owner servicecache.Owner, login Login) query.Decision {
	t, stored := k.Token(owner)
	// A task that has renewed since the start has been refused, and wants another.
	stored = stored && !t.Purged && (t.Login == Login{} || t.Login == login) && !t.Heard && !t.Replayed
	healthy := k.Monitor.View().Healthy
	if t.WaitingSince != 0 && !t.Proven {
		healthy = min(healthy, t.WaitingSince)
	}
	return k.Gate.Decide(owner, "Vault token", stored, healthy)
}

// DeadInUse returns a task's token if it is dead, and Nomad has it anyway.
func (k *Keeper) DeadInUse(owner servicecache.Owner) (_ Grant, ok bool) {
	t, _ := k.Token(owner)
	return Grant{Value: t.Value, Renewable: true, Granted: LocalLease}, t.Phase == Dead && t.Heard
}

// Discard gives back the token of a login whose caller has gone.
func (k *Keeper) Discard(value, namespace string) {
	defer k.changed.Broadcast()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.unwanted = append(k.unwanted, Token{Grant: Grant{Value: value}, RenewedIn: namespace})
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
			if k.uses(t) && t.Started && !t.Dead() && !t.Vault.AllowTokenExpiration && owner != asker && !k.heard[owner] && !k.tokens[owner].Heard && !k.Tasks.Unconfirmed(a) {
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
