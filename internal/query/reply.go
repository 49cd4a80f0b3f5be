package query

import (
	"cmp"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
)

// restoreWindow is the time in which all of a restored query's first reads come.
const restoreWindow = time.Minute

// earliestPoll is the part of a lease after which a template's poll can come.
const earliestPoll = 0.8

// replyToWaiters gives each waiter its reply, if there is one for it yet.
func (m *step) replyToWaiters() {
	var still []Waiter
	for _, w := range m.Waiters {
		with, ready := m.replyFor(w)
		if !ready && w.Try == 0 && m.failing(w) && !m.overridden() {
			with, ready = m.applyRule(&w)
		}
		if ready {
			m.reply(w, with)
		} else {
			still = append(still, w)
		}
	}
	m.Waiters = still
}

// replyFor returns the reply that a waiter gets whatever the outage.
func (m *step) replyFor(w Waiter) (_ Source, ready bool) {
	again := w.Called || w.Answered || m.waitIsOver(w) && (w.Kind == Poll || m.failing(w))
	switch {
	case m.overridden():
		return FromOperator, !m.has(w) || again
	case w.Answered && m.Newer != nil:
		return Stored, true
	case w.Answered:
		return Live, true
	case !m.Asker.Protected():
		return Direct, w.Try == 0
	case w.Kind == FirstRead || m.failing(w) || !m.usable(w) || w.Try != 0:
		return 0, false
	case m.has(w):
		return Stored, again
	}
	return Stored, m.Asker.Allows(m.age(m.World))
}

// applyRule is the table for a waiter whose query fails:
//
//	            first render      running
//	failure     the error         the cache within the limit, or else wait
//	denial      the error         wait; a first read gets what its task last had
//
// With exit_on_retry_failure, a wait for want of an answer is the error instead.
func (m *step) applyRule(w *Waiter) (_ Source, ready bool) {
	decision, reason := m.decide(*w)
	with := Error
	switch decision {
	case Pass:
		// A first render has Nomad's own retries, and waits for its call as on stock Nomad.
		tried := w.Failed || m.withheld(*w) || m.Asker.Stage != FirstRender
		ready = tried && (m.Asker.Started || m.Now >= w.Since.Add(w.Patience))
	case Serve:
		// An instant reply with what the asker has would make a template spin, or
		// leave none waiting when the upstream returns. One that asks for a credential
		// needs the reply, to go on renewing it.
		with, ready = Stored, !m.has(*w) || w.Called || m.waitIsOver(*w) || m.Shape.Effect && !m.Answer.Private
		if !ready {
			reason = "the asker has the cached answer, and waits for a newer one"
		}
	case Hold:
		with, ready = m.checkPresence(*w)
	}

	served := decision == Serve && !w.Counted && w.Kind == Poll
	if decision == Serve && !ready {
		decision = Hold
	}
	if served || reason != w.Reason {
		m.do(Decided{decision, reason, served})
	}
	w.Reason, w.Counted = reason, w.Counted || served
	if ready && decision == Hold && with == Error {
		m.ErrorsSpent++
	}
	return with, ready
}

func (m *step) decide(w Waiter) (_ Decision, reason string) {
	if m.Outage.Denied && !m.Asker.Started {
		return Pass, "denied to a task that has never started"
	}
	age := m.age(m.World)
	if m.Shape.Prelude || w.Kind == FirstRead && m.Now < m.RestoreUntil && !m.Asker.Exit {
		age = 0 // neither an agent restart nor a new token takes away what the task has
	}
	return Decide(m.Asker, m.usable(w), age)
}

// checkPresence finds out whether a waiter that is held still has a template behind
// it, which would ask again. One that has the answer can be given it again. A first
// read can only be given an error, so that is done only at a roll call,
// and never for more than half of its retries.
func (m *step) checkPresence(w Waiter) (_ Source, ready bool) {
	switch {
	case m.Asker.Use != Dynamic || m.Shape.Prelude:
		return 0, false
	case m.has(w) && m.usable(w):
		return Stored, w.Called || m.waitIsOver(w)
	}
	return Error, w.Called && w.Kind == FirstRead && (m.Retry.Attempts == 0 || m.ErrorsSpent < m.Retry.Attempts/2)
}

// reply ends a waiter, and notes when its template is to be expected back.
func (m *step) reply(w Waiter, with Source) {
	content, _ := m.current()
	if with == Error || with == Direct || content == (servicecache.Digest{}) {
		m.do(Reply{To: w.ID, With: with, Kind: w.Kind})
		m.PollFrom, m.ExpectedBy = 0, max(m.ExpectedBy, m.Now.Add(m.Retry.Longest()))
		return
	}
	// The change may have gone first to the request of a template that Nomad has since replaced.
	news := content != m.Given || w.Kind != Poll && !m.has(w) && m.Now.Sub(m.Changed) < recheck
	m.do(Reply{w.ID, with, w.Kind, news})
	if content != m.Given && m.Given != (servicecache.Digest{}) {
		m.Changed = m.Now
	}
	m.Given, m.RestoreUntil = content, min(m.RestoreUntil, m.Now.Add(restoreWindow))

	answer := cmp.Or(m.Answer, &Summary{Poll: m.Shape.Lease})
	sleep := answer.Poll
	if m.Shape.Lease > 0 && (m.early() || with != Live && !m.Shape.Effect) {
		sleep = min(sleep, m.Shape.Lease)
	}
	m.ExpectedBy = max(m.Now.Add(sleep), answer.Expires)
	if m.PollFrom = m.Now; !m.Shape.Effect {
		m.PollFrom = m.Now.Add(time.Duration(earliestPoll * float64(sleep)))
	}
}

// current returns the content and the index of what a template should have.
func (m *step) current() (servicecache.Digest, uint64) {
	switch {
	case m.overridden():
		return m.Override.Content, m.Override.Index
	case m.Answer != nil:
		return m.Answer.Content, m.Answer.Index
	}
	return servicecache.Digest{}, 0
}

func (m *step) overridden() bool {
	return m.Override != nil && m.Asker.Protected() && !m.Asker.Unconfirmed
}

// has reports whether a waiter has what a template should have.
func (m *step) has(w Waiter) bool {
	content, index := m.current()
	return w.Kind == Watch && w.Index == index || w.Kind == Poll && w.Has == content
}

// ahead reports whether a waiter has had a newer answer than ours.
func (m *step) ahead(w Waiter) bool {
	return w.Index < OwnIndex && (m.Answer == nil || w.Index > m.Answer.Index) && w.Kind == Watch
}

// usable reports whether the last answer could be given to a waiter.
func (m *step) usable(w Waiter) bool {
	return m.open(m.Asker) && m.Answer.Content != w.Refuses && !m.ahead(w)
}

// failing reports whether a waiter is kept from a good answer.
func (m *step) failing(w Waiter) bool { return m.wantsAnswer(w) && m.Outage.Since != 0 }

// wantsAnswer leaves out a poll that waits here for the time at which it is sent.
func (m *step) wantsAnswer(w Waiter) bool {
	return w.Kind != Poll || !m.early() || m.Now >= m.Due || m.Outage.Since != 0
}

// early reports whether the template polls sooner than its upstream's lease would have it.
func (m *step) early() bool {
	return (m.Shape.Early || m.overridden() || m.Newer != nil) && m.Answer != nil && !m.Answer.Perishable
}

func (m *step) waitIsOver(w Waiter) bool {
	return w.Kind != FirstRead && m.Now >= w.Since.Add(m.Shape.Wait)
}

func (m *step) anyWaiter(is func(Waiter) bool) bool { return slices.ContainsFunc(m.Waiters, is) }
