package query

import (
	"cmp"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/clock"
)

// Verdict is a relay's reading of a reply.
type Verdict int

// The verdicts.
const (
	Failed     Verdict = iota // no reply, or any error but a denial
	Denied                    // forbidden or deleted
	Leaderless                // an answer, but from a server that may be far behind
	Answered
	Expected // a refusal that the template is ready for, and that is not to be repeated
)

// Replied is the end of a Try.
type Replied struct {
	Try     ID
	Verdict Verdict
	Answer  *Summary // if Answered or Leaderless
	// Cause says in a few words, with no secret, why it Failed or was Denied.
	Cause string
	// Trusted says that the upstream was found to be up after it gave a denial.
	Trusted bool
}

// relapse is the time after an answer in which a failure goes on with the old backoff.
// An upstream may answer every read and fail every watch.
const relapse = 5 * time.Second

func (e Replied) apply(m *step) {
	found := m.try(e.Try)
	if found == nil {
		return
	}
	t, heard := *found, m.heard(m.World)
	if t.Mode != Block {
		heard = min(heard, t.Began)
	} else {
		m.Due = max(m.Due, heard) // it was watched until now
	}
	m.Tries = slices.DeleteFunc(m.Tries, func(other Try) bool { return other.ID == t.ID })

	// A server that is starting up or catching up denies valid tokens, and knows of nothing.
	badNews := e.Verdict == Denied && m.Answer != nil && !m.Outage.Denied || e.Verdict == Answered && m.takesBack(e.Answer)
	switch {
	case badNews && m.Shape.HasLeader && t.Mode != FromLeader:
		m.askLeader(t)
	case e.Verdict == Denied && !e.Trusted && !m.Outage.Denied, e.Verdict == Answered && m.empties(e.Answer) && !m.Upstream.Up:
		m.fail(t, heard, "an answer that takes back the last, while recovering")
	case e.Verdict == Denied:
		m.fail(t, heard, e.Cause)
		m.deny(e.Cause)
	case e.Verdict == Failed:
		m.fail(t, heard, e.Cause)
	case e.Verdict == Leaderless:
		// Stock Nomad would render it. Either way the answer stays stale.
		if !m.takesBack(e.Answer) && !m.Outage.Denied {
			m.accept(t, e.Answer)
		}
		m.fail(t, heard, "no leader")
	case e.Verdict == Expected:
		m.evict()
		m.Outage = Outage{}
		m.markAnswered(t, nil)
	case !m.Shape.Effect || m.anyWaiter(func(w Waiter) bool { return w.Try == t.ID }):
		m.accept(t, e.Answer)
		m.recover(heard)
	}
}

// takesBack reports whether an answer empties the last one, or is older than any
// that a template has had.
func (m *step) takesBack(a *Summary) bool {
	newest := cmp.Or(m.Newer, m.Answer, &Summary{})
	return m.empties(a) || a.Index < newest.Index || m.anyWaiter(func(w Waiter) bool { return a.Index < w.Index && w.Index < OwnIndex })
}

func (m *step) empties(a *Summary) bool {
	newest := cmp.Or(m.Newer, m.Answer)
	return a.Empty && newest != nil && !newest.Empty
}

// askLeader repeats a try, for the same waiters. Those of a watch get the leader's reply
// even if it is no news, or a follower that keeps refusing would be asked without a pause.
func (m *step) askLeader(t Try) {
	id := m.fetch(Try{Mode: FromLeader}, 0)
	for i := range m.Waiters {
		if w := &m.Waiters[i]; w.Try == t.ID || w.Try == 0 && t.Mode == Block {
			w.Try = id
		}
	}
}

// accept takes a good answer, or under a freeze notes that there is one.
func (m *step) accept(t Try, a *Summary) {
	frozen := m.Frozen && m.Asker.Started && m.Answer != nil && a.Content != m.Answer.Content &&
		!m.Shape.Effect && !m.Shape.Prelude && !a.Perishable && !m.anyWaiter(m.ahead)
	if frozen {
		m.Newer = a
	} else {
		m.Answer, m.Newer = a, nil
		m.do(Store{})
		if m.Override != nil && m.Override.Base != a.Content {
			m.Override = nil
			m.do(EndOverride{})
		}
	}
	// Stock Nomad polls after 85 to 95 % of the lease.
	m.Due = max(m.Now.Add(time.Duration((0.85+0.1*m.Jitter)*float64(a.Poll))), a.Expires)
	m.markAnswered(t, a)
}

// markAnswered picks the waiters that a reply is for. Other reads could now only
// bring something older, and a watch stays only if it waits for what comes next.
func (m *step) markAnswered(t Try, a *Summary) {
	for i := range m.Waiters {
		w := &m.Waiters[i]
		unchanged := a != nil && w.Kind == Watch && t.Mode != Block && m.has(*w)
		if w.Answered = w.Try == t.ID || !m.Shape.Effect && !unchanged; !m.Shape.Effect {
			w.Failed = false
		}
	}
	if !m.Shape.Effect {
		m.cancelTries(func(other Try) bool {
			return other.Mode != Block || other.Overdue || a == nil || other.Index != a.Index
		})
	}
}

// recover ends the outage. An answer that a freeze keeps in use goes on ageing.
func (m *step) recover(heard clock.Instant) {
	if m.Outage.Since != 0 {
		m.Recovered = m.Now
	}
	m.Outage, m.ErrorsSpent, m.RestoreUntil = Outage{}, 0, 0
	if m.Newer != nil {
		m.ageFrom(heard)
	} else {
		m.StaleSince = 0
	}
}

// fail notes a try that brought no good answer. The next follows the operator's
// backoff, whatever the upstream asks for, as stock Nomad's would.
func (m *step) fail(t Try, heard clock.Instant, cause string) {
	again := m.Outage.Since != 0
	if !again && m.Now.Sub(m.Recovered) > relapse {
		m.Pause = 0
	}
	if again && m.Outage.Last == m.Outage.Since && m.Upstream.Up {
		m.ageIsUrgent = true // no upstream's health has the age of this outage on disk
	}
	m.ageFrom(heard)
	m.beginOutage()
	m.noteCause(cause)
	m.Pause = m.Retry.After(m.Pause)
	m.Outage.Under, m.NextTry = t.Under, m.Now.Add(m.Pause)
	for i := range m.Waiters {
		if w := &m.Waiters[i]; w.Try == t.ID || w.Try == 0 && !m.Shape.Effect {
			w.Try, w.Failed = 0, true
		}
	}
}

func (m *step) beginOutage() {
	if m.ageFrom(m.heard(m.World)); m.Outage.Since == 0 {
		m.Outage, m.NextTry = Outage{Since: m.Now, Last: m.Now, Under: m.conditions()}, m.Now
	}
}

func (m *step) noteCause(cause string) {
	if m.Outage.Last = m.Now; !m.Outage.Denied {
		m.Outage.Cause = cause
	}
}

// ageFrom never lowers the age.
func (m *step) ageFrom(heard clock.Instant) {
	if m.Answer != nil && (m.StaleSince == 0 || heard < m.StaleSince) {
		m.StaleSince = heard
	}
}

// saveAge keeps the age for the next start. Behind a watch that may be stuck, it
// counts from the last read, however healthy the upstream is.
func (m *step) saveAge() {
	since := m.StaleSince
	if since == 0 && m.Answer != nil && m.Upstream.Doubted && m.blocking() {
		since = m.Due
	}
	if since != m.SavedAge || m.ageIsUrgent {
		m.SavedAge = since
		m.do(SaveAge{since, m.ageIsUrgent})
	}
}

// deny takes a confirmed denial.
func (m *step) deny(cause string) {
	if !m.Outage.Denied {
		m.Outage.Since = m.Now
		m.withdraw(cause)
	}
	m.Outage.Denied, m.Outage.Cause = true, cause
	if !m.Shape.Effect {
		m.cancelTries(func(Try) bool { return true })
	}
}

// withdrawWhatHasEnded acts on what needs no reply: a deletion that was scheduled, a
// login that Vault refuses, and the end of a freeze.
func (m *step) withdrawWhatHasEnded() {
	if a := m.Answer; a != nil && !a.Private && !m.Shape.Prelude && (m.Token.Denied || a.Deleted != 0 && m.Now >= a.Deleted) {
		m.withdraw("")
	}
	if m.Newer != nil && !m.Frozen {
		m.Newer, m.Due = nil, m.Now
		m.cancelTries(func(Try) bool { return true })
	}
}

// withdraw takes the answer out of the cache. A task that runs has it anyway, and
// needs it again if Nomad rebuilds its templates. So may any that has been given it,
// for in an outage we hear of a start only seconds later.
func (m *step) withdraw(denial string) {
	if m.Answer == nil {
		return
	}
	if m.PollFrom == 0 && (!m.Asker.Started || m.Asker.Died) {
		m.evict()
		return
	}
	private := *m.Answer
	private.Private = true
	m.Answer = &private
	m.do(Withdraw{denial})
}

func (m *step) evict() {
	if m.Newer != nil {
		m.cancelTries(func(t Try) bool { return t.Mode == Block }) // it waits for the change after that one
	}
	if m.Answer != nil {
		m.Answer, m.Newer, m.StaleSince, m.SavedAge = nil, nil, 0, 0
		m.do(Evict{})
	}
}
