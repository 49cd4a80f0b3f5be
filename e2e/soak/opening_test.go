//go:build full

package soak

import (
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/test/tally"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// open plays the same few steps before every schedule, so that each check has
// something to judge however short the run is.
func (s *soak) open() {
	untilMended := step{kind: structs.KindVault, lasts: time.Hour}

	s.churn()
	s.crash(func(j *job) bool { return j.fragile })
	s.strike(lostPolicy, untilMended)
	s.watchFor(tally.Churn, tally.Failures, tally.Denials)
	s.mend(structs.KindVault)
	s.revokeTokens(step{})
	s.watchFor(tally.NewTokens)
	s.converge()

	s.freeze(untilMended)
	s.change(structs.KindNomad)
	s.watchFor(tally.Freezes)
	s.watch(settling)
	s.converge()

	cut.onAll().play(s, untilMended)
	s.crash(func(j *job) bool { return j.churns })
	s.watchFor(tally.Ages, tally.StartsInOutage)
	s.override(step{lasts: prompt})
	s.watchFor(tally.Overrides)
	s.stopOnNode(step{pick: 1})
	s.watchFor(tally.Stops)
	for _, kind := range allKinds {
		s.mend(kind)
	}
}

// watchFor watches until the checks have judged something. If one does not, the tally fails.
func (s *soak) watchFor(checks ...tally.Check) {
	idle := func(check tally.Check) bool { return s.tally.Judged[check] == 0 }
	for began := time.Now(); slices.ContainsFunc(checks, idle) && time.Since(began) < patience; {
		s.watch(500 * time.Millisecond)
	}
}
