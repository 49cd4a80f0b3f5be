package command

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func nodeWithLosses() *fakeNode {
	node := newFakeNode()
	node.losses = []structs.Loss{
		{AllocID: webAlloc, JobID: "web", Task: "app", Cause: structs.CauseToken, Minor: true, InSeconds: 1800, Upstream: "vault", Message: "it restarts", Remedy: "Wait."},
		{AllocID: apiAlloc, JobID: "api", Task: "app", Cause: structs.CauseLease, InSeconds: 3600, Upstream: "vault", Message: "it ends\x1b[2J", Remedy: "Ask for more."},
		{AllocID: webAlloc, JobID: "web", Task: "app", Cause: structs.CauseCertificate, InSeconds: 5400, Upstream: "vault", Message: "it expires", Remedy: "Ask for more."},
	}
	return node
}

func TestForecastListsLossesWithRemediesAndATimeline(t *testing.T) {
	got := nodeWithLosses().run("forecast", "-outage=2h")
	must.Eq(t, 2, got.code)
	must.Eq(t, `2h without nomad and vault would cost this node:

In     Alloc ID  Job ID  Task  Cause          Upstream  Remedy  What Happens
30m    ab110000  web     app   token (minor)  vault     1       it restarts
1h     ab220000  api     app   lease          vault     2       it ends\x1b[2J
1h30m  ab110000  web     app   certificate    vault     2       it expires

Remedies
1. Wait.
2. Ask for more.

Timeline
Alloc ID  Job ID  Task  now                                                       2h
ab110000  web     app   ===============------------------------------###############
ab220000  api     app   ==============================##############################
Key: = unharmed, - after a minor loss, # after a loss
`, got.stdout)
}

func TestALossThatIsStillToComeDoesNotFillItsBar(t *testing.T) {
	must.StrContains(t, nodeWithLosses().run("forecast", "-outage=14d").stdout, "api     app   =###")
}

func TestForecastPassesItsFlagsOnAndExitsZeroForNoLoss(t *testing.T) {
	node := newFakeNode()
	got := node.run("forecast", "-outage=14d", "-upstream=vault:pki", "-power-cut", "-json")
	must.Zero(t, got.code)
	must.StrContains(t, got.stdout, `"Losses": []`)
	hasLine(t, node.run("forecast").stdout, "72h without nomad and vault would cost this node nothing")
	must.Eq(t, []api.ForecastRequest{
		{Length: 14 * 24 * time.Hour, Kind: structs.KindVault, Name: "pki", PowerCut: true}, {Length: 72 * time.Hour},
	}, node.forecasts)
}

func TestForecastRefusesBadInput(t *testing.T) {
	for arg, want := range map[string]string{
		"-outage=0s": "at least 1s", "-outage=-1h": "write a length", "-outage=soon": "write a length",
		"-upstream=dns": "unknown upstream", "-upstream=vault:": "unknown upstream", "vault": "unexpected argument",
	} {
		got := newFakeNode().run("forecast", arg)
		must.Eq(t, 1, got.code)
		must.StrContains(t, got.stderr, want)
	}
}

func TestAHarmlessDrillSaysWhatALongerOutageWouldCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := nodeWithLosses().run("drill", "vault", "-for=30s")
		must.Zero(t, got.code)
		hasLine(t, got.stdout, "In a Longer Outage")
		hasLine(t, got.stdout, "1h30m ab110000 web app certificate vault 2 it expires")
	})
}
