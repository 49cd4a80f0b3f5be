package query

import (
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
)

// Event is something that happens to a query.
type Event interface{ apply(*step) }

// Asked is a request from a template.
type Asked struct {
	ID    ID
	Shape Shape
	Index uint64 // that of the answer it has, for a watch
	// First says that it is known to be a first read, whenever it comes.
	First    bool
	Patience time.Duration
	Refuses  servicecache.Digest
}

// Left is a request whose caller has gone.
type Left struct{ ID ID }

// Tick is the passing of time, or a change of the World.
type Tick struct{}

// Purged takes the answer away.
type Purged struct{}

// Overridden sets an operator's answer, or with nil clears it.
type Overridden struct{ Override *Override }

// Action is something for the driver to do. They are done in order.
type Action interface{ action() }

// Fetch starts a Try, whose end is a Replied. With For, it sends that waiter's own request.
type Fetch struct {
	Try Try
	For ID
}

// Cancel ends a Try.
type Cancel struct{ Try ID }

// Store keeps the answer of the Replied at hand, durably before any Reply.
type Store struct{}

// Withdraw takes the answer off the disk, and keeps it until the next reboot.
type Withdraw struct{ Denial string }

// Evict drops the answer.
type Evict struct{}

// SaveAge stores where the answer's age counts from, or with zero that its upstream's
// health tells. Urgent says that nothing else will cause a write soon.
type SaveAge struct {
	Since  clock.Instant
	Urgent bool
}

// EndOverride deletes the operator's answer, since the upstream's has changed.
type EndOverride struct{}

// Source is what a Reply is made from.
type Source int

// The sources.
const (
	Live         Source = iota // the reply of the Replied at hand
	Stored                     // the last answer
	FromOperator               // the override
	Error                      // the upstream's last error, or one of our own
	Direct                     // whatever the upstream says to the request itself
)

func (s Source) String() string {
	return [...]string{"live", "stored", "override", "error", "direct"}[s]
}

// Reply ends a Waiter. News says that it gets other content than it has.
type Reply struct {
	To   ID
	With Source
	Kind Kind
	News bool
}

// Decided tells of a decision on a Waiter in an outage, for the log. Served is set,
// once for each, for a poll that runs on the cache, since its Reply can be long in coming.
type Decided struct {
	Decision Decision
	Reason   string
	Served   bool
}

// WakeAt asks for a Tick, in place of any that was asked for before.
type WakeAt struct{ At clock.Instant }

// Forget says that the record holds nothing any more.
type Forget struct{}

func (Fetch) action()       {}
func (Cancel) action()      {}
func (Store) action()       {}
func (Withdraw) action()    {}
func (Evict) action()       {}
func (SaveAge) action()     {}
func (EndOverride) action() {}
func (Reply) action()       {}
func (Decided) action()     {}
func (WakeAt) action()      {}
func (Forget) action()      {}

// step is a State on its way through one Event.
type step struct {
	State
	World
	actions []Action
	// ageIsUrgent is for SaveAge.
	ageIsUrgent bool
}

// Step applies an Event. It changes none of its arguments.
func Step(s State, w World, e Event) (State, []Action) {
	s.Waiters, s.Tries = slices.Clone(s.Waiters), slices.Clone(s.Tries)
	m := &step{State: s, World: w}
	e.apply(m)
	m.withdrawWhatHasEnded()
	m.followRestore()
	m.noticeOutage()
	m.startTries()
	m.replyToWaiters()
	m.cancelUnwantedTries()
	m.dropIfUnused()
	m.saveAge()
	m.planWake()
	return m.State, m.actions
}

func (m *step) do(a Action) { m.actions = append(m.actions, a) }

// recheck is the time after a change in which a poll may have missed it. Two
// templates can send the same request, and we cannot tell which has had what.
const recheck = 5 * time.Second

func (e Asked) apply(m *step) {
	m.Shape, m.Asked = e.Shape, true
	w := Waiter{ID: e.ID, Index: e.Index, Since: m.Now, Patience: e.Patience, Refuses: e.Refuses}
	switch {
	case e.Index > 0:
		w.Kind = Watch
	case e.Shape.Polls && !e.Shape.Prelude && !e.First && m.PollFrom != 0 && m.Now >= m.PollFrom:
		if w.Kind = Poll; !e.Shape.Early || m.Now.Sub(m.Changed) > recheck {
			w.Has = m.Given
		}
	}
	m.Waiters = append(m.Waiters, w)
}

func (e Left) apply(m *step) {
	m.Waiters = slices.DeleteFunc(m.Waiters, func(w Waiter) bool { return w.ID == e.ID })
	// A template never hangs up on a query that it has dropped. This one's agent is stopping.
	m.ExpectedBy = max(m.ExpectedBy, m.Now.Add(restoreTime))
}

func (Tick) apply(*step) {}

func (Purged) apply(m *step) { m.evict() }

func (e Overridden) apply(m *step) { m.Override = e.Override }

// planWake asks for a Tick at the next moment at which time alone can change something.
func (m *step) planWake() {
	next := never
	consider := func(at clock.Instant) {
		if at > m.Now {
			next = min(next, at)
		}
	}
	for _, t := range m.Tries {
		consider(m.overdueAt(t))
		if m.Upstream.Down {
			consider(t.Began.Add(m.Upstream.Grace))
		}
		if t.Unwanted != 0 {
			consider(t.Unwanted.Add(linger))
		}
		if t.Mode == Block && m.Upstream.Doubted {
			consider(m.Checked.Add(checkEvery))
		}
	}
	for _, w := range m.Waiters {
		consider(w.Since.Add(w.Patience))
		if w.Kind == Poll {
			consider(m.Due)
		}
		if w.Kind == Poll || m.failing(w) {
			consider(w.Since.Add(m.Shape.Wait))
		}
		if m.failing(w) && m.Asker.Limit != 0 {
			consider(m.Now.Add(m.Asker.Limit - m.age(m.World) + 1))
		}
	}
	if m.Newer != nil {
		consider(m.Thaws)
	}
	if m.Outage.Since != 0 {
		consider(m.retryAt())
	}
	if m.Answer != nil && !m.Answer.Private {
		consider(m.Answer.Deleted)
	}
	if len(m.Waiters) == 0 {
		consider(m.unusedAt())
		consider(m.quietAt())
		if !m.Asked {
			consider(m.Due.Add(lateBy))
		}
		if m.Now >= m.unusedAt() && m.Asker.Use != Once {
			consider(m.Now.Add(time.Minute)) // its task may run again
		}
	}
	if next != never {
		m.do(WakeAt{next})
	}
}
