package command

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestHistoryNamesHarmAndDrawsATimeline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode()
		must.Eq(t, "No outages recorded\n", node.run("history").stdout)
		must.Eq(t, "[]\n", node.run("history", "-json").stdout)

		ago := func(minutes int) time.Time { return time.Now().Add(-time.Duration(minutes) * time.Minute) }
		node.outages = []structs.Outage{
			{Kind: structs.KindVault, Start: ago(60), End: ago(58), Seconds: 120, Drops: 2, Cause: "sealed", Tasks: []structs.OutageTask{
				{AllocID: webAlloc, JobID: "web", Task: "app", Worst: structs.StateStale, Outcome: structs.OutcomeSurvived},
				{AllocID: apiAlloc, JobID: "api", Task: "app", Worst: structs.StateExpired, Outcome: structs.OutcomeFailed},
			}},
			{Kind: structs.KindVault, Start: ago(30), End: ago(30), Seconds: 1, Drill: true},
			{Kind: structs.KindNomad, Start: ago(3), Seconds: 180},
		}
		out := node.run("history").stdout
		hasLine(t, out, "1999-12-31T23:00:00Z vault 2m 2 api, web 1 failed, 1 survived sealed")
		hasLine(t, out, "1999-12-31T23:57:00Z nomad 3m (ongoing)")
		hasLine(t, out, "1999-12-31T23:00:00Z vault ab220000 api app expired failed")
		hasLine(t, out, "vault ###"+strings.Repeat(".", 27)+"d"+strings.Repeat(".", 29))
		hasLine(t, out, "nomad "+strings.Repeat(".", 57)+"###")
		must.StrNotContains(t, out, "ab110000")
		must.StrContains(t, node.run("history", "-verbose").stdout, webAlloc)
	})
}

func TestTheTimelineSurvivesStepsOfTheClock(t *testing.T) {
	now := time.Now()
	for _, starts := range [][]time.Time{{now}, {now.Add(time.Hour)}, {now, time.Unix(0, 0)}, {{}}} {
		var outages []structs.Outage
		for _, start := range starts {
			outages = append(outages, structs.Outage{Kind: structs.KindVault, Start: start})
		}
		must.StrContains(t, timeline(outages, now)[1][1].(string), "#")
	}
}
