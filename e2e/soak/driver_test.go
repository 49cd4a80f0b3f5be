//go:build full

package soak

import (
	"time"

	"github.com/shoenig/test/must"
)

const (
	// fingerprintPeriod is how often Nomad looks for a driver.
	fingerprintPeriod = 30 * time.Second
	// registerPeriod bounds how long it then takes to say so.
	registerPeriod = 30 * time.Second
)

func (s *soak) rebootWithLateDriver(step step) {
	pair := []*node{s.twin, s.control}
	s.powerOff(pair...)
	if !s.driverAway {
		s.logf("  the driver is away")
		must.NoError(s.t, s.driver.Stop())
		s.driverAway = true
		s.after(step.lasts/2, func() {
			s.logf("the driver is back")
			must.NoError(s.t, s.driver.Start())
			s.driverAway, s.driverBack = false, time.Now()
		})
	}
	s.launch(pair...)
}

// driverMissed reports whether Nomad may have been without the driver since then.
func (s *soak) driverMissed(since time.Time) bool {
	return s.driverAway || s.driverBack.Add(fingerprintPeriod).After(since)
}
