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

const (
	// While Vault is down, one token is still tried this often, in case the
	// probes are wrong.
	scoutEvery = 30 * time.Second
	// maxTurnPause is the longest between two tries of a token that Vault fails.
	maxTurnPause = 15 * time.Second
)

// turn is a waiting token and the moment by which it must have been renewed.
type turn struct {
	Token
	deadline clock.Instant
}

// Run gives waiting tokens their turns, until ctx ends.
func (k *Keeper) Run(ctx context.Context, renew Renew) {
	var turns sync.WaitGroup
	defer turns.Wait()
	var underWay sync.Map
	var pace *pacer
	var scouted clock.Instant
	flapping := false // Vault has been back, but not for long enough to be up

	for ctx.Err() == nil {
		changed, view, now := k.changed.Next(), k.Monitor.View(), k.Clock.Now()
		away := view.Down() || !view.Probed
		if away {
			pace = nil
		} else {
			if pace == nil {
				pace = k.beginRecovery(view, flapping)
			}
			flapping = !view.Up()
		}
		line, deadlines := k.line(&underWay, away)
		pause := wait.Forever
		switch {
		case len(line) == 0 || !view.Probed:
		case away:
			pause = scouted.Add(scoutEvery).Sub(now)
		default:
			pause = pace.due(deadlines).Sub(now)
		}
		if pause > 0 {
			wait.For(ctx, pause, changed, view.Changed)
			continue
		}
		if scouted = now; !away {
			pace.took(now)
		}
		t := line[0]
		underWay.Store(t.Owner, true)
		turns.Go(func() {
			defer k.changed.Broadcast()
			defer underWay.Delete(t.Owner)
			k.takeTurn(ctx, renew, t)
		})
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

// line returns the tokens that wait for a renewal, most urgent first. Those that
// need none cost Vault nothing, so unless it is away they are admitted at once.
func (k *Keeper) line(underWay *sync.Map, away bool) (line []turn, deadlines []clock.Instant) {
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
		// A lease might not last until its template next asks.
		if urgent := k.renews(t) && deadline > now && deadline.Sub(now) < LeaseMargin; !urgent && !k.overdue(t) {
			if !away {
				k.admit(t, 0)
			}
			continue
		}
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

// takeTurn renews a token, and tries again for as long as Vault fails it without
// being down. Nomad sees nothing of this renewal.
func (k *Keeper) takeTurn(ctx context.Context, renew Renew, turn turn) {
	t := turn.Token
	for pause := time.Second; ; pause = min(2*pause, maxTurnPause) {
		changed := k.Monitor.Changed()
		switch outcome, granted := k.send(ctx, renew, t); {
		case outcome == Renewed:
			k.edit(t.Owner, t.Value, func(t *Token) {
				missed := t.State == Missed
				if t.admit(granted, k.Clock.Now()); missed {
					t.State = Untold
				}
			})
			return
		case outcome == Refused && (k.expired(t) || t.Expires == 0 || k.settled()):
			k.edit(t.Owner, t.Value, func(t *Token) { t.wait(Dead, k.Clock.Now()) })
			return
		case outcome == Other && k.settled():
			k.admit(t, 0)
			return
		}
		// A Vault that has just returned may refuse what it will accept shortly.
		if left := turn.deadline.Sub(k.Clock.Now()); left > 0 {
			pause = max(min(pause, left/2), time.Second)
		}
		if k.Monitor.View().Down() || !wait.For(ctx, pause, changed) {
			return
		}
		if now, _ := k.Token(t.Owner); now.Value != t.Value || !now.inLine() || k.Monitor.Changed() != changed {
			return
		}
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
