package sim

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
)

// earlyLease is what an Early template is told to sleep.
const earlyLease = 2 * time.Second

// queryID names a query. A shared one has no owner.
type queryID struct{ owner, key string }

func (id queryID) String() string { return cmp.Or(id.owner, "shared") + "/" + id.key }

// record is a query in the model of the gate.
type record struct {
	query.State
	id      queryID
	waiters map[query.ID]*view
	calls   map[query.ID]*call
	timer   *timer
	// cached is the entry in memory, whose index can be newer than the disk's.
	cached, live *entry
	mark         clock.Instant
	announced    int
	gone         bool
}

func (s *sim) idOf(t *task, key string) queryID {
	if s.with(Shared) {
		return queryID{key: key}
	}
	return queryID{t.name, key}
}

func (s *sim) find(id queryID) *record {
	if i := slices.IndexFunc(s.agent.records, func(r *record) bool { return r.id == id }); i >= 0 {
		return s.agent.records[i]
	}
	return nil
}

func (s *sim) recordOf(id queryID) *record {
	r := s.find(id)
	if r == nil {
		r = &record{id: id, waiters: map[query.ID]*view{}, calls: map[query.ID]*call{}}
		s.agent.records = append(s.agent.records, r)
	}
	return r
}

func sortedIDs[V any](m map[queryID]V) []queryID {
	return slices.SortedFunc(maps.Keys(m), func(a, b queryID) int { return cmp.Compare(a.String(), b.String()) })
}

func (s *sim) loadRecords() {
	for _, id := range sortedIDs(s.disk.entries) {
		r, e := s.recordOf(id), s.disk.entries[id]
		e.StaleSince = s.disk.marks[id]
		r.State, r.cached, r.mark = query.Load(e.Entry, s.disk.healthy, s.clock()), &e, e.StaleSince
	}
	for _, id := range sortedIDs(s.disk.overrides) {
		s.step(s.recordOf(id), query.Overridden{Override: s.disk.overrides[id].Override})
	}
	s.wakeAll()
}

func (s *sim) shape(key string) query.Shape {
	switch {
	case s.Kind == Watch:
		return query.Shape{HasLeader: true, Wait: watchWait}
	case key == preflight:
		return query.Shape{Polls: true, Wait: watchWait, Prelude: true}
	case s.Kind == Early:
		return query.Shape{Polls: true, Wait: watchWait, Early: true, Lease: earlyLease}
	}
	return query.Shape{Polls: true, Wait: watchWait, Effect: s.Kind == Credential, Lease: tokens.LocalLease}
}

// mayAsk reports whether the node must reckon with a task asking a query.
func (s *sim) mayAsk(t *task, id queryID) bool {
	return t.name == id.owner || id.owner == "" && (s.with(Dynamic) || slices.Contains(t.keys, id.key))
}

func (s *sim) asker(id queryID) (a query.Asker) {
	for _, t := range s.ours.tasks {
		if !s.mayAsk(t, id) {
			continue
		}
		if !a.StaleOK {
			a.StaleOK, a.Limit, a.Exit, a.Stage = true, s.Limit, s.with(Exit), query.Running
		}
		a.Started, a.Died, a.Unconfirmed = a.Started || t.started, a.Died || t.died, a.Unconfirmed || t.unconfirmed
		a.Idle = a.Idle || t.died || !t.started && id.owner != ""
		if t.unconfirmed || !t.started && id.owner == "" {
			a.Stage = query.Unknown
		} else if !t.started {
			a.Stage = query.FirstRender
		}
	}
	if s.with(Once) || id.key == preflight {
		a.Use = query.Once
	} else if !s.with(Dynamic) {
		a.Use = query.Static
	}
	return a
}

func (s *sim) world(r *record) query.World {
	a := &s.agent
	w := query.World{
		Now: s.clock(), Gaps: s.disk.gaps, Asker: s.asker(r.id), Retry: retry, Frozen: s.disk.frozen,
		Upstream: query.Health{Down: a.down, Up: a.up, Healthy: s.healthy(), Epoch: a.epoch, Grace: 300 * time.Millisecond, Patience: 3 * time.Second},
	}
	if len(r.Tries) > 0 && r.Tries[0].Under.Epoch < a.epoch {
		w.Upstream.Doubted = r.calls[r.Tries[0].ID].lost
	}
	if k := s.keptFor(r.id.owner); k != nil {
		w.Token = k.Use(s.tokenWorld(k))
	}
	return w
}

func (s *sim) askGate(v *view) {
	id := s.idOf(v.task, v.asks())
	if k := s.keptFor(id.owner); k != nil && k.HandingOver != 0 && k.Value == v.task.token {
		s.stepToken(k, tokens.Seen{})
	}
	if s.find(id) == nil && v.index == 0 {
		s.planRollCall(id.owner)
	}
	r := s.recordOf(id)
	s.agent.lastID++
	asked := query.Asked{ID: s.agent.lastID, Shape: s.shape(id.key), Index: v.index}
	if prelude := s.find(queryID{id.owner, preflight}); prelude != nil && prelude != r && prelude.announced > 0 {
		prelude.announced--
		asked.First = true
	}
	r.waiters[asked.ID], v.called = v, false
	s.step(r, asked)
}

func (s *sim) planRollCall(owner string) {
	_, planned := s.agent.rollCalls[owner]
	if s.agent.rollCalls[owner] = s.clock(); planned {
		return
	}
	s.inAgent(time.Second, func() {
		call := query.RollCall{Before: s.agent.rollCalls[owner]}
		delete(s.agent.rollCalls, owner)
		for _, r := range slices.Clone(s.agent.records) {
			if r.id.owner == owner && len(r.Waiters) > 0 {
				for _, v := range r.waiters {
					v.called = true
				}
				s.step(r, call)
			}
		}
	})
}

func (s *sim) rebuilt(t *task) {
	for _, r := range slices.Clone(s.agent.records) {
		if s.mayAsk(t, r.id) {
			s.step(r, query.Rebuilt{})
		}
	}
}

// forgetTask drops what was kept for a task that has failed.
func (s *sim) forgetTask(t *task) {
	s.agent.kept = slices.DeleteFunc(slices.Clone(s.agent.kept), func(k *keptToken) bool { return k.task == t })
	s.revokeTokens(t.name)
	s.inAgent(0, func() {
		for _, r := range slices.Clone(s.agent.records) {
			if !s.asker(r.id).StaleOK {
				s.setOverrideOf(r, nil)
				s.step(r, query.Purged{})
			}
		}
	})
	s.truth.disturbed = s.now
	s.wakeAll()
}

// step tells a query of an event, and does what follows.
func (s *sim) step(r *record, e query.Event) {
	if r.gone {
		return
	}
	w := s.world(r)
	w.Jitter = s.chance.Float64()
	var actions []query.Action
	r.State, actions = query.Step(r.State, w, e)
	r.timer.stop()
	for _, action := range actions {
		switch a := action.(type) {
		case query.Fetch:
			s.fetch(r, a)
		case query.Cancel:
			s.hangUp(r.calls[a.Try])
			delete(r.calls, a.Try)
		case query.Store:
			s.store(r, *r.live)
		case query.Withdraw:
			private := *r.cached
			private.Private, private.Denial = true, a.Denial
			s.store(r, private)
		case query.Evict:
			r.cached, r.mark = nil, 0
			delete(s.disk.entries, r.id)
			delete(s.disk.marks, r.id)
		case query.SaveAge:
			if r.mark = a.Since; a.Urgent {
				s.checkpoint()
			}
		case query.EndOverride:
			s.checkOverrideEnd(r)
			delete(s.disk.overrides, r.id)
		case query.Reply:
			s.reply(r, a)
		case query.WakeAt:
			r.timer = s.inAgent(a.At.Sub(w.Now), func() { s.step(r, query.Tick{}) })
		case query.Forget:
			r.gone = true
			s.agent.records = slices.DeleteFunc(s.agent.records, func(other *record) bool { return other == r })
		}
	}
	r.live = nil
}

// store writes an entry, unless the disk has its content already.
func (s *sim) store(r *record, e entry) {
	if old, ok := s.disk.entries[r.id]; !ok || old.Content != e.Content || old.Private != e.Private || old.Denial != e.Denial {
		s.disk.entries[r.id] = e
		s.checkpoint()
	}
	r.cached = &e
}

func (s *sim) fetch(r *record, f query.Fetch) {
	s.ours.fetches++
	s.checkFetch(r, f)
	request := read{key: r.id.key, mode: f.Try.Mode, index: f.Try.Index}
	k := s.keptFor(r.id.owner)
	if k != nil {
		request.token = s.upstream.token(s.tokenInUse(k))
	}
	c := s.sendRead(request, func(got response) {
		if !got.badToken {
			s.replied(r, f.Try.ID, got)
			return
		}
		s.checkToken(k, request.token.value, func(fine bool) {
			if !fine {
				got.verdict = query.Failed
			}
			s.replied(r, f.Try.ID, got)
		})
	})
	if c.irreplaceable = s.Kind == Credential || s.asker(r.id).Stage == query.FirstRender; f.Try.Mode == query.Block {
		c.listens = &r.id
	}
	r.calls[f.Try.ID], s.agent.calls = c, append(s.agent.calls, c)
}

func (s *sim) replied(r *record, try query.ID, got response) {
	if r.calls[try] == nil {
		return
	}
	if r.id.key == preflight && got.verdict == query.Denied {
		got.verdict = query.Failed // the relay leaves a denial to the read that follows
	}
	e := query.Replied{Try: try, Verdict: got.verdict, Trusted: s.trusted()}
	switch got.verdict {
	case query.Answered:
		s.noteFetched(r.id, got.answer)
		r.live = s.entryOf(r.id, got.answer)
		e.Answer = query.Summarize(r.live.Entry)
	case query.Denied:
		e.Cause = "forbidden"
		s.noteDenied(r.id)
	default:
		e.Cause = "failed"
	}
	s.step(r, e)
	delete(r.calls, try)
}

func (s *sim) entryOf(id queryID, a answer) *entry {
	e := &entry{value: a}
	if e.Answer = (servicecache.Answer{Content: a.content(), Index: a.index, Empty: a.empty}); id.key == preflight {
		return e
	}
	e.Label.Func, e.Private, e.Perishable = "read", s.with(Uncached), s.with(Perishable)
	if s.Kind != Watch {
		e.Poll = lease
	}
	if s.Kind == Credential {
		e.Expires = s.clock().Add(lease)
	}
	if a.deleted != 0 {
		e.Deleted = s.clock().Add(a.deleted - s.now)
	}
	return e
}

// reply gives a template what Step has chosen, with the lease that a relay would put on it.
func (s *sim) reply(r *record, reply query.Reply) {
	v := r.waiters[reply.To]
	delete(r.waiters, reply.To)
	var a answer
	sleep := lease
	switch reply.With {
	case query.Error, query.Direct: // a query is unprotected here only once its task is gone
		s.checkError(r, v)
		s.inAgent(0, func() { s.gotError(v) })
		return
	case query.Live:
		a = r.live.value
	case query.Stored:
		if a, sleep = r.cached.value, tokens.LocalLease; s.Kind == Credential {
			sleep = max(sleep, a.made+lease-s.now)
		}
	case query.FromOperator:
		a, sleep = s.disk.overrides[r.id].value, tokens.LocalLease
	}
	if s.Kind == Early {
		sleep = earlyLease
	}
	if r.id.key == preflight {
		r.announced++
	}
	s.checkAnswer(r, v, a, reply.With)
	s.inAgent(0, func() { s.gotAnswer(v, a, sleep) })
}
