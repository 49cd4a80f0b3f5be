// Package sim runs the real query.Step and tokens.Step in a made-up world, on one
// goroutine and with no real time, so that a run can be repeated exactly.
//
// A [Script] says what happens to one upstream and one node. [Generate] makes one from
// a seed, [Run] plays it, and [Shrink] cuts one that fails down to the lines that
// matter. A second node, stock Nomad with unlimited retries, lives through the same
// script for comparison. After every event the [Invariants] are judged by what really
// happened, and never by what a Step believes.
//
// The gate, the keeper, the cache and the upstream's monitor are modelled, not run.
package sim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// Result is what came of a Script.
type Result struct {
	// Story tells what the tasks saw.
	Story []string
	// Broken is the first invariant that did not hold, if any, and Why says how.
	Broken Invariant
	Why    string
	// Judged counts the cases to which each invariant applied.
	Judged map[Invariant]int
}

// sim is one run. Its times are true ones, counted from the start of the script.
type sim struct {
	Setup
	Result
	now    time.Duration
	timers []*timer // the next is last
	chance *rand.Rand

	upstream    upstream
	agent       agent
	disk        disk
	ours, stock node
	truth       truth
}

type timer struct {
	at time.Duration
	do func() // nil once it is stopped
}

// Run plays a script. The error is for a line that it does not understand.
func Run(script Script) (Result, error) {
	s := &sim{Setup: script.Setup, chance: rand.New(rand.NewPCG(script.Seed, 0))}
	s.Judged = map[Invariant]int{}
	s.upstream, s.disk, s.truth = newUpstream(), newDisk(), newTruth()
	s.stock.isStock = true
	s.startAgent()
	for _, line := range script.Lines {
		if s.Broken != "" {
			break
		}
		if err := s.play(line); err != nil {
			return s.Result, fmt.Errorf("%q: %w", line, err)
		}
		s.checkState()
	}
	return s.Result, nil
}

// after plans an event. Those of one moment come in the order in which they were planned.
func (s *sim) after(d time.Duration, do func()) *timer {
	t := &timer{s.now + max(d, 0), do}
	i, _ := slices.BinarySearchFunc(s.timers, t.at, func(other *timer, at time.Duration) int { return cmp.Compare(at, other.at) })
	s.timers = slices.Insert(s.timers, i, t)
	return t
}

func (t *timer) stop() {
	if t != nil {
		t.do = nil
	}
}

// mostAtOnce is more events than one moment can have, unless something spins.
const mostAtOnce = 2000

// wait lets time pass.
func (s *sim) wait(d time.Duration) {
	end, atOnce := s.now+d, 0
	for len(s.timers) > 0 && s.timers[len(s.timers)-1].at <= end && s.Broken == "" {
		t := s.timers[len(s.timers)-1]
		if s.timers = s.timers[:len(s.timers)-1]; t.do == nil {
			continue
		}
		if atOnce++; t.at > s.now {
			atOnce = 0
		} else if atOnce > mostAtOnce {
			s.judge(FewFetches, false, "the node spins")
		}
		s.advance(t.at)
		t.do()
		s.checkState()
	}
	s.advance(end)
}

func (s *sim) advance(to time.Duration) {
	s.now = to
	s.noteListening()
}

// tell adds a line to the story.
func (s *sim) tell(format string, args ...any) {
	if s.Broken == "" {
		s.Story = append(s.Story, fmt.Sprintf("%8s  ", s.now.Round(time.Second))+fmt.Sprintf(format, args...))
	}
}
