package tokens

import (
	"time"

	"github.com/nomad-holdover/holdover/internal/clock"
)

const (
	// maxJitter spreads the nodes that all see Vault return in the same second.
	maxJitter = 3 * time.Second
	// Tokens go back easyGap apart, or closer if that would take over spread. A
	// token about to expire hurries the line, but never beyond minGap.
	easyGap = time.Second
	spread  = 20 * time.Second
	minGap  = 40 * time.Millisecond
	// headroom is how long before its deadline a token should have its turn. On a
	// link that comes and goes, the next window may be that far off.
	headroom = 35 * time.Second
	// restartGap separates dead tokens, since each costs a login and a restart.
	restartGap = 2 * time.Second
)

// pacer times the turns of one recovery.
type pacer struct {
	gap        time.Duration
	last, next clock.Instant
	nextLogin  clock.Instant
}

// newPacer starts a recovery of so many tokens. chance is in [0, 1).
func newPacer(now clock.Instant, tokens int, chance float64) *pacer {
	return &pacer{
		gap:  max(min(easyGap, spread/time.Duration(max(tokens, 1))), minGap),
		next: now.Add(time.Duration(chance * float64(maxJitter))),
	}
}

// due returns when the first of a line has its turn.
func (p *pacer) due(line []turn) clock.Instant {
	at := p.next
	if line[0].deadline == noDeadline {
		at = max(at, p.nextLogin)
	}
	for ahead, t := range line {
		if t.deadline < noDeadline-1 {
			at = min(at, t.deadline.Add(-headroom-time.Duration(ahead)*minGap))
		}
	}
	return max(at, p.last.Add(minGap))
}

// took records a turn.
func (p *pacer) took(now clock.Instant, t turn) {
	if p.last, p.next = now, now.Add(p.gap); t.need == LogIn {
		p.nextLogin = now.Add(restartGap)
	}
}
