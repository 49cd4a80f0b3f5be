package sim

import (
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/query"
)

// override is an operator's answer, as it is stored.
type override struct {
	*query.Override
	value answer
	set   time.Duration
}

func (s *sim) purge() {
	for _, r := range slices.Clone(s.agent.records) {
		s.noteGone(r.id)
		s.step(r, query.Purged{})
	}
}

func (s *sim) setOverride(t *task, key string, set bool) {
	if t == nil || t.view(key) == nil || !t.started || s.Kind == Credential || s.with(Perishable) {
		return
	}
	switch r := s.find(s.idOf(t, key)); {
	case r == nil:
	case !set:
		s.setOverrideOf(r, nil)
	case r.cached != nil:
		s.upstream.minted++
		a := answer{override: true, serial: s.upstream.minted, index: query.OwnIndex + uint64(s.upstream.minted)}
		s.setOverrideOf(r, &override{&query.Override{Content: a.content(), Base: r.cached.Content, Index: a.index}, a, s.now})
	}
}

func (s *sim) setOverrideOf(r *record, o *override) {
	if o == nil {
		delete(s.disk.overrides, r.id)
		s.step(r, query.Overridden{})
		return
	}
	s.disk.overrides[r.id] = *o
	s.step(r, query.Overridden{Override: o.Override})
}

func (s *sim) setFrozen(frozen bool) {
	s.truth.thawed = s.truth.thawed || s.disk.frozen && !frozen
	s.disk.frozen = frozen
	s.wakeAll()
}

func (s *sim) tellStatus() {
	for _, r := range s.agent.records {
		if status := r.Show(s.world(r)); r.id.key != preflight {
			s.tell("%s is %s, age %s", r.id, status.State, status.Age.Round(time.Second))
		}
	}
	for _, k := range s.agent.kept {
		s.tell("%s's token is %s", k.task.name, k.Show(s.tokenWorld(k)).State)
	}
	s.tell("cached %d, fetched %d times; stock %d", len(s.disk.entries), s.ours.fetches, s.stock.fetches)
}
