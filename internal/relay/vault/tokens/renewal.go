package tokens

import (
	"context"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	// stopGrace lets a healthy Vault answer a Nomad that is stopping or draining.
	stopGrace = 500 * time.Millisecond
	// loginGrace lets a token that dies on a healthy Vault be replaced as soon as on stock Nomad.
	loginGrace = 2 * time.Second
)

// Send asks Vault to renew a token for its full TTL.
type Send func(context.Context, Token) (Outcome, time.Duration)

// Renewal is one of Nomad's requests to renew a task's token.
type Renewal struct {
	Owner     servicecache.Owner
	Value     string
	Namespace string
	Increment time.Duration
	Send      Send
}

// Renew decides on a renewal. If what it returns is zero, Nomad is to get the reply
// that Send got.
func (k *Keeper) Renew(ctx context.Context, r Renewal) Tell {
	t, ok := k.Token(r.Owner)
	if !ok || t.Value != r.Value {
		return k.pass(ctx, r)
	}
	ctx, cancel := k.hurried(ctx)
	defer cancel()
	actions := k.step(r.Owner, RenewalAsked{r.Namespace})
	if _, send := first[Renew](actions); send {
		renewed := k.send(ctx, r.Send, t)
		renewed.ForNomad, renewed.Trusted = true, renewed.Outcome > Granted && k.Monitor.Confirm(ctx).Up()
		actions = k.step(r.Owner, renewed)
		if t.Heard && renewed.Outcome == Refused && renewed.Trusted && k.awaitSpare(ctx, r.Owner) {
			actions = k.step(r.Owner, RenewalAsked{r.Namespace})
		}
	}
	tell, _ := first[Tell](actions)
	return tell
}

// pass renews a token that we do not keep. Where other tasks' calls queue behind this one,
// it must not wait out a silent link. An error in its place could cost the task its token,
// which stock Nomad would still have, so Nomad is told to come back as usual.
func (k *Keeper) pass(ctx context.Context, r Renewal) Tell {
	k.mu.Lock()
	k.heard[r.Owner] = true
	k.mu.Unlock()
	send := func(ctx context.Context) Outcome {
		outcome, _ := r.Send(ctx, Token{Grant: Grant{Value: r.Value}})
		return outcome
	}
	if k.Habits().Kills {
		send(ctx)
	} else if _, ended := upstream.Try(ctx, k.Monitor, send); !ended {
		return Tell{Grant: Grant{Value: r.Value, Renewable: true, Granted: max(r.Increment, LocalLease)}}
	}
	return Tell{}
}

// awaitSpare reports whether a new token comes in a moment, for a task whose own is dead.
func (k *Keeper) awaitSpare(ctx context.Context, owner servicecache.Owner) bool {
	ctx, cancel := context.WithTimeout(ctx, loginGrace)
	defer cancel()
	for {
		changed := k.changed.Next()
		t, _ := k.Token(owner)
		if t.Proven || t.Phase != Dead || t.Problem != "" || !wait.For(ctx, wait.Forever, changed) {
			return t.Proven
		}
	}
}

// Check is for a template's request that Vault has refused. It finds out whether that
// was for the token's sake, which says nothing of what the next token may read.
func (k *Keeper) Check(ctx context.Context, owner servicecache.Owner, value string, send Send) (tokenIsFine bool) {
	t, _ := k.Token(owner)
	w := k.World(owner)
	if !t.Renews(w) || w.Exit && !t.expired(w) {
		return true
	}
	if value == t.Spare.Value {
		t.Grant = t.Spare
	} else if value != t.Value || t.Phase == Dead {
		return false
	}
	renewed := k.send(ctx, send, t)
	renewed.Trusted = renewed.Outcome > Granted && k.Monitor.Confirm(ctx).Up()
	k.step(owner, renewed)
	return renewed.Outcome != NoAnswer && renewed.Outcome != Refused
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
func (k *Keeper) send(ctx context.Context, send Send, t Token) Renewed {
	renewed, _ := upstream.Try(ctx, k.Monitor, func(ctx context.Context) (r Renewed) {
		r.Outcome, r.Granted = send(ctx, t)
		return r
	})
	renewed.Value = t.Value
	return renewed
}
