package scenario

import (
	"context"
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/nomad-holdover/holdover/internal/test/programs"
)

var raceAgent = flag.Bool("race-agent", false, "run Holdover's agents under the race detector, and fail on a race")

// Main installs the programs up front, so that a download does not count
// against some test's deadline, and a failure is reported once.
func Main(m *testing.M) {
	for _, name := range []string{programs.Nomad, programs.Vault, programs.Consul} {
		if _, err := programs.Find(context.Background(), name); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	m.Run()
}
