package tokens

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// noDeadline sorts a token that cannot be saved after those that can.
const noDeadline = clock.Instant(math.MaxInt64)

// turn is a waiting token and the moment by which it must have been renewed.
type turn struct {
	Token
	deadline clock.Instant
}

// Run gives waiting tokens their turns whenever Vault answers, until ctx ends.
func (k *Keeper) Run(ctx context.Context, renew Renew) {
	var turns sync.WaitGroup
	defer turns.Wait()
	var underWay sync.Map
	var pace *pacer
	flapping := false // Vault has been back, but not for long enough to be up

	for ctx.Err() == nil {
		changed, view := k.changed.Next(), k.Monitor.View()
		var timer <-chan time.Time
		if view.Down() || !view.Probed {
			pace = nil
		} else {
			if pace == nil {
				pace = k.beginRecovery(view, flapping)
			}
			flapping = !view.Up()
			if line, deadlines := k.line(&underWay); len(line) > 0 {
				now := k.Clock.Now()
				wait := pace.due(deadlines).Sub(now)
				if t := line[0]; wait <= 0 {
					pace.took(now)
					underWay.Store(t.Owner, true)
					turns.Go(func() {
						defer k.changed.Broadcast()
						defer underWay.Delete(t.Owner)
						k.takeTurn(ctx, renew, t)
					})
					continue
				}
				timer = time.After(wait)
			}
		}
		select {
		case <-changed:
		case <-view.Changed:
		case <-timer:
		case <-ctx.Done():
		}
	}
}

func (k *Keeper) beginRecovery(view upstream.View, flapping bool) *pacer {
	waiting := 0
	for _, t := range k.all() {
		// Nomad may have been kept from renewing, by a held login or a stall.
		if view.Recovering() && k.overdue(t) {
			k.edit(t.Owner, t.Value, func(t *Token) { t.wait(Waiting, view.Healthy) })
		}
		if t, _ := k.Token(t.Owner); t.State >= Waiting {
			waiting++
		}
	}
	chance := k.chance()
	if flapping {
		chance = 0 // the jitter could outlast every moment that the link is there
	}
	pace := newPacer(k.Clock.Now(), waiting, chance)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.nextRestart = pace.next
	return pace
}

func (k *Keeper) overdue(t Token) bool {
	return k.renews(t) && (t.State == Missed || t.Expires != 0 && t.Expires.Sub(k.Clock.Now()) < t.Granted/2)
}

// line returns the tokens that wait for a turn, most urgent first.
func (k *Keeper) line(underWay *sync.Map) (line []turn, deadlines []clock.Instant) {
	now := k.Clock.Now()
	for _, t := range k.all() {
		if _, busy := underWay.Load(t.Owner); busy || !t.inLine() {
			continue
		}
		deadline := cmp.Or(t.Expires, now.Add(LocalLease)) // unknown may be soon
		k.Cache.Each(t.Owner, func(e *servicecache.Entry) {
			if e.Lease != "" && e.Expires > now {
				deadline = min(deadline, e.Expires)
			}
		})
		if deadline <= now {
			deadline = noDeadline
		} else {
			deadlines = append(deadlines, deadline)
		}
		line = append(line, turn{t, deadline})
	}
	slices.SortFunc(line, func(a, b turn) int { return cmp.Compare(a.deadline, b.deadline) })
	slices.Sort(deadlines)
	return line, deadlines
}

// takeTurn renews a token if it is due, or if one of its leases might not last
// until its template next asks. Nomad sees nothing of this renewal.
func (k *Keeper) takeTurn(ctx context.Context, renew Renew, turn turn) {
	t := turn.Token
	if urgent := k.renews(t) && turn.deadline.Sub(k.Clock.Now()) < LeaseMargin; !urgent && !k.overdue(t) {
		k.admit(t, 0)
		return
	}
	switch outcome, granted := k.send(ctx, renew, t); {
	case outcome == Renewed:
		k.edit(t.Owner, t.Value, func(t *Token) {
			missed := t.State == Missed
			if t.admit(granted, k.Clock.Now()); missed {
				t.State = Untold
			}
		})
	case outcome == Refused && (k.expired(t) || t.Expires == 0 || k.settled()):
		k.edit(t.Owner, t.Value, func(t *Token) { t.wait(Dead, k.Clock.Now()) })
	case outcome == Other && k.settled():
		k.admit(t, 0)
	default:
		// A Vault that has just returned may refuse what it will accept shortly.
		wait.For(ctx, time.Second)
	}
}

// settled reports whether Vault has been back for long enough to be believed.
func (k *Keeper) settled() bool {
	view := k.Monitor.View()
	return view.Up() || view.Recovering() && view.Age() >= upstream.Recovery
}

// busy reports whether recovery has more to do. It runs under the Monitor's lock.
func (k *Keeper) busy() bool {
	for _, t := range k.all() {
		if t.inLine() || t.State == Dead && k.canLogIn(t) {
			return true
		}
	}
	return false
}
