//go:build full

// Package links holds Holdover to its targets on bad links, with tuned stock
// Nomad as the control. The scenarios are those of `make bench ONLY=links`.
// They run in a network namespace of their own, which needs root.
//
// `go test -v` prints both sides' figures, and -artifacts keeps their logs.
package links

import (
	"context"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/badlinks"
	"github.com/nomad-holdover/holdover/internal/test/wire"
)

// period is how long bytes are counted for. The benchmark's is longer.
const period = 3 * time.Minute

func TestMain(m *testing.M) {
	code, err := runIsolated(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func runIsolated(m *testing.M) (int, error) {
	switch inside, err := wire.Enter(); {
	case err != nil:
		return 0, err
	case !inside:
		return badlinks.Isolate(context.Background(), os.Args[1:])
	}
	// The rows wait for minutes, and take turns for the little that needs a core.
	flag.Parse()
	if err := flag.Set("test.parallel", "32"); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

func mustMeet(t *testing.T, row badlinks.Row) {
	t.Parallel()
	result, err := row.Run(t.Context(), t.ArtifactDir())
	must.NoError(t, err)
	t.Logf("%s\nHoldover: %s\nStock:    %s", row.Fault, result.Holdover, result.Stock)
	must.NoError(t, result.Missed, must.Sprint("the target: ", row.Target))
}

// The round trip of 8 s is only in the benchmark. Either side loses its connection
// there by luck, so one run proves nothing; see website/guarantees.md.
func TestFullSlowLink(t *testing.T) {
	t.Parallel()
	for _, roundTrip := range badlinks.RoundTrips[:3] {
		t.Run(roundTrip.String(), func(t *testing.T) { mustMeet(t, badlinks.Slow(roundTrip)) })
	}
}

// So short a period has the calls that a node makes once an hour, and a dozen heartbeats
// at random times. It shows that there is a saving, and the benchmark shows how large.
func TestFullBytesAtRest(t *testing.T) { mustMeet(t, badlinks.AtRest(period, 1)) }

func TestFullCongestedLink(t *testing.T)   { mustMeet(t, badlinks.Congested()) }
func TestFullStallingLink(t *testing.T)    { mustMeet(t, badlinks.Stalling(period)) }
func TestFullShortWindows(t *testing.T)    { mustMeet(t, badlinks.ShortWindows()) }
func TestFullSharedConsulKey(t *testing.T) { mustMeet(t, badlinks.SharedKey()) }
func TestFullManyWatches(t *testing.T)     { mustMeet(t, badlinks.ManyWatches()) }
func TestFullLostQuorum(t *testing.T)      { mustMeet(t, badlinks.LostQuorum()) }
func TestFullSilentServer(t *testing.T)    { mustMeet(t, badlinks.SilentServer()) }
func TestFullStopInSilence(t *testing.T)   { mustMeet(t, badlinks.StopInSilence()) }
