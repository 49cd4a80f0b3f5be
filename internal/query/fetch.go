package query

import (
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/clock"
)

const (
	// While an upstream is down its probes stand for the query, which is tried rarely.
	downRetry = 3 * time.Minute
	// sameMoment spares a dead link the tries of an asker that comes right back.
	sameMoment = time.Second
	// leastOverdue is the least time after which silence fails a query.
	leastOverdue = 15 * time.Second
	// checkEvery is how often a watch on a doubted connection gets a read beside it.
	checkEvery = 10 * time.Second
	// linger is how long a try goes on with nobody waiting. Cancelling would close a
	// connection that may work, and lose the evidence that it does.
	linger = time.Minute
)

// noticeOutage begins an outage that no reply tells of: a try is overdue, the
// upstream is down, or the token keeps the query back.
func (m *step) noticeOutage() {
	for i := range m.Tries {
		t := &m.Tries[i]
		// The reply to what has an effect must reach its waiter, or what it made is lost.
		overdue := !t.Overdue && !m.Shape.Effect && m.Now >= m.overdueAt(*t)
		if !overdue && (!m.Upstream.Down || m.Now < t.Began.Add(m.Upstream.Grace)) {
			continue
		}
		if overdue || t.Mode != Block {
			m.ageFrom(t.Began)
		}
		if m.beginOutage(); overdue {
			t.Overdue, m.NextTry = true, m.Now
			m.noteCause("no answer in time")
		}
		if m.Asker.Stage != FirstRender && m.Asker.Protected() && !m.Shape.Effect {
			m.release(t.ID)
		}
	}
	if m.anyWaiter(func(w Waiter) bool { return m.wantsAnswer(w) && m.withheld(w) }) {
		m.ageFrom(m.Token.Since)
		m.beginOutage()
		m.Outage.Under = m.conditions()
	}
	if m.Shape.Effect {
		m.releaseIfServable()
	}
}

// releaseIfServable stops waiting for a credential from an upstream that is down,
// where the last one will do. Any other waiter keeps its try, however slow.
func (m *step) releaseIfServable() {
	for i := range m.Waiters {
		w := &m.Waiters[i]
		t := m.try(w.Try)
		if t == nil || !m.Upstream.Down || m.Now < t.Began.Add(m.Upstream.Grace) {
			continue
		}
		if decision, _ := m.decide(*w); decision == Serve || decision == Pass && m.Asker.Started {
			w.Try, w.Failed = 0, true
		}
	}
}

// release lets the waiters of a try be judged without it.
func (m *step) release(id ID) {
	for i := range m.Waiters {
		if w := &m.Waiters[i]; w.Try == id {
			w.Try, w.Failed = 0, true
		}
	}
}

// startTries sends what is due. A first read, and whatever has an effect, needs a
// try of its own. All other waiters share what the record asks.
func (m *step) startTries() {
	if !m.Asker.Protected() {
		return
	}
	for i := range m.Waiters {
		if w := &m.Waiters[i]; w.Try == 0 && !w.Answered && m.needsTry(*w) {
			w.Try = m.joinOrFetch(*w)
		}
	}
	if m.Shape.Effect || !m.wantsNews() {
		return
	}
	switch reading := slices.ContainsFunc(m.Tries, m.promising); {
	case reading || m.Upstream.Down && len(m.Tries) > 0:
	case m.Outage.Since != 0:
		if m.retryIsDue() {
			m.read()
		}
	case m.anyWaiter(func(w Waiter) bool { return w.Kind != Watch && m.wantsAnswer(w) || !m.has(w) && !m.usable(w) }):
		m.read()
	case m.blocking():
		if m.Upstream.Doubted && m.Now >= m.Checked.Add(checkEvery) {
			m.read()
		}
	case m.Answer == nil || m.StaleSince != 0 && m.Newer == nil:
		m.read() // a watch would leave it unconfirmed for minutes
	default:
		index := m.Answer.Index
		if m.Newer != nil {
			index = m.Newer.Index
		}
		m.fetch(Try{Mode: Block, Index: index}, 0)
	}
}

// wantsNews reports whether anything calls for asking the upstream. A query that
// was served from the cache goes on being tried though its template does not come
// back, as one with once does not, since only an answer ends its outage.
func (m *step) wantsNews() bool {
	if len(m.Waiters) == 0 {
		retries := m.Outage.Since != 0 && m.Asked && m.PollFrom != 0 && m.Answer != nil && m.Asker.Started
		retries = retries && (!m.Shape.Prelude || m.Outage.Denied) // the query that follows is tried instead
		return retries && (m.Now < m.unusedAt() || m.Asker.Use == Once) && !m.withheld(Waiter{})
	}
	return m.anyWaiter(func(w Waiter) bool {
		leaving := w.Answered || m.overridden() && !m.has(w)
		return !leaving && m.wantsAnswer(w) && !m.withheld(w)
	})
}

func (m *step) needsTry(w Waiter) bool {
	firstRender := m.Asker.Stage == FirstRender
	switch {
	case m.withheld(w) || m.overridden() && !m.Shape.Effect:
		return false
	case w.Failed:
		return m.Shape.Effect && m.retryIsDue()
	case firstRender:
		return w.Kind == FirstRead || m.Shape.Effect || m.failing(w)
	}
	reading := slices.ContainsFunc(m.Tries, func(t Try) bool { return t.Mode != Block })
	deadLink := m.Upstream.Down && m.Outage.Since != 0 && (reading || m.Now.Sub(m.Outage.Last) < sameMoment)
	decision, _ := m.decide(w)
	if w.Kind == Poll && m.failing(w) && decision == Serve && !m.retryIsDue() {
		return false // our short lease has brought it back before the backoff would have
	}
	// A waiter that would be given an error gets a new one, as on stock Nomad.
	return (w.Kind == FirstRead || m.Shape.Effect || m.failing(w) && decision == Pass) && !deadLink
}

// joinOrFetch returns a try for a waiter. Reads that come together share one. A
// request with an effect takes over only one that has lost its own waiter.
func (m *step) joinOrFetch(w Waiter) ID {
	for _, t := range m.Tries {
		taken := m.anyWaiter(func(other Waiter) bool { return other.Try == t.ID })
		if m.Shape.Effect && !taken && t.Under.Epoch == m.Upstream.Epoch ||
			!m.Shape.Effect && m.promising(t) && m.Now < t.Began.Add(m.Upstream.Grace) {
			return t.ID
		}
	}
	return m.fetch(Try{Mode: Read}, w.ID)
}

// read asks without blocking, beside whatever may be stuck. After a gap, TCP can take
// as long again to deliver what it has, and a connection that a firewall has
// forgotten never will.
func (m *step) read() {
	m.cancelTries(func(t Try) bool { return t.Mode == Beside })
	mode := Read
	if len(m.Tries) > 0 {
		mode = Beside
	}
	m.fetch(Try{Mode: mode}, 0)
}

func (m *step) fetch(t Try, waiter ID) ID {
	m.LastTry++
	t.ID, t.Began, t.Under = m.LastTry, m.Now, m.conditions()
	m.Tries, m.Checked = append(m.Tries, t), m.Now
	m.do(Fetch{t, waiter})
	return t.ID
}

// cancelUnwantedTries ends the tries that nobody has waited for in a while. A watch
// stays that long for its template's next request.
func (m *step) cancelUnwantedTries() {
	for i := range m.Tries {
		t := &m.Tries[i]
		switch wanted := m.anyWaiter(func(w Waiter) bool { return w.Try == t.ID || !m.Shape.Effect }); {
		case wanted:
			t.Unwanted = 0
		case t.Unwanted == 0:
			t.Unwanted = m.Now
		}
	}
	m.cancelTries(func(t Try) bool { return t.Unwanted != 0 && m.Now >= t.Unwanted.Add(linger) })
}

func (m *step) cancelTries(unwanted func(Try) bool) {
	for _, t := range m.Tries {
		if unwanted(t) {
			m.do(Cancel{t.ID})
			m.release(t.ID)
		}
	}
	m.Tries = slices.DeleteFunc(m.Tries, unwanted)
}

func (s State) blocking() bool {
	return slices.ContainsFunc(s.Tries, func(t Try) bool { return t.Mode == Block })
}

// promising reports whether a try is a read that can be expected to end soon.
func (m *step) promising(t Try) bool {
	return t.Mode != Block && !t.Overdue && t.Under.Epoch == m.Upstream.Epoch
}

func (m *step) overdueAt(t Try) clock.Instant {
	patience := max(leastOverdue, 2*m.Upstream.Patience)
	switch t.Mode {
	case Block:
		patience += m.Shape.Wait + m.Shape.Wait/16 // servers add up to that much
	case Beside:
		patience = max(patience, linger)
	}
	return t.Began.Add(patience)
}

func (m *step) retryIsDue() bool {
	return m.Now >= m.retryAt() || !m.Upstream.Down && m.Outage.Under != m.conditions()
}

func (m *step) retryAt() clock.Instant {
	if m.Upstream.Down {
		return max(m.NextTry, m.Outage.Last.Add(downRetry))
	}
	return m.NextTry
}

// withheld reports whether the token keeps a waiter's request from the upstream.
func (m *step) withheld(w Waiter) bool {
	switch m.Token.Use {
	case SendReads:
		return m.Shape.Effect && m.Answer != nil
	case SendNew:
		return m.usable(w) && m.Asker.Started
	}
	return m.Token.Use == SendNone
}

func (m *step) try(id ID) *Try {
	if i := slices.IndexFunc(m.Tries, func(t Try) bool { return t.ID == id }); i >= 0 {
		return &m.Tries[i]
	}
	return nil
}
