package cluster

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/hashicorp/nomad/api"
)

// LateDriver is a driver that can be late, as Docker is after a power cut. It is Nomad's
// own for QEMU, with a script for an emulator that runs the usual task. It needs no root.
type LateDriver struct{ dir string }

// Emulator is the name of that script, which is in the error of a task that lacks it.
const Emulator = "qemu-system-late"

const lateDriverHCL = `
plugin "qemu" {
  config {
    emulators_allowlist = ["late"]
  }
}

client {
  options {
    "driver.allowlist" = "raw_exec,qemu"
  }
}
`

// NewLateDriver installs the driver.
func (c *Cluster) NewLateDriver() (LateDriver, error) {
	script := fmt.Sprintf("#!/bin/sh\n[ \"$1\" = --version ] && exec echo version 9.0.0\nexec /bin/sh '%s'\n", c.TaskScript())
	return LateDriver{c.Dir}, os.WriteFile(filepath.Join(c.Dir, Emulator), []byte(script), 0o755)
}

// Enable gives a client the driver.
func (d LateDriver) Enable(options *ClientOptions) {
	options.HCL += lateDriverHCL
	options.Env = append(options.Env, "PATH="+d.dir+":"+os.Getenv("PATH"))
}

// Stop takes the driver away from every client.
func (d LateDriver) Stop() error {
	return os.Rename(filepath.Join(d.dir, Emulator), filepath.Join(d.dir, "emulator"))
}

// Start brings it back. Nomad looks for it every 30 s.
func (d LateDriver) Start() error {
	return os.Rename(filepath.Join(d.dir, "emulator"), filepath.Join(d.dir, Emulator))
}

// UseLateDriver edits a task to need it.
func UseLateDriver(task *api.Task) {
	task.Driver, task.Config = "qemu", map[string]any{"emulator": "late", "image_path": "local/none"}
	task.Resources.MemoryMB = new(128)
}
