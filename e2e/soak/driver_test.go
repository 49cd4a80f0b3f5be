//go:build full

package soak

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
)

// The driver that can be late, as Docker is after a power cut, is Nomad's own for
// QEMU. Its emulator is a script that runs the usual task, and it needs no root.
const driverHCL = `
plugin "qemu" {
  config {
    emulators_allowlist = ["soak"]
  }
}

client {
  options {
    "driver.allowlist" = "raw_exec,qemu"
  }
}
`

// fingerprintPeriod is how often that driver looks for its emulator.
const fingerprintPeriod = 30 * time.Second

func (s *soak) emulator() string { return filepath.Join(s.Dir, "qemu-system-soak") }

func (s *soak) installDriver() {
	script := fmt.Sprintf("#!/bin/sh\n[ \"$1\" = --version ] && exec echo version 9.0.0\nexec /bin/sh '%s'\n", s.TaskScript())
	must.NoError(s.t, os.WriteFile(s.emulator(), []byte(script), 0o755))
}

func useEmulator(task *api.Task) {
	task.Driver, task.Config = "qemu", map[string]any{"emulator": "soak", "image_path": "local/none"}
	task.Resources.MemoryMB = new(128)
}

func (s *soak) rebootWithLateDriver(step step) {
	pair, away := []*node{s.twin, s.control}, filepath.Join(s.Dir, "emulator")
	s.powerOff(pair...)
	if !s.driverAway {
		s.logf("  the driver is away")
		must.NoError(s.t, os.Rename(s.emulator(), away))
		s.driverAway = true
		s.after(step.lasts/2, func() {
			s.logf("the driver is back")
			must.NoError(s.t, os.Rename(away, s.emulator()))
			s.driverAway, s.driverBack = false, time.Now()
		})
	}
	s.launch(pair...)
}

// driverMissed reports whether Nomad may have been without the driver since then.
func (s *soak) driverMissed(since time.Time) bool {
	return s.driverAway || s.driverBack.Add(fingerprintPeriod).After(since)
}
