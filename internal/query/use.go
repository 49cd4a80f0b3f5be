package query

import (
	"time"

	"github.com/nomad-holdover/holdover/internal/clock"
)

const (
	// lateBy is how much later than expected a template can ask, on a busy machine.
	lateBy = 10 * time.Second
	// quietFor outlasts the lease of a credential that is served from the cache.
	quietFor = 20 * time.Second
	// rebuildTime allows for a task that is slow to stop.
	rebuildTime = 2 * time.Minute
)

// RollCall says that the query's task has begun to ask for something new, so it
// may have stopped using this. A template does not cancel a request that it has no
// more use for. So each waiter from Before then is given a reply that changes
// nothing, and the query is dropped unless it is asked again.
type RollCall struct{ Before clock.Instant }

func (e RollCall) apply(m *step) {
	for i := range m.Waiters {
		w := &m.Waiters[i]
		w.Called = w.Called || m.Asker.Use == Dynamic && w.Since < e.Before
	}
}

// Used says that the template will not ask for some time, though it has the answer in use.
type Used struct{ For time.Duration }

func (e Used) apply(m *step) { m.ExpectedBy = max(m.ExpectedBy, m.Now.Add(e.For)) }

// Renewed is the renewal of the answer's lease. The upstream has extended it until
// Expires, or if that is zero has not answered since Healthy.
type Renewed struct{ Expires, Healthy clock.Instant }

func (e Renewed) apply(m *step) {
	if m.Answer == nil {
		return
	}
	m.Given, m.PollFrom = m.Answer.Content, m.Now // its template runs
	if e.Expires == 0 {
		m.ageFrom(e.Healthy)
		m.beginOutage()
		m.Outage.Last, m.ExpectedBy = m.Now, max(m.ExpectedBy, m.Now.Add(quietFor))
		return
	}
	renewed := *m.Answer
	renewed.Expires = e.Expires
	m.Answer, m.Due, m.ExpectedBy = &renewed, e.Expires, e.Expires
	if !m.Outage.Denied {
		m.recover(m.Now)
	}
}

func (s State) unusedAt() clock.Instant { return s.ExpectedBy.Add(lateBy) }

// quietAt is by when a template would have asked again, after the last failure or reply.
func (s State) quietAt() clock.Instant { return max(s.Outage.Last, s.PollFrom).Add(quietFor) }

// Abandoned reports whether the query's template seems to have moved on, though it
// is too soon to be sure. Its answer is the first to make room for another.
func (s State) Abandoned(w World) bool {
	return w.Asker.Use == Dynamic && s.Asked && len(s.Waiters) == 0 && w.Now > s.ExpectedBy.Add(time.Second)
}

// Rebuilt says that Nomad is about to build the task's templates again, as it does for a
// new Vault token. All of them then ask anew, whatever their upstream.
type Rebuilt struct{}

func (Rebuilt) apply(m *step) { m.RestoreUntil = max(m.RestoreUntil, m.Now.Add(rebuildTime)) }

// followRestore stops expecting a restored template's first read if the task has died,
// or has long run without the query.
func (m *step) followRestore() {
	if m.Asker.Died || m.Asker.Use == Dynamic && !m.Asker.Idle && len(m.Waiters) == 0 && m.Now >= m.unusedAt() {
		m.RestoreUntil = 0
	}
}

// dropIfUnused deals with a query that nobody waits for.
func (m *step) dropIfUnused() {
	if len(m.Waiters) > 0 {
		return
	}
	m.restIfQuiet()
	// The upstream's health on the disk moves on, and soon no longer tells this answer's age.
	if !m.Asked && m.Asker.Use != Once && m.age(m.World) >= lateBy {
		m.ageFrom(m.heard(m.World))
	}
	if m.Now < m.unusedAt() && m.Asker.Protected() {
		return
	}
	// An answer that fell out of use in an outage has missed no more than the others.
	unheard := !m.Upstream.Down || m.Upstream.Healthy > m.Due
	switch {
	case !m.Asker.Protected() || m.Asker.Use == Dynamic && !m.Asker.Idle && unheard && m.Override == nil:
		m.evict()
	case m.Asker.Use != Once:
		m.ageFrom(m.heard(m.World))
	}
	if m.Answer == nil && m.Override == nil {
		m.cancelTries(func(Try) bool { return true })
		m.do(Forget{})
	}
}

// restIfQuiet ends the outage of an answer that has nothing to hear and cannot be
// tried by itself: a credential or a prelude that its template is content with, or an
// answer that no template needs until its task next starts.
func (m *step) restIfQuiet() {
	content := (m.Shape.Effect || m.Shape.Prelude) && m.PollFrom != 0 || m.Asker.Use == Once && !m.Asked && !m.Asker.Died
	if content && m.StaleSince != 0 && !m.Outage.Denied && m.Upstream.Up && m.Token.Use == SendAll && m.Now >= m.quietAt() {
		restore := m.RestoreUntil
		m.recover(m.Now)
		m.RestoreUntil = restore
	}
}
