package tokens

import (
	"context"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	// LocalLease is what a local renewal grants. Nomad comes back after half of
	// it, which is how it learns of the end of an outage soon after.
	LocalLease = 10 * time.Second
	// LeaseMargin is the life with which a lease can be left to its template,
	// which renews it within a LocalLease.
	LeaseMargin = 2 * LocalLease
	// queueLease brings a dead token back often enough to catch its turn.
	queueLease = 4 * time.Second
	// stopGrace lets a healthy Vault answer a Nomad that is stopping or draining.
	stopGrace = 500 * time.Millisecond
)

// Outcome is what Vault said to a renewal.
type Outcome int

// The outcomes.
const (
	NoAnswer Outcome = iota // or an error that says to try later
	Renewed
	Refused // the token is expired or revoked
	Other   // an error that says nothing of the token's life
)

// Renew asks Vault to renew a token for its full TTL.
type Renew func(context.Context, Token) (Outcome, time.Duration)

// Renewal is one of Nomad's requests to renew a task's token.
type Renewal struct {
	Owner     servicecache.Owner
	Value     string
	Namespace string
	// Fatal says that this Nomad kills the task if the renewal is refused.
	Fatal bool
	Send  Renew
}

// Renew decides on a renewal. It returns the lease to grant locally, or zero if
// Nomad is to get the reply that Send got.
func (k *Keeper) Renew(ctx context.Context, r Renewal) (local time.Duration) {
	k.mu.Lock()
	first := !k.heard[r.Owner]
	k.heard[r.Owner] = true
	k.mu.Unlock()
	t, ok := k.Token(r.Owner)
	k.edit(r.Owner, r.Value, func(t *Token) {
		if t.Namespace = r.Namespace; t.State == Untold {
			t.State = Live
		}
	})
	if !ok || t.Value != r.Value {
		r.Send(ctx, Token{Value: r.Value})
		return 0
	}
	view := k.Monitor.View()
	// Passing on the result of the token's turn halves the load of a recovery.
	left := t.Expires.Sub(k.Clock.Now())
	if t.State == Untold && view.Recovering() && !r.Fatal && left >= max(t.Granted/2, queueLease) {
		return left
	}
	// If its first renewal after a start is refused, Nomad logs in again without
	// a restart, and the task's process keeps the dead token.
	queued := t.IsDead() && !view.Down() && !r.Fatal && k.canLogIn(t)
	released := queued && !first && k.takeRestartTurn()

	outcome := NoAnswer
	if released || t.State < Missed && !view.Down() {
		ctx, cancel := k.hurried(ctx)
		defer cancel()
		var granted time.Duration
		outcome, granted = k.send(ctx, r.Send, t)
		if outcome == Renewed {
			k.admit(t, granted)
			return 0
		}
		if outcome == Refused && released {
			return 0 // at once: waiting for a probe would bunch up restarts
		}
		// Nomad 2.0.5 backs off for minutes in an outage, and so can sleep through
		// the whole life that the token's turn gave it.
		lapsed := k.expired(t) && (first || !k.canLogIn(t) || r.Fatal && t.State == Untold)
		if (outcome == Refused && !lapsed || outcome == Other) && k.Monitor.Confirm(ctx).Up() {
			return 0
		}
	}

	k.edit(r.Owner, r.Value, func(t *Token) {
		switch dead := t.IsDead() || outcome == Refused; {
		case dead && r.Fatal:
			t.wait(Stranded, view.Healthy)
		case dead:
			t.wait(Dead, view.Healthy)
			t.State = Dead // no longer stranded, if Nomad has been upgraded
		default:
			t.wait(Missed, view.Healthy)
		}
	})
	if queued {
		return queueLease
	}
	return LocalLease
}

// hurried ends soon once Nomad is stopping, since Nomad waits for a renewal in
// flight while its templates are already failing.
func (k *Keeper) hurried(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(k.Stopping, func() {
		wait.For(ctx, stopGrace)
		cancel()
	})
	return ctx, func() {
		stop()
		cancel()
	}
}

// send stops waiting when Vault is found to be down.
func (k *Keeper) send(ctx context.Context, renew Renew, t Token) (Outcome, time.Duration) {
	type result struct {
		outcome Outcome
		granted time.Duration
	}
	r, _ := upstream.Try(ctx, k.Monitor, func(ctx context.Context) (r result) {
		r.outcome, r.granted = renew(ctx, t)
		return r
	})
	return r.outcome, r.granted
}

func (k *Keeper) admit(t Token, granted time.Duration) {
	k.edit(t.Owner, t.Value, func(t *Token) { t.admit(granted, k.Clock.Now()) })
}

// takeRestartTurn lets dead tokens through one at a time, after the live ones.
func (k *Keeper) takeRestartTurn() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := k.Clock.Now()
	if now < k.nextRestart {
		return false
	}
	for _, t := range k.all() {
		if t.inLine() && !k.expired(t) {
			return false
		}
	}
	k.nextRestart = now.Add(restartGap)
	return true
}
