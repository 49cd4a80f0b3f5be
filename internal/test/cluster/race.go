package cluster

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
)

// A raceBuild stands in for the plain build as a client's agent. Commands stay
// plain, since tests run many and the detector makes each slow to start. The
// zero value changes nothing.
type raceBuild struct{ plain, race string }

func newRaceBuild(ctx context.Context) (b raceBuild, err error) {
	if b.plain, err = BuildHoldover(ctx); err == nil {
		b.race, err = buildHoldover(ctx, "race", "TESTCLUSTER_HOLDOVER_RACE", "-race")
	}
	return b, err
}

// agent leaves alone a binary of the test's own, such as a packaged one.
func (b raceBuild) agent(holdover string) string {
	if holdover == b.plain {
		return b.race
	}
	return holdover
}

// env is for stock clients too, so that tasks inherit the same from both.
func (b raceBuild) env() []string {
	if b.race == "" {
		return nil
	}
	return []string{
		"GORACE=atexit_sleep_ms=0", // or stopping takes a second longer
		// The agent's default of one thread would hide races that GOMAXPROCS can bring out.
		fmt.Sprintf("GOMAXPROCS=%d", max(runtime.GOMAXPROCS(0), 2)),
	}
}

var raceReport = regexp.MustCompile(`(?s)WARNING: DATA RACE\n.*?(\n={18}|$)`)

// racesOf goes by the logs and not by exit codes, since most agents are killed.
func racesOf(agents []*Agent) (err error) {
	for _, agent := range agents {
		if report := raceReport.FindString(agent.Log()); report != "" {
			err = errors.Join(err, fmt.Errorf("%s has a data race:\n%s", agent.Name, report))
		}
	}
	return err
}
