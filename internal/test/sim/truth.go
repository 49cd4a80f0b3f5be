package sim

import (
	"math"
	"slices"
	"time"
)

// truth is what really happened, as far as the invariants need it.
type truth struct {
	named    map[string]int
	commands int
	// disturbed is when a command last changed anything, and stuckUntil when the last lost
	// request fails that nothing can replace.
	disturbed, stuckUntil time.Duration
	// reachable is when the agent could last have reached the upstream.
	reachable time.Duration
	thawed    bool
	queries   map[queryID]*history
	delivered map[int]bool // credentials, by serial
}

// history is the truth about one of our node's queries.
type history struct {
	// heard is when the upstream last answered it, or had a watch on it that it could answer.
	heard time.Duration
	// unfrozen is the newest version that reached the node while it was not frozen.
	unfrozen int
	used     time.Duration
	// purged says that it has been taken away since it was last answered.
	purged bool
}

// memory is the last real answer that a task took for a key.
type memory struct {
	answer
	// mayBeGone says that the node has had good cause to drop it: a purge, a power cut,
	// or a template that moved on.
	mayBeGone bool
	// Until restoreBy, it may be given again past its limit, after an agent restart.
	restoreBy time.Duration
}

func newTruth() truth {
	return truth{named: map[string]int{}, queries: map[queryID]*history{}, delivered: map[int]bool{}}
}

func (s *sim) history(id queryID) *history {
	h := s.truth.queries[id]
	if h == nil {
		h = &history{used: s.now}
		s.truth.queries[id] = h
	}
	return h
}

func (s *sim) noteListening() {
	if !s.upstream.link.carries() || !s.agent.running {
		return
	}
	s.truth.reachable = s.now
	for _, c := range s.upstream.calls {
		if c.listens != nil && c.blocked && !c.lost {
			s.history(*c.listens).heard = s.now
		}
	}
}

func (s *sim) noteFetched(id queryID, a answer) {
	h := s.history(id)
	if h.heard, h.purged = max(h.heard, a.made), false; !s.disk.frozen || s.find(id).cached == nil || !s.asker(id).Started {
		h.unfrozen = max(h.unfrozen, a.version)
	}
}

func (s *sim) noteDenied(id queryID) {
	// What a task lost with its files is evicted, and not kept for it.
	if a := s.asker(id); a.Died || !a.Started {
		s.noteGone(id)
	}
}

func (s *sim) noteTaken(v *view, a answer) {
	if a.override || v.task.node.isStock {
		return
	}
	m := &memory{answer: a}
	if old := v.task.had[v.key]; old != nil {
		m.restoreBy = min(old.restoreBy, s.now+time.Minute)
	}
	v.task.had[v.key] = m
}

// noteStop marks what promise 3 covers. The disk does not say which answers were in use, so
// one that its template has dropped passes for restored too, but only for restoreTime.
func (s *sim) noteStop(powerCut bool) {
	for _, t := range s.ours.tasks {
		for key, m := range t.had {
			switch {
			case powerCut:
				m.restoreBy = 0
			case slices.Contains(t.keys, key):
				m.restoreBy = math.MaxInt64
			default:
				m.restoreBy = s.now + restoreTime
			}
		}
	}
}

func (s *sim) noteGone(id queryID) {
	s.history(id).purged = true
	for _, t := range s.ours.tasks {
		if m := t.had[id.key]; m != nil && s.idOf(t, id.key) == id {
			m.mayBeGone = true
		}
	}
}

// trueAge is the least that a query's age can be: the time since the last moment at
// which the node would have heard of a change.
func (s *sim) trueAge(id queryID) time.Duration {
	heard := s.history(id).heard
	switch {
	case s.with(Once):
		heard = s.truth.reachable
	case s.Kind != Watch:
		heard = min(heard+lease, s.truth.reachable)
	}
	return s.now - heard
}

// calmFor is how long nothing has stood in the way of a key.
func (s *sim) calmFor(key string) time.Duration {
	if s.faulty(key) || s.disk.frozen || !s.agent.running {
		return 0
	}
	return s.now - max(s.truth.disturbed, s.truth.stuckUntil)
}
