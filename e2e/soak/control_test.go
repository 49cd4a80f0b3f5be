//go:build full

package soak

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
)

// A loss is a harm of Nomad's own, which the control suffers too. Any other harm
// to a node under Holdover breaks a guarantee.
type loss string

const (
	lostWhilePending    loss = "was replaced while pending between two starts"
	lostUnstarted       loss = "was replaced before its first start"
	failedFirstStart    loss = "failed before its first start"
	failedWithoutDriver loss = "failed for want of its driver"
	failedUncached      loss = "had no right to the cache, and failed for want of an identity or a token"
	failedByStop        loss = "was failed by an agent that stopped during a call to Vault"
	stuckOptedOut       loss = "had opted out, and its template was stuck on a replaced token"
	startRepeated       loss = "was started twice by a stopped agent"
	leftOnOldToken      loss = "was left with its old token"
	fileEmptied         loss = "had its file emptied by a stopped agent"
	restartMissed       loss = "missed a restart"
)

// bound is how often a node under Holdover may suffer a loss that the control has
// suffered that often. Which of the two a fault catches at a bad moment is luck, so
// this allows two standard deviations of the difference, and a few for rare losses.
func bound(control int) int { return control + int(2*math.Sqrt(2*float64(control))) + 3 }

const (
	// mostLag is how long the twin may lack what the control has, once the links
	// are no worse than when the control got it.
	mostLag = 45 * time.Second
	// inFlight is how long after a fault begins the control may still act on what
	// it got before.
	inFlight = 10 * time.Second
)

func (s *soak) lose(t *task, what loss) {
	s.logf("  %s %s", t, what)
	t.node.losses[what]++
}

// broken fails the run, with what the servers and Holdover say of the task. On the
// control it is only counted, by the words before any colon.
func (s *soak) broken(t *task, format string, args ...any) {
	s.t.Helper()
	if t.spoilt {
		return
	}
	t.spoilt = true
	complaint := fmt.Sprintf(format, args...)
	if t.node == s.control {
		what, _, _ := strings.Cut(complaint, ":")
		s.lose(t, loss(what))
		return
	}
	s.logf("BROKEN: %s on %s %s", t, t.node, complaint)
	s.t.Fail()
	ctx, cancel := context.WithTimeout(s.ctx, 2*time.Second)
	defer cancel()
	if state, err := t.State(ctx); err == nil {
		for _, event := range state.Events {
			s.t.Logf("    %s %s: %s", time.Unix(0, event.Time).UTC().Format("15:04:05.0"), event.Type, event.DisplayMessage)
		}
	}
	if out, err := t.node.Holdover(ctx, "alloc", "status", t.AllocID); err == nil {
		s.t.Log(out)
	}
}

// stuck counts a task that is late because Nomad gives a new token to its template
// only once that has rendered, which it cannot on the old one. Holdover mends that
// for protected tasks.
func (s *soak) stuck(t *task) bool {
	if t == nil || !t.job.optOut || !t.wanted() || t.tokenFile() == t.token() {
		return false
	}
	s.lose(t, stuckOptedOut)
	t.spoilt = true
	return true
}

// A lag is one side's lacking what the other has, of one job.
type lag struct {
	despite []*fault // the other side got it through these
	lasted  time.Duration
}

// compare holds the twin to whatever the control keeps or delivers.
func (s *soak) compare(elapsed time.Duration) {
	for _, j := range s.jobs {
		if len(j.nodes) == 2 {
			s.compareSides(j, s.twin, s.control, elapsed)
			s.compareSides(j, s.control, s.twin, elapsed)
		}
	}
}

func (s *soak) compareSides(j *job, side, other *node, elapsed time.Duration) {
	ours, theirs := s.latest(j, side), s.latest(j, other)
	lacks, got := lacking(ours, theirs)
	// One that has ended is judged as a loss.
	if lacks == "" || ours != nil && !ours.wanted() {
		delete(j.lag, side)
		return
	}
	side.behind += elapsed
	faults := slices.Collect(maps.Values(s.faults))
	if j.lag[side] == nil {
		j.lag[side] = &lag{despite: slices.DeleteFunc(slices.Clone(faults), func(f *fault) bool { return got.Sub(f.since) < inFlight })}
	}
	lag := j.lag[side]
	if !slices.ContainsFunc(faults, func(f *fault) bool { return !slices.Contains(lag.despite, f) }) {
		lag.lasted += elapsed
	}
	if lag.lasted > mostLag && !s.stuck(ours) && side == s.twin {
		delete(j.lag, side)
		if ours == nil {
			s.t.Errorf("BROKEN: %s runs on the control, and is not placed on the twin", j.name)
		} else {
			s.broken(ours, "has lacked %s for %s, which the control has", lacks, mostLag)
		}
	}
}

// lacking names what theirs has and ours has not, and when it got that. Either may be nil.
func lacking(ours, theirs *task) (what string, got time.Time) {
	switch {
	case theirs == nil || !theirs.Alive():
		return "", got
	case ours == nil || len(ours.starts) == 0:
		return "a first start", theirs.firstStart
	case !ours.Alive():
		return "a process", theirs.startedAt
	}
	for _, kind := range ours.job.reads {
		if ours.rendered[kind] < theirs.rendered[kind] {
			return "a value from " + string(kind), time.Now()
		}
	}
	return "", got
}

// latest returns the newest task of the job's release on the node, if there is one.
func (s *soak) latest(j *job, n *node) (newest *task) {
	for _, t := range s.tasks {
		if t.job == j && t.node == n && t.release == j.release[n] && (newest == nil || t.placed.After(newest.placed)) {
			newest = t
		}
	}
	return newest
}

func (s *soak) judgeLosses() {
	for _, n := range s.nodes {
		s.logf("%s: %d allocations, behind for %s", n, n.placed, n.behind.Round(time.Second))
		for _, what := range slices.Sorted(maps.Keys(n.losses)) {
			s.t.Logf("    %3d %s", n.losses[what], what)
			if most := bound(s.control.losses[what]); n.losses[what] > most {
				s.t.Errorf("BROKEN: the bound for that is %d", most)
			}
		}
	}
	if s.twin.behind > s.control.behind+2*mostLag {
		s.t.Errorf("BROKEN: the twin was behind for longer than the control")
	}
}
