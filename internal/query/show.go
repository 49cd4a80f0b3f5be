package query

import (
	"cmp"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Status is what an operator is told of a query.
type Status struct {
	State      structs.State
	Age, Limit time.Duration // zero when fresh
	// Outage has the cause, if the query fails by itself or its token does.
	Outage Outage
	// Cached says that its answer would outlast a reboot, and Given that a template
	// has had it since the agent started.
	Cached, Given bool
	// Held says that a first read waits with nothing to go on.
	Held                    bool
	Overridden, ChangeWaits bool
	Expires                 clock.Instant
}

// heard is the last moment at which we would have heard of a change: the upstream
// was healthy, and a template was watching or polling.
func (s State) heard(w World) clock.Instant {
	heard := min(w.Upstream.Healthy, w.Now)
	if w.Token.Use != SendAll && w.Token.Use != SendNew {
		heard = min(heard, w.Token.Since)
	}
	watched := s.blocking() && !w.Upstream.Doubted
	if s.Answer != nil && !watched && w.Asker.Use != Once {
		heard = min(heard, s.Due)
	}
	return min(heard, cmp.Or(s.StaleSince, heard))
}

func (s State) age(w World) time.Duration {
	heard := s.heard(w)
	return w.Now.Sub(heard) + w.Gaps.After(heard)
}

// Servable reports whether the answer could be given to its task in an outage.
func (s State) Servable(w World) bool {
	decision, _ := Decide(w.Asker, s.open(w.Asker), s.age(w))
	return decision == Serve
}

// open reports whether there is an answer that the asker may be given. A private one
// is only for a process that has it already, and has not asked for errors instead.
func (s State) open(a Asker) bool {
	return s.Answer != nil && (!s.Answer.Private || !a.Exit && !a.Died)
}

// Show says how the query stands.
func (s State) Show(w World) Status {
	inUse := len(s.Waiters) > 0 || w.Now < s.unusedAt() || w.Asker.Use == Once
	out := Status{State: structs.StateFresh, Given: s.PollFrom != 0, Overridden: s.Override != nil, ChangeWaits: s.Newer != nil}
	if s.Answer != nil {
		if out.Cached = !s.Answer.Private; s.Answer.Expires != 0 {
			out.Expires = s.Answer.Expires.Add(-w.Gaps.After(s.Answer.Expires.Add(-s.Answer.Poll)))
		}
	}
	if inUse {
		out.Outage = s.Outage
	}
	if w.Token.Cause != "" && !out.Outage.Denied {
		out.Outage = Outage{Since: w.Token.Since, Last: w.Now, Cause: w.Token.Cause, Denied: w.Token.Denied}
	}
	// An answer from before the agent started may be one that its template had already left.
	left := w.Asker.Use == Dynamic && !w.Asker.Idle && !s.Asked && w.Now >= s.Outage.Last.Add(restoreWindow)
	unconfirmed := s.StaleSince != 0 && s.Newer == nil && inUse && !left
	if out.Outage.Since == 0 && !unconfirmed && !w.Upstream.Down && (w.Token.Use == SendAll || w.Token.Use == SendNew) {
		return out
	}

	out.State, out.Age, out.Limit = structs.StateStale, s.age(w), w.Asker.Limit
	if s.Answer == nil {
		out.Age, out.Limit = 0, 0
	}
	late := func(t Try) bool { return w.Upstream.Down && w.Now >= t.Began.Add(w.Upstream.Grace) }
	out.Held = s.Outage.Since != 0 && slices.ContainsFunc(s.Waiters, func(waiter Waiter) bool {
		return (waiter.Kind == FirstRead || waiter.Kind == Poll && s.Answer == nil || waiter.Refuses != servicecache.Digest{}) &&
			(waiter.Try == 0 || waiter.Failed || slices.ContainsFunc(s.Tries, late)) && !s.aboutToServe(w, waiter)
	})
	switch {
	case out.Overridden:
	case out.Outage.Denied:
		out.State = structs.StateDenied
	case !w.Asker.Allows(out.Age):
		out.State = structs.StateExpired
	case out.Held:
		out.State = structs.StateBlocked
	}
	return out
}

// aboutToServe is for a waiter whose try has a moment left to prove the upstream alive.
func (s State) aboutToServe(w World, waiter Waiter) bool {
	decision, _ := (&step{State: s, World: w}).decide(waiter)
	return decision == Serve
}

// Held counts the waiters that the query's outage keeps waiting.
func (s State) Held() (n int) {
	for _, w := range s.Waiters {
		if s.Outage.Since != 0 && (w.Try == 0 || w.Failed || s.Shape.Effect) {
			n++
		}
	}
	return n
}
