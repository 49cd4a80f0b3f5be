package cluster

import (
	"os"
	"testing"

	"github.com/shoenig/test/must"
)

func TestARaceInALogIsAnError(t *testing.T) {
	const report = "==================\nWARNING: DATA RACE\nWrite at 0x01 by goroutine 7:\n"
	logging := func(name, log string) *Agent {
		agent := &Agent{Name: name, Dir: t.TempDir()}
		must.NoError(t, os.WriteFile(agent.LogPath(), []byte(log), 0o600))
		return agent
	}
	clean := logging("clean", "WARNING: mTLS is not configured\n")
	must.NoError(t, racesOf([]*Agent{clean}))

	err := racesOf([]*Agent{clean, logging("whole", report+"==================\nlater\n"), logging("killed", report)})
	must.ErrorContains(t, err, "whole has a data race:\nWARNING: DATA RACE\nWrite at")
	must.ErrorContains(t, err, "killed has a data race")
	must.StrNotContains(t, err.Error(), "later")
}
