package tokens

import (
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Phase is where a token is in its life.
type Phase int

// The phases. From Missed on, Nomad's renewals are answered locally.
const (
	Live    Phase = iota // Nomad renews it at Vault
	Untold               // we have renewed it, which Nomad has yet to hear
	Waiting              // it met an outage, and waits for its turn at Vault
	Missed               // the same, and a renewal was answered locally
	Dead                 // Vault has refused it
)

// Grant is a token as Vault gave it.
type Grant struct {
	Value     string
	TTL       time.Duration // at its login; zero if we did not see that
	Renewable bool
	Granted   time.Duration // at the last renewal
	Expires   clock.Instant // zero if unknown
}

// Login is where a token comes from.
type Login struct{ Namespace, Path, Role string }

// Token is the record of one task's Vault token. Only Step changes it.
type Token struct {
	Owner servicecache.Owner
	// Grant is the token that Nomad has. Login is zero if it predates Holdover.
	Grant
	Login Login
	// RenewedIn is the namespace that Nomad renews it in.
	RenewedIn string

	Phase Phase
	// WaitingSince is when Vault was last healthy for it, from Waiting on.
	// MetOutage says that Vault has been down since.
	WaitingSince clock.Instant
	MetOutage    bool
	// Spare is a token from a login of our own, for a task whose own is Dead. It is
	// Proven once Vault has renewed it.
	Spare  Grant
	Proven bool
	// Problem is why there is no Spare. With Denied, Vault refuses the task one.
	Problem string
	Denied  bool
	// Purged is set from an operator's purge until Vault next renews it. Its values
	// are then kept off the disk.
	Purged bool

	Run `codec:"-"`
}

// Run is what is known of a token only while the agent runs.
type Run struct {
	// New says that Nomad's login was in this run, Heard that Nomad has asked for a
	// renewal, and Replayed that it was given the old token for a login.
	New, Heard, Replayed bool
	// Local says that Nomad was last given a lease of ours, and so is back soon.
	Local bool
	// Released says that Nomad is to hear of its death with no Spare, since the task
	// has exit_on_retry_failure.
	Released bool
	// Until HandingOver, the task's templates may still be those of the old token.
	HandingOver clock.Instant
	// Until StartsBy, a pending task may be starting on it.
	StartsBy clock.Instant
	Serial   int64

	// Busy says that a request of our own is under way.
	Busy    bool
	Pause   time.Duration
	NextTry clock.Instant
}

// World is all that a token depends on and does not own.
type World struct {
	Now     clock.Instant
	Gaps    clock.Gaps
	Healthy clock.Instant
	// Settled says that Vault has been back for long enough to be believed.
	Down, Recovering, Settled bool

	// MayExpire is allow_token_expiration, and Exit is exit_on_retry_failure.
	MayExpire, Exit bool
	// Replaces says that Nomad would answer a refusal with a new login, and the task live
	// through that. Starting says that the task would miss the new token just now, and
	// Pending that it has no process.
	Replaces, Starting, Pending bool
	// Touchy says that Nomad restarts the task at every renewal that succeeds.
	Touchy bool
	// CanLogIn says that a valid identity is to be had.
	CanLogIn bool
	// LeaseEnds is when the first of the task's leases does, or zero.
	LeaseEnds clock.Instant
}

// Left is the time until the token ends, if that is known.
func (g Grant) Left(w World) time.Duration {
	return g.Expires.Sub(w.Now) - w.Gaps.After(g.Expires.Add(-g.Granted))
}

func (g Grant) expired(w World) bool { return g.Expires != 0 && g.Left(w) <= 0 }

func (g Grant) halfSpent(w World) bool { return g.Expires != 0 && g.Left(w) < g.Granted/2 }

// Renews reports whether the token is meant to last. Any other was meant to end, and
// gets no new login.
func (t Token) Renews(w World) bool { return t.Renewable && !w.MayExpire }

// UsesSpare reports whether the task's templates are sent with the Spare. They wait
// instead if Nomad is about to take it, and to ask everything anew.
func (t Token) UsesSpare(w World) bool {
	takenSoon := w.Replaces && t.Local
	return t.Phase == Dead && t.Proven && !t.Spare.expired(w) && !takenSoon
}

// Use says which of the task's queries may go to Vault.
func (t Token) Use(w World) query.Token {
	use := query.Token{Serial: t.Serial, Since: min(w.Healthy, w.Now)}
	if t.WaitingSince != 0 {
		use.Since = t.WaitingSince
	}
	switch {
	case t.UsesSpare(w):
	case t.Phase == Dead || t.Renews(w) && t.expired(w):
		use.Use, use.Cause, use.Denied = query.SendNone, t.Problem, t.Denied
	case t.Phase >= Waiting || w.Down:
		use.Use = query.SendReads
	case w.Now < t.HandingOver:
		use.Use = query.SendNew
	}
	return use
}

// Show says how the token stands, as one of its task's queries.
func (t Token) Show(w World) query.Status {
	out, grant, use := query.Status{State: structs.StateFresh}, t.Grant, t.Use(w)
	if t.UsesSpare(w) {
		grant = t.Spare
	}
	if grant.Expires != 0 {
		out.Expires = w.Now.Add(grant.Left(w))
	}
	if t.Phase == Dead && !t.UsesSpare(w) && (out.Expires == 0 || out.Expires > w.Now) {
		out.Expires = w.Now
	}
	if use.Use == query.SendReads || use.Use == query.SendNone || w.Down {
		out.State, out.Age = structs.StateStale, w.Now.Sub(use.Since)+w.Gaps.After(use.Since)
		out.Outage = query.Outage{Since: use.Since, Last: w.Now, Cause: use.Cause, Denied: use.Denied}
	}
	if use.Denied {
		out.State = structs.StateDenied
	}
	return out
}

// Need is a request that a token wants us to make.
type Need int

// The needs.
const (
	Nothing Need = iota
	RenewToken
	RenewSpare
	LogIn
)

// Needs returns what the token's next Turn would be for.
func (t Token) Needs(w World) Need {
	switch {
	case t.Busy || t.Value == "" || w.Now < t.NextTry:
	case t.Phase != Dead && t.wantsRenewal(w):
		return RenewToken
	case t.Phase != Dead:
	case t.Spare.Value != "" && t.Spare.Renewable && (!t.Proven || t.Spare.halfSpent(w)):
		return RenewSpare
	case t.Spare.Value == "" && !t.Released && w.CanLogIn && !w.Down:
		return LogIn
	}
	return Nothing
}

// wantsRenewal reports whether the token cannot be left until Nomad next renews it. A
// lease might not last until its template next asks, and dies with its token.
func (t Token) wantsRenewal(w World) bool {
	if t.Phase < Waiting {
		return t.Renews(w) && w.Touchy && (t.Expires == 0 || t.halfSpent(w))
	}
	deadline := t.Deadline(w)
	return t.Renews(w) && (t.Phase == Missed || t.halfSpent(w) || deadline > w.Now && deadline.Sub(w.Now) < LeaseMargin)
}

// Deadline is the moment by which a token must have been renewed.
func (t Token) Deadline(w World) clock.Instant {
	deadline := w.Now.Add(t.Left(w))
	if t.Expires == 0 {
		deadline = w.Now.Add(LocalLease) // unknown may be soon
	}
	if w.LeaseEnds > w.Now {
		deadline = min(deadline, w.LeaseEnds)
	}
	return deadline
}
