//go:build full

package soak

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/internal/test/tally"
)

const (
	// mostLag is how long the twin may lack what the control has, once the links
	// are no worse than when the control got it.
	mostLag = 45 * time.Second
	// inFlight is how long after a fault begins the control may still act on what
	// it got before.
	inFlight = 10 * time.Second
)

func (s *soak) lose(t *task, what tally.Loss) {
	s.logf("  %s %s", t, what)
	t.node.counts.Lose(what, 1)
	if t.node != s.control {
		s.explain(t)
	}
}

// fail records a broken guarantee.
func (s *soak) fail(format string, args ...any) {
	s.t.Helper()
	s.logf("BROKEN: "+format, args...)
	s.tally.Broken++
	s.t.Fail()
}

// judged counts a check that had something to judge. The control is held to nothing.
func (s *soak) judged(check tally.Check, t *task) {
	if t.node != s.control {
		s.tally.Judged[check]++
	}
}

// broken fails the run. On the control it is only counted, by the words before any colon.
func (s *soak) broken(t *task, format string, args ...any) {
	s.t.Helper()
	if t.spoilt {
		return
	}
	t.spoilt = true
	complaint := fmt.Sprintf(format, args...)
	if t.node == s.control {
		what, _, _ := strings.Cut(complaint, ":")
		s.lose(t, tally.Loss(what))
		return
	}
	s.fail("%s on %s %s", t, t.node, complaint)
	s.explain(t)
}

// explain logs what the servers and Holdover say of the task.
func (s *soak) explain(t *task) {
	s.t.Helper()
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
	s.lose(t, tally.StuckOptedOut)
	t.spoilt = true
	return true
}

// A lag is one side's lacking what the other has, of one job.
type lag struct {
	lacks   string
	despite []*fault // the other side got it through these
	// Of the time that it has been behind, lasted had no other fault.
	behind, lasted time.Duration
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
	if ours != nil && ours.wanted() && theirs != nil && theirs.Alive() {
		s.judged(tally.Comparisons, ours)
	}
	// One that has ended is judged as a loss.
	if lacks == "" || ours != nil && !ours.wanted() {
		if lag := j.lag[side]; lag != nil && lag.behind > settling {
			s.logf("  %s lacked %s for %s", j.idOn(side), lag.lacks, lag.behind.Round(time.Second))
		}
		delete(j.lag, side)
		return
	}
	// The operator has asked a frozen twin to lack new values, but not a process.
	if side == s.twin && s.frozen() && ours != nil && ours.Alive() && !j.optOut {
		elapsed = 0
	}
	side.counts.Behind += elapsed
	faults := slices.Collect(maps.Values(s.faults))
	if j.lag[side] == nil {
		j.lag[side] = &lag{lacks: lacks, despite: slices.DeleteFunc(slices.Clone(faults), func(f *fault) bool { return got.Sub(f.since) < inFlight })}
	}
	lag := j.lag[side]
	lag.behind += elapsed
	if !slices.ContainsFunc(faults, func(f *fault) bool { return !slices.Contains(lag.despite, f) }) {
		lag.lasted += elapsed
	}
	if lag.lasted > mostLag && !s.stuck(ours) && side == s.twin {
		delete(j.lag, side)
		if ours == nil {
			s.fail("%s runs on the control, and is not placed on the twin", j.name)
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
