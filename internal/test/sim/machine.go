package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
)

// recovery is how long an upstream that is back is not yet believed.
const recovery = 10 * time.Second

// agent is what ends with Holdover's process.
type agent struct {
	run     int // rises with each stop
	running bool
	began   time.Duration
	calls   []*call

	down, up bool
	healthy  clock.Instant
	epoch    int64
	verdict  *timer

	records   []*record
	lastID    query.ID
	rollCalls map[string]clock.Instant
	kept      []*keptToken
}

// disk is what outlasts the process. Private entries do not outlast the power.
type disk struct {
	entries   map[queryID]entry
	marks     map[queryID]clock.Instant
	overrides map[queryID]override
	tokens    map[string]tokens.Token
	healthy   clock.Instant
	frozen    bool
	gaps      clock.Gaps
	missed    time.Duration
}

type entry struct {
	servicecache.Entry
	value answer
}

func newDisk() disk {
	return disk{
		entries: map[queryID]entry{}, marks: map[queryID]clock.Instant{}, overrides: map[queryID]override{},
		tokens: map[string]tokens.Token{}, healthy: 1 << 60,
	}
}

// clock is the agent's timeline, which lacks the time that the machine was off.
func (s *sim) clock() clock.Instant { return clock.Instant(1 << 60).Add(s.now - s.disk.missed) }

// inAgent plans an event that does not happen if the agent stops first.
func (s *sim) inAgent(d time.Duration, do func()) *timer {
	run := s.agent.run
	return s.after(d, func() {
		if s.agent.run == run {
			do()
		}
	})
}

func (s *sim) startAgent() {
	s.agent = agent{run: s.agent.run, running: true, began: s.now, healthy: s.disk.healthy, rollCalls: map[string]clock.Instant{}}
	s.truth.disturbed = s.now
	s.loadRecords()
	s.loadTokens()
	s.probe()
	s.checkpointOften()
	for _, t := range slices.Concat(s.ours.tasks, s.stock.tasks) {
		s.runTask(t)
	}
}

func (s *sim) stopAgent(cleanly bool) {
	if cleanly {
		s.checkpoint()
	}
	for _, c := range s.agent.calls {
		s.hangUp(c)
	}
	for _, t := range slices.Concat(s.ours.tasks, s.stock.tasks) {
		t.stopTemplate()
	}
	s.agent = agent{run: s.agent.run + 1}
}

func (s *sim) reboot(off time.Duration) {
	s.stopAgent(false)
	s.noteStop(true)
	maps.DeleteFunc(s.disk.entries, func(id queryID, e entry) bool {
		if e.Private {
			s.noteGone(id)
		}
		return e.Private
	})
	for _, t := range s.ours.tasks {
		t.died, t.unconfirmed, t.token = t.started, t.started && !s.with(StaleReboot), ""
	}
	s.wait(off + time.Second)
	s.disk.missed += off
	s.disk.gaps = append(s.disk.gaps, clock.Gap{Before: s.clock(), Length: off})
	s.startAgent()
}

// checkpoint writes what was left for later.
func (s *sim) checkpoint() {
	s.disk.healthy = s.healthy()
	for _, r := range s.agent.records {
		s.disk.marks[r.id] = r.mark
	}
	for _, k := range s.agent.kept {
		s.disk.tokens[k.task.name] = k.Token
	}
}

func (s *sim) checkpointOften() {
	s.inAgent(clock.CheckpointEvery, func() {
		s.checkpoint()
		s.agent.calls = slices.DeleteFunc(s.agent.calls, func(c *call) bool { return c.over })
		s.checkpointOften()
	})
}

// healthy is when the agent last heard from the upstream.
func (s *sim) healthy() clock.Instant {
	if s.upstream.link.carries() && !s.agent.down && s.agent.epoch > 0 {
		return s.clock()
	}
	return s.agent.healthy
}

// probe has the agent find out, in the time that it would take, what the link is like.
func (s *sim) probe() {
	a, l := &s.agent, s.upstream.link
	a.verdict.stop()
	switch {
	case l == silent:
		a.verdict = s.inAgent(longSilence, s.foundDown)
	case l == refused:
		a.verdict = s.inAgent(time.Second, s.foundDown)
	case a.down:
		a.verdict = s.inAgent(2*time.Second, s.foundBack)
	case a.epoch == 0:
		a.verdict = s.inAgent(fastDelay, s.foundUp)
	case !a.up:
		a.verdict = s.inAgent(recovery, s.foundUp)
	}
}

func (s *sim) foundDown() {
	s.agent.down, s.agent.up = true, false
	s.abortRenewals()
	s.wakeAll()
	s.checkpoint()
}

func (s *sim) foundBack() {
	s.agent.down = false
	s.agent.epoch++
	s.probe()
	s.confirmTasks()
}

func (s *sim) foundUp() {
	s.agent.up, s.agent.epoch = true, max(s.agent.epoch, 1)
	s.confirmTasks()
}

// confirmTasks takes the Nomad servers to be behind the same link as the upstream.
func (s *sim) confirmTasks() {
	for _, t := range s.ours.tasks {
		t.unconfirmed = false
	}
	s.wakeAll()
}

// trusted is whether a probe made now would find the upstream up.
func (s *sim) trusted() bool { return s.agent.up && s.upstream.link.carries() }

// wakeAll tells every token and query that the world has changed.
func (s *sim) wakeAll() {
	s.inAgent(0, func() {
		for _, k := range s.agent.kept {
			s.stepToken(k, tokens.Tick{})
		}
		for _, r := range slices.Clone(s.agent.records) {
			s.step(r, query.Tick{})
		}
	})
}
