package query

import (
	"time"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/policy"
)

// World is all that a query depends on and does not own.
type World struct {
	Now      clock.Instant
	Gaps     clock.Gaps // time switched off, which adds to every age from before it
	Upstream Health
	Asker    Asker
	Token    Token
	Retry    policy.Retry
	// Frozen is set while an operator holds every change back, which ends at Thaws.
	Frozen bool
	Thaws  clock.Instant
	Jitter float64 // in [0, 1)
}

// Health is an upstream's.
type Health struct {
	// Between Down and Up it is recovering, and bad news is not yet believed.
	Down, Up bool
	Healthy  clock.Instant // the last moment that it gave a good answer
	// Epoch rises when it answers again. A try from an earlier one may never end, and
	// Doubted is set if the connection of such a try has been silent since.
	Epoch   int64
	Doubted bool
	// Grace is how long a try gets to prove Down wrong, and Patience how long a
	// silence is normal.
	Grace, Patience time.Duration
}

// Stage is how far the task behind a query has come.
type Stage int

// The stages.
const (
	FirstRender Stage = iota
	Running
	// Unknown may be either, so it gets neither the cache nor an error.
	Unknown
)

// Use is how a task's templates use a query.
type Use int

// The uses.
const (
	// Dynamic is for a query that a template may stop asking at any time.
	Dynamic Use = iota
	// Static is for one that every render asks.
	Static
	// Once is for one that is asked only when its task starts.
	Once
)

// Asker is the task behind a query, or for a shared query all that could be.
type Asker struct {
	policy.Policy
	Stage Stage
	// Started says that a task which has started may be the one asking.
	Started bool
	// Died says that one has lost its process and its files, in a reboot or a
	// revival. Unconfirmed adds that it must not start until the servers say so.
	Died, Unconfirmed bool
	// Idle says that its templates may not be running, so that their silence says nothing.
	Idle bool
	Use  Use
}

// Protected reports whether the query is any of our business.
func (a Asker) Protected() bool { return a.StaleOK || a.Stage == Unknown }

// TokenUse says which of a task's queries its Vault token lets through.
type TokenUse int

// The uses of a token.
const (
	SendAll TokenUse = iota
	// SendReads keeps back what would replace a credential that may well be alive.
	SendReads
	// SendNew keeps back all that has an answer, since the templates are about to be rebuilt.
	SendNew
	SendNone
)

// Token is the state of the credential that a query is sent with.
type Token struct {
	Use   TokenUse
	Since clock.Instant // when Vault was last healthy for it, unless Use is SendAll
	// Cause is why there is no new token. With Denied, Vault refuses the task one.
	Cause  string
	Denied bool
	// Serial changes when the token does.
	Serial int64
}

// Conditions are the parts of the World that decide whether a try can succeed.
type Conditions struct {
	Down, Up bool
	Epoch    int64
	Token    TokenUse
	Serial   int64
}

func (w World) conditions() Conditions {
	return Conditions{w.Upstream.Down, w.Upstream.Up, w.Upstream.Epoch, w.Token.Use, w.Token.Serial}
}
