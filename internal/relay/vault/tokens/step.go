package tokens

import (
	"time"

	"github.com/nomad-holdover/holdover/internal/clock"
)

const (
	// LocalLease is what a local renewal grants. Nomad comes back after half of
	// it, which is how it learns of the end of an outage soon after.
	LocalLease = 10 * time.Second
	// LeaseMargin is the life with which a lease can be left to its template,
	// which renews it within a LocalLease.
	LeaseMargin = 2 * LocalLease
	// queueLease brings Nomad back soon after there is a new token for it.
	queueLease = 4 * time.Second
	// restLease is for a token that Vault will not renew, and that is not dead.
	restLease = 30 * time.Second
	// maxPause is the longest between two tries of our own.
	maxPause = 15 * time.Second
	// handOverTime is by when Nomad has rebuilt a task's templates on its new token.
	handOverTime = time.Minute
	// startTime is by when a task that waited only for its token has started.
	startTime = 10 * time.Second
)

// Outcome is what Vault said to a renewal or a login.
type Outcome int

// The outcomes.
const (
	NoAnswer Outcome = iota // or an error that says to try later
	Granted
	Refused      // the token is expired or revoked, or the task may have none
	NotRenewable // the token is of a kind that ends with its TTL
	Other        // an error that says nothing of the token's life
)

// Event is something that happens to a token.
type Event interface{ apply(*step) }

// Tick is the passing of time, or a change of the World.
type Tick struct{}

// RenewalAsked is Nomad's request to renew the token.
type RenewalAsked struct{ Namespace string }

// Turn says that the token may now have what it Needs.
type Turn struct{}

// Renewed is Vault's reply to a renewal of the token with that Value.
type Renewed struct {
	Value   string
	Outcome Outcome
	Granted time.Duration
	// ForNomad says that Nomad waits for the result, and InTurn that it is a Turn's.
	ForNomad, InTurn bool
	// Trusted says that Vault was found to be up after it gave an error.
	Trusted bool
}

// LoginEnded is Vault's reply to a login of our own. Cause is why it failed.
type LoginEnded struct {
	Outcome Outcome
	Grant   Grant
	Cause   string
}

// LoginAsked is Nomad's request for a token. With Replay, Vault has not granted it,
// and the task may have the token that it lost in a reboot.
type LoginAsked struct{ Replay bool }

// LoggedIn says that Vault has granted Nomad's own login.
type LoggedIn struct {
	Grant Grant
	Login Login
}

// Seen says that the task's templates have asked with the token that Nomad now has.
type Seen struct{}

// Action is something for the driver to do.
type Action interface{ action() }

// Renew asks Vault to renew a token for its full TTL. A Renewed follows.
type Renew struct{ Grant Grant }

// SendLogin logs in for the task. A LoginEnded follows.
type SendLogin struct{}

// Revoke gives back a token that nobody will use.
type Revoke struct{ Value string }

// Tell is the reply to Nomad: a token with a lease, a refusal, or else what Vault said.
type Tell struct {
	Grant  Grant // with the lease in Granted
	Refuse bool
}

// Rebuild says that Nomad will build the task's templates again. See query.Rebuilt.
type Rebuild struct{}

// WakeAt asks for a Tick.
type WakeAt struct{ At clock.Instant }

func (Renew) action()     {}
func (SendLogin) action() {}
func (Revoke) action()    {}
func (Tell) action()      {}
func (Rebuild) action()   {}
func (WakeAt) action()    {}

type step struct {
	Token
	World
	actions []Action
}

// Step applies an Event. It has one rule above all: Nomad hears that a token is dead
// only when there is a working new one to give it.
func Step(t Token, w World, e Event) (Token, []Action) {
	m := &step{Token: t, World: w}
	m.followVault()
	e.apply(m)
	m.followVault()
	m.planWake()
	return m.Token, m.actions
}

func (m *step) do(a Action) { m.actions = append(m.actions, a) }

func (Tick) apply(*step) {}

func (Seen) apply(m *step) { m.HandingOver = 0 }

// followVault has a token wait while Vault is away or may have let it expire, and
// ends the wait of one that needs no renewal.
func (m *step) followVault() {
	switch {
	case m.Down:
		m.wait(Waiting)
		m.MetOutage, m.Pause, m.NextTry = true, 0, 0
	case m.Renews(m.World) && m.expired(m.World):
		m.wait(Waiting)
	case (m.Phase == Waiting || m.Phase == Missed) && !m.Busy && !m.wantsRenewal(m.World):
		m.admit(0)
	}
	if m.Spare.expired(m.World) && !m.Busy {
		m.do(Revoke{m.Spare.Value}) // a crash may have lost the record of its last renewal
		m.dropSpare()
	}
	if m.Phase == Dead && m.Spare.Value == "" && !m.CanLogIn && !m.Down && !m.Denied {
		m.Problem = "its token has ended, and a new login needs the Nomad servers"
	}
}

func (e RenewalAsked) apply(m *step) {
	// If its first renewal after a start is refused, Nomad logs in again without a
	// restart, and the task's process keeps the dead token.
	first, left := !m.Heard, m.Left(m.World)
	m.Heard, m.RenewedIn = true, e.Namespace
	// The reply to the first lets a pending task start, of which no event tells.
	if first {
		m.StartsBy = m.Now.Add(startTime)
	}
	starting := m.Starting || m.Pending && m.Now < m.StartsBy
	switch {
	case m.Phase == Dead && (m.Proven || m.Released) && !first && !m.Down && !starting && (m.Replaces || m.Released):
		m.do(Tell{Refuse: true})
	case m.Touchy:
		m.tellLease(LocalLease) // which the relay turns into an error
	case !m.Renewable:
		m.tellLease(restLease)
	case m.Phase == Dead && m.CanLogIn && m.Replaces && !m.Down && m.Problem == "":
		m.tellLease(queueLease)
	case m.Phase == Untold && left >= max(m.Granted/2, queueLease):
		// Passing on the result of our own renewal halves the load of a recovery.
		m.Phase = Live
		m.tellLease(left)
		m.Local = false
	case m.Phase < Missed && !m.Down:
		m.Local = first
		m.do(Renew{m.Grant})
	default:
		m.wait(Missed)
		m.tellLease(LocalLease)
	}
}

func (m *step) tellLease(lease time.Duration) {
	m.Local = true
	m.do(Tell{Grant: Grant{Value: m.Value, Renewable: true, Granted: lease}})
}

func (Turn) apply(m *step) {
	switch m.Needs(m.World) {
	case RenewToken:
		m.do(Renew{m.Grant})
	case RenewSpare:
		m.do(Renew{m.Spare})
	case LogIn:
		if m.Released = m.Exit; m.Released {
			return
		}
		m.do(SendLogin{})
	default:
		return
	}
	m.Busy = true
}

func (e Renewed) apply(m *step) {
	m.Busy = m.Busy && !e.InTurn
	// A Vault that has just returned may refuse what it will accept shortly.
	believed := e.Trusted || m.Settled && e.InTurn
	switch {
	case e.Value == m.Spare.Value:
		m.spareRenewed(e, believed)
	case e.Value != m.Value:
		if e.ForNomad {
			m.do(Tell{})
		}
	case e.ForNomad:
		m.renewedForNomad(e)
	case e.Outcome == Granted:
		told := m.Phase == Missed || m.Phase == Untold
		if m.admit(e.Granted); told {
			m.Phase = Untold
		}
	case e.Outcome == Refused && (believed || m.expired(m.World) || m.Expires == 0):
		m.wait(Dead)
	case e.Outcome == NotRenewable:
		m.Renewable = false
	case e.Outcome == Other && believed && !m.expired(m.World):
		m.admit(0)
		m.backOff()
	case e.InTurn:
		m.backOff()
	}
}

func (m *step) renewedForNomad(e Renewed) {
	// A token that has expired is no news to a task with exit_on_retry_failure until it can log in.
	lapsed := m.expired(m.World) && (m.Local || !m.CanLogIn)
	switch {
	case e.Outcome == Granted:
		m.admit(e.Granted)
		m.Local = false
		m.do(Tell{})
	case m.Exit && e.Trusted && e.Outcome != NoAnswer && !lapsed:
		m.do(Tell{})
	case e.Outcome == NotRenewable, e.Outcome == Other && e.Trusted:
		m.Renewable = e.Outcome != NotRenewable
		m.tellLease(restLease)
	case e.Outcome == Refused && (e.Trusted || m.expired(m.World)):
		m.wait(Dead)
		m.tellLease(queueLease)
	default:
		m.wait(Missed)
		m.tellLease(LocalLease)
	}
}

func (m *step) spareRenewed(e Renewed, believed bool) {
	switch {
	case e.Outcome == Granted:
		m.Spare.Granted, m.Spare.Expires = e.Granted, m.Now.Add(e.Granted)
		m.prove()
	case e.Outcome == NotRenewable:
		m.Spare.Renewable = false
		m.prove()
	case e.Outcome == Refused && believed:
		// Nomad would give this one up too, and restart the task without end.
		if !m.Proven {
			m.Problem, m.Denied = "Vault refuses to renew its new tokens", true
			m.backOff()
		}
		m.do(Revoke{m.Spare.Value})
		m.dropSpare()
	case e.InTurn:
		m.backOff()
	}
}

func (m *step) prove() {
	if !m.Proven {
		m.Serial++
	}
	m.Proven, m.Problem, m.Denied, m.Pause, m.NextTry, m.Purged = true, "", false, 0, 0, false
}

func (m *step) dropSpare() {
	if m.Proven {
		m.WaitingSince = min(m.Healthy, m.Now) // its templates were current until now
	}
	m.Spare, m.Proven = Grant{}, false
}

func (e LoginEnded) apply(m *step) {
	m.Busy = false
	switch {
	case e.Outcome == Granted && (m.Phase != Dead || m.Spare.Value != ""):
		m.do(Revoke{e.Grant.Value}) // Nomad has logged in meanwhile
	case e.Outcome == Granted:
		if m.Spare = m.fresh(e.Grant); !m.Spare.Renewable {
			m.prove()
		}
	case m.Phase == Dead:
		if denied := e.Outcome == Refused && m.Settled; denied || !m.Denied {
			m.Problem, m.Denied = e.Cause, denied
		}
		m.backOff()
	}
}

func (e LoginAsked) apply(m *step) {
	switch {
	case m.Proven && (m.Heard || e.Replay && !m.Purged):
		spare, left := m.Spare, m.Spare.Left(m.World)
		m.replace(spare)
		if spare.Expires != 0 {
			spare.Granted, m.Phase = max(left, queueLease), Untold
		}
		m.do(Tell{Grant: spare})
	case e.Replay:
		m.Replayed = true
		m.wait(Waiting)
		m.tellLease(LocalLease)
	}
}

func (e LoggedIn) apply(m *step) {
	if m.Spare.Value != "" {
		m.do(Revoke{m.Spare.Value})
	}
	m.replace(m.fresh(e.Grant))
	m.Login, m.RenewedIn = e.Login, e.Login.Namespace
}

func (m *step) fresh(g Grant) Grant {
	if g.TTL > 0 {
		g.Granted, g.Expires = g.TTL, m.Now.Add(g.TTL)
	}
	return g
}

// replace makes a token the one that Nomad has.
func (m *step) replace(g Grant) {
	run := Run{New: true, Heard: m.Heard, Replayed: m.Replayed, Busy: m.Busy, Serial: m.Serial + 1}
	if m.Heard {
		run.HandingOver = m.Now.Add(handOverTime)
		m.do(Rebuild{})
	}
	m.Token = Token{Owner: m.Owner, Grant: g, Login: m.Login, RenewedIn: m.RenewedIn, Run: run}
}

// wait moves the token to a phase from Waiting on, unless it is further already.
func (m *step) wait(phase Phase) {
	if m.Phase == Untold && m.Local {
		m.Phase = Missed // Nomad still goes by the local lease
	}
	if m.Phase = max(m.Phase, phase); m.WaitingSince == 0 {
		m.WaitingSince = min(m.Healthy, m.Now)
	}
}

// admit ends the token's wait. granted is zero if it was not renewed.
func (m *step) admit(granted time.Duration) {
	m.Phase, m.WaitingSince, m.MetOutage = Live, 0, false
	if granted > 0 {
		m.Granted, m.Expires, m.Purged, m.Pause, m.NextTry = granted, m.Now.Add(granted), false, 0, 0
	}
}

// backOff is quicker for a token that is about to expire.
func (m *step) backOff() {
	m.Pause = min(max(2*m.Pause, time.Second), maxPause)
	pause := m.Pause
	if left := m.Deadline(m.World).Sub(m.Now); left > 0 && m.Phase != Dead {
		pause = max(min(pause, left/2), time.Second)
	}
	m.NextTry = m.Now.Add(pause)
}

func (m *step) planWake() {
	var next clock.Instant
	consider := func(at clock.Instant) {
		if at > m.Now && (next == 0 || at < next) {
			next = at
		}
	}
	for _, g := range []Grant{m.Grant, m.Spare} {
		if g.Expires != 0 {
			consider(m.Now.Add(g.Left(m.World)))
			consider(m.Now.Add(g.Left(m.World) - g.Granted/2 + 1))
		}
	}
	consider(m.NextTry)
	consider(m.HandingOver)
	if m.Phase == Dead && !m.Proven && !m.CanLogIn && !m.Down {
		consider(m.Now.Add(2 * time.Second)) // nothing tells of a new identity
	}
	if next != 0 {
		m.do(WakeAt{next})
	}
}
