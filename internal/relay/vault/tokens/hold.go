package tokens

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// Nomad fails a task on any error in its login, so a login that cannot be granted waits.
// But Nomad before 2.0.5 sends all logins and renewals one at a time, and does not
// supervise a restored task until its first renewal is through. There a waiting login
// must step aside for the others.

const (
	// restoreTime is by when every restored task has asked for its first renewal.
	restoreTime = 30 * time.Second
	// longestTurn is the longest that a login waits while another task may be behind it.
	longestTurn = time.Minute
)

// Next is what becomes of a login that has waited.
type Next int

// The ends of a wait.
const (
	TryAgain Next = iota
	StepAside
	GiveUp
)

// Admit holds an allocation that has never started while Vault is down. Its
// login would fail it in seconds.
func (k *Keeper) Admit(ctx context.Context, allocID string) {
	a := k.Tasks.Alloc(allocID)
	if a == nil {
		return
	}
	i := slices.IndexFunc(a.Tasks, func(t allocrunner.Task) bool { return k.uses(t) && t.Policy.StaleOK })
	// An outage may be too young to have been noticed.
	if i < 0 || !k.Monitor.Confirm(ctx).Down() {
		return
	}
	ctx, cancel := k.patient(ctx, servicecache.Owner{AllocID: allocID, Task: a.Tasks[i].Name})
	defer cancel()
	k.Gate.Await(ctx, k.Monitor, allocID)
}

// HoldLogin holds one of Nomad's logins while Vault is down, and nothing else can be
// done for it.
func (k *Keeper) HoldLogin(ctx context.Context, owner servicecache.Owner, login Login) Next {
	ctx, cancel := k.patient(ctx, owner)
	defer cancel()
	// Nomad logs an error each time that a login steps aside, so turns grow longer.
	turnEnds := k.Clock.Now().Add(min(k.Clock.Since(k.started)/10, longestTurn))
	for ctx.Err() == nil {
		tasksChanged, changed, view, pause := k.Tasks.Changed(), k.changed.Next(), k.Monitor.View(), wait.Forever
		switch t := k.task(owner); {
		case t == nil:
			return GiveUp
		case !view.Down() || t.Started && k.DecideReplay(owner, login) != query.Hold:
			return TryAgain
		case k.Stopped(owner) && k.CanStepAside(owner):
			return StepAside
		case k.Stopped(owner):
			return GiveUp
		case !k.HoldsUpOthers(owner):
		case k.CanStepAside(owner):
			if pause = turnEnds.Sub(k.Clock.Now()); pause <= 0 {
				return StepAside
			}
		case k.Clock.Since(k.started) <= restoreTime:
			return GiveUp
		}
		wait.For(ctx, pause, tasksChanged, changed, view.Changed)
	}
	return GiveUp
}

// patient returns a context for a task's wait for Vault. A task that has started waits
// for as long as it takes. Others give up when their templates would have, counted from
// their allocation's first wait.
func (k *Keeper) patient(ctx context.Context, owner servicecache.Owner) (context.Context, context.CancelFunc) {
	ctx, cancel := wait.Within(ctx, k.Stopping)
	if t := k.task(owner); t == nil || t.Started || k.Patience <= 0 {
		return ctx, cancel
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.firstWaited[owner.AllocID] == 0 {
		k.firstWaited[owner.AllocID] = k.Clock.Now()
	}
	ctx, stop := context.WithTimeout(ctx, k.Patience-k.Clock.Since(k.firstWaited[owner.AllocID]))
	return ctx, func() {
		stop()
		cancel()
	}
}

// Stopped reports whether Nomad is about to stop a task, which so needs no token.
func (k *Keeper) Stopped(owner servicecache.Owner) bool {
	a := k.Tasks.Alloc(owner.AllocID)
	t := a.Task(owner.Task)
	return t != nil && a.Stopping && !t.Poststop
}

// CanStepAside reports whether Nomad renews a task's new token before it starts the
// task, and logs in again if that is refused.
func (k *Keeper) CanStepAside(owner servicecache.Owner) bool {
	t := k.task(owner)
	return !k.Habits().Kills && t != nil && t.Vault != nil && !t.Vault.AllowTokenExpiration
}

// HoldsUpOthers reports whether a task that has started may be queued behind the asker's
// login, with a call that could be answered now.
func (k *Keeper) HoldsUpOthers(asker servicecache.Owner) bool {
	if k.Habits().Kills {
		return false
	}
	for _, a := range k.Tasks.Allocs() {
		for _, t := range a.Tasks {
			if owner := (servicecache.Owner{AllocID: a.ID, Task: t.Name}); owner != asker && k.uses(t) && t.Started && !t.Dead() && k.awaits(owner, t) {
				return true
			}
		}
	}
	return false
}

// awaits reports whether a task has yet to make its first renewal, or a login that would not be held.
func (k *Keeper) awaits(owner servicecache.Owner, t allocrunner.Task) bool {
	k.mu.Lock()
	token, heard := k.tokens[owner], k.heard[owner]
	k.mu.Unlock()
	switch {
	case heard || token.Heard || token.New && !token.Renewable:
		return false
	case t.Fate != allocrunner.Lives && !token.New && !token.Replayed:
		return k.DecideReplay(owner, token.Login) != query.Hold
	}
	return !t.Vault.AllowTokenExpiration
}

// NoteLogin records why a Vault that is not down fails the login for which a task waits.
// An empty cause ends that.
func (k *Keeper) NoteLogin(owner servicecache.Owner, cause string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.loginFails[owner] = cause; cause == "" {
		delete(k.loginFails, owner)
	}
}

// LoginFails returns what NoteLogin was last told.
func (k *Keeper) LoginFails(owner servicecache.Owner) (cause string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.loginFails[owner]
}

func (k *Keeper) uses(t allocrunner.Task) bool {
	return t.Vault != nil && t.Vault.Cluster == k.Monitor.Name
}
