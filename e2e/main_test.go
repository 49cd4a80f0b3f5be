// Package e2e runs outage scenarios against real nomad, vault and consul
// binaries, and judges them by PIDs and rendered files.
//
// Each test has a cluster of its own and calls t.Parallel. Slow scenarios are
// named TestFull… and live in files with the build tag "full". A failed test
// prints the end of each agent's log; `go test -artifacts` keeps all of it.
package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/nomad-holdover/holdover/internal/test/programs"
)

var raceAgent = flag.Bool("race-agent", false, "run Holdover's agents under the race detector, and fail on a race")

// TestMain installs the programs up front, so that a download does not count
// against some test's deadline, and a failure is reported once.
func TestMain(m *testing.M) {
	for _, name := range []string{programs.Nomad, programs.Vault, programs.Consul} {
		if _, err := programs.Find(context.Background(), name); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	m.Run()
}
