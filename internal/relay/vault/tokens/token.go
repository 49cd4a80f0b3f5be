package tokens

import (
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
)

// State is where a token is in its life.
type State int

// The states. From Missed on, Nomad's renewals are answered locally.
const (
	Live     State = iota // Nomad renews it at Vault
	Untold                // renewed in its turn, which Nomad has yet to hear
	Waiting               // it met an outage, and waits for its turn
	Missed                // the same, and a renewal was answered locally
	Dead                  // Vault has refused it; its task waits to log in again
	Stranded              // dead, and this Nomad would kill the task if told
)

// Token is a task's Vault token.
type Token struct {
	Owner servicecache.Owner
	Value string
	State State `codec:"-"`
	// WaitingSince is when Vault was last healthy for a token that is Waiting,
	// or in a later state. It is zero for any other.
	WaitingSince clock.Instant

	// Login is the path and role that it came from, and TTL what it was given
	// there. Both are unknown for a token that predates Holdover.
	Login string
	TTL   time.Duration

	Namespace string // that Nomad renews it in
	Renewable bool
	Granted   time.Duration // at the last renewal
	Expires   clock.Instant // zero if unknown
	// ReplacedDead is set if the token before this one died in an outage.
	ReplacedDead bool
	// New is set if its login was in this run of the agent.
	New bool `codec:"-"`
	// Purged is set from an operator's purge until Vault next renews it.
	Purged bool
}

// IsDead reports whether Vault has refused the token.
func (t Token) IsDead() bool { return t.State >= Dead }

// inLine reports whether the token waits for a turn at Vault.
func (t Token) inLine() bool { return t.State == Waiting || t.State == Missed }

// wait moves a token to a state from Waiting on, unless it is further already.
func (t *Token) wait(state State, healthy clock.Instant) {
	if t.State == Untold {
		t.State = Missed // Nomad still goes by the local lease
	}
	if t.State = max(t.State, state); t.WaitingSince == 0 {
		t.WaitingSince = healthy
	}
}

// admit ends a token's wait. granted is zero if it was not renewed.
func (t *Token) admit(granted time.Duration, now clock.Instant) {
	t.State, t.WaitingSince = Live, 0
	if granted > 0 {
		t.Granted, t.Expires, t.Purged = granted, now.Add(granted), false
	}
}

// stored is a Token on disk, where the format has a flag for each state.
type stored struct {
	Token
	Missed, Dead, Stranded, Untold bool
}

func (t Token) stored() stored {
	return stored{t, t.State >= Missed, t.IsDead(), t.State == Stranded, t.State == Untold}
}

func (s stored) token() Token {
	switch waits := s.WaitingSince != 0; {
	case s.Stranded:
		s.State = Stranded
	case s.Dead:
		s.State = Dead
	case waits && (s.Missed || s.Untold):
		s.State = Missed
	case waits:
		s.State = Waiting
	case s.Untold:
		s.State = Untold
	}
	return s.Token
}
