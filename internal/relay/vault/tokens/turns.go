package tokens

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// noDeadline sorts a token that cannot be saved after those that can.
const noDeadline = clock.Instant(math.MaxInt64)

// While Vault is down, one token is still tried this often, in case the probes are wrong.
const scoutEvery = 30 * time.Second

// Vault makes the requests that Nomad sees nothing of.
type Vault interface {
	Renew(context.Context, Token) (Outcome, time.Duration)
	LogIn(context.Context, Token) LoginEnded
	Revoke(context.Context, Token)
}

// turn is a token that needs something, and the moment by which it must have it.
type turn struct {
	Token
	need     Need
	deadline clock.Instant
}

// Run gives tokens their turns, until ctx ends.
func (k *Keeper) Run(ctx context.Context, vault Vault) {
	var requests sync.WaitGroup
	defer requests.Wait()
	var pace *pacer
	var scouted clock.Instant
	flapping := false // Vault has been back, but not for long enough to be up

	for ctx.Err() == nil {
		changed, tasksChanged, view := k.changed.Next(), k.Tasks.Changed(), k.Monitor.View()
		line, next := k.line()
		now, away := k.Clock.Now(), view.Down() || !view.Probed
		if away {
			pace = nil
		} else {
			if pace == nil {
				pace = k.beginRecovery(now, flapping)
			}
			flapping = !view.Up()
			for _, t := range k.takeUnwanted() {
				requests.Go(func() { vault.Revoke(ctx, t) })
			}
		}

		due := noDeadline
		switch {
		case len(line) == 0 || !view.Probed:
		case away:
			due = scouted.Add(scoutEvery)
		default:
			due = pace.due(line)
		}
		if due > now {
			pause := wait.Forever
			if next = min(next, due); next != noDeadline {
				pause = next.Sub(now)
			}
			wait.For(ctx, pause, changed, view.Changed, tasksChanged)
			continue
		}
		if scouted = now; !away {
			pace.took(now, line[0])
		}
		actions := k.step(line[0].Owner, Turn{})
		requests.Go(func() { k.takeTurn(ctx, vault, line[0].Token, actions) })
	}
}

func (k *Keeper) beginRecovery(now clock.Instant, flapping bool) *pacer {
	waiting := 0
	for _, t := range k.all() {
		if t.Phase >= Waiting {
			waiting++
		}
	}
	chance := k.chance()
	if flapping {
		chance = 0 // the jitter could outlast every moment that the link is there
	}
	return newPacer(now, waiting, chance)
}

// line returns the tokens that need something, most urgent first, and when time alone
// may next change that. Logins after an outage come last, since each costs a restart.
func (k *Keeper) line() (line []turn, next clock.Instant) {
	next = noDeadline
	for _, t := range k.all() {
		if wake, ok := first[WakeAt](k.step(t.Owner, Tick{})); ok {
			next = min(next, wake.At)
		}
		t, _ = k.Token(t.Owner)
		w := k.wholeWorld(t)
		switch need := t.Needs(w); {
		case need == Nothing:
		case need == RenewSpare || need == LogIn && !t.MetOutage:
			line = append(line, turn{t, need, w.Now})
		case need == LogIn:
			line = append(line, turn{t, need, noDeadline})
		case t.Deadline(w) <= w.Now && t.MetOutage:
			line = append(line, turn{t, need, noDeadline - 1})
		default:
			line = append(line, turn{t, need, t.Deadline(w)})
		}
	}
	slices.SortFunc(line, func(a, b turn) int {
		return cmp.Or(cmp.Compare(a.deadline, b.deadline), cmp.Compare(a.NextTry, b.NextTry))
	})
	return line, next
}

func (k *Keeper) takeTurn(ctx context.Context, vault Vault, t Token, actions []Action) {
	if renew, ok := first[Renew](actions); ok {
		t.Grant = renew.Grant
		renewed := k.send(ctx, vault.Renew, t)
		renewed.InTurn = true
		k.step(t.Owner, renewed)
	}
	// A login is never given up, or its token would be lost.
	if _, ok := first[SendLogin](actions); ok {
		k.step(t.Owner, vault.LogIn(ctx, t))
	}
}

func (k *Keeper) takeUnwanted() (tokens []Token) {
	k.mu.Lock()
	defer k.mu.Unlock()
	tokens, k.unwanted = k.unwanted, nil
	return tokens
}

// busy reports whether recovery has more to do. It runs under the Monitor's lock.
func (k *Keeper) busy() bool {
	return slices.ContainsFunc(k.all(), func(t Token) bool {
		replacing := t.Phase == Dead && t.Problem == "" && (!t.Proven || t.Local && !k.Habits().Kills)
		return t.Value != "" && (t.Phase == Waiting || t.Phase == Missed || replacing)
	})
}
