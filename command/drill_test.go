package command

import (
	"encoding/json"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestADrillThatHarmsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode()
		got := node.run("drill", "vault:default", "-for=30s")
		must.Zero(t, got.code)
		must.Eq(t, []time.Duration{30 * time.Second}, node.drills)
		must.Eq(t, drillTarget{structs.KindVault, "default"}, node.target)
		hasLine(t, got.stdout, "1s vault down; tasks: 2 stale")
		hasLine(t, got.stdout, "==> 30s Recovered")
		hasLine(t, got.stdout, "ab110000 web app stale 0 survived")
		hasLine(t, got.stdout, "No task was harmed in this drill")
	})
}

func TestADrillJudgesEachTask(t *testing.T) {
	// web changes the second task for good, from this many seconds into a drill of 60.
	web := func(from float64, change func(*structs.Task)) func(*structs.Status, time.Duration) {
		return func(s *structs.Status, since time.Duration) {
			if since.Seconds() >= from {
				change(&s.Tasks[1])
			}
		}
	}
	blockWhileCut := web(1, func(t *structs.Task) {
		if t.State == structs.StateStale {
			t.State = structs.StateBlocked
		}
	})
	for name, c := range map[string]struct {
		before  func(*structs.Task)
		script  func(*structs.Status, time.Duration)
		outcome structs.Outcome
		harmed  bool
	}{
		"restarts after the recovery": {script: web(65, func(t *structs.Task) { t.Restarts++ }), outcome: "restarted", harmed: true},
		"fails":                       {script: web(5, func(t *structs.Task) { t.Failed, t.RunState = true, "dead" }), outcome: "failed", harmed: true},
		"fails and is revived": {script: func(s *structs.Status, since time.Duration) {
			s.Tasks[1].Failed = since > 5*time.Second && since < 10*time.Second
		}, outcome: "failed", harmed: true},
		"vanishes":            {script: func(s *structs.Status, _ time.Duration) { s.Tasks = s.Tasks[:1] }, outcome: "stopped", harmed: true},
		"blocks":              {script: blockWhileCut, outcome: "survived", harmed: true},
		"was blocked already": {before: func(t *structs.Task) { t.State = structs.StateBlocked }, outcome: "survived"},
		"has never started":   {before: func(t *structs.Task) { t.Started = false }, script: blockWhileCut, outcome: "waited"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				node := newFakeNode()
				if node.script = c.script; c.before != nil {
					c.before(&node.status.Tasks[1])
				}
				got := node.run("drill", "-json", "vault", "-for", "1m")
				var report drillReport
				must.NoError(t, json.Unmarshal([]byte(got.stdout), &report))
				must.False(t, report.Tasks[0].Harmed)
				must.Eq(t, c.outcome, report.Tasks[1].Outcome)
				must.Eq(t, c.harmed, report.Tasks[1].Harmed)
				must.Eq(t, map[bool]int{true: 2, false: 0}[c.harmed], got.code)
			})
		})
	}
}

func TestCuttingTheServersAsksFirst(t *testing.T) {
	for name, c := range map[string]struct {
		cause      structs.Cause
		in         int64
		args       []string
		stdin, why string
		cuts       bool
	}{
		"end of input":  {structs.CauseLostAfter, 0, []string{"nomad"}, "", "lost_after is not set", false},
		"no":            {structs.CauseLostAfter, 60, []string{"all"}, "n\n", "lost_after is 1m", false},
		"yes":           {structs.CauseStopAfter, 30, []string{"nomad"}, "Yes\n", "stop_on_client_after is 30s", true},
		"-yes":          {structs.CauseLostAfter, 0, []string{"nomad", "-yes"}, "", "lost_after is not set", true},
		"nothing lost":  {structs.CauseStopAfter, 600, []string{"nomad"}, "", "", true},
		"another cause": {structs.CauseStaleLimit, 30, []string{"nomad"}, "", "", true},
		"not the nomad": {structs.CauseLostAfter, 0, []string{"vault"}, "", "", true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				node := newFakeNode()
				node.losses = []structs.Loss{{AllocID: webAlloc, JobID: "web", Group: "main", Cause: c.cause, InSeconds: c.in, Message: "disconnect." + c.why}}
				got := session{node: node, stdin: c.stdin}.run(append([]string{"drill"}, c.args...)...)
				must.Eq(t, c.cuts, len(node.drills) > 0)
				must.Eq(t, c.cuts, got.code == 0)
				if c.why == "" {
					must.StrNotContains(t, got.stdout, "would lose")
				} else {
					hasLine(t, got.stdout, "ab110000 web main disconnect."+c.why)
				}
			})
		})
	}
}

func neverRecover(s *structs.Status, _ time.Duration) { s.Upstreams[1].State = structs.UpstreamDown }

func TestCtrlCEndsTheCutAndThenTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := session{node: newFakeNode(), interrupts: make(chan os.Signal, 1)}
		s.node.script = neverRecover
		time.AfterFunc(5*time.Second, func() { s.interrupts <- os.Interrupt })
		time.AfterFunc(9*time.Second, func() { s.interrupts <- os.Interrupt })

		start := time.Now()
		got := s.run("drill", "vault", "-for=1h")
		must.Eq(t, 1, got.code)
		must.Eq(t, 9*time.Second, time.Since(start))
		must.Eq(t, []time.Duration{time.Hour, 0}, s.node.drills)
		hasLine(t, got.stdout, "ab110000 web app stale 0 survived")
	})
}

func TestTheWaitForRecoveryIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode()
		node.script = neverRecover
		start := time.Now()
		got := node.run("drill", "vault", "-for=10s", "-wait=20s")
		must.Eq(t, 1, got.code)
		must.StrContains(t, got.stderr, "has not recovered 20s after")
		must.Eq(t, 30*time.Second+drillPoll, time.Since(start))
	})
}

func TestADrillLearnsFromTheJournalThatAVanishedTaskFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode()
		node.script = func(s *structs.Status, _ time.Duration) { s.Tasks = s.Tasks[:1] }
		node.outages = []structs.Outage{{Tasks: []structs.OutageTask{{AllocID: webAlloc, Task: "app", Outcome: structs.OutcomeFailed}}}}
		hasLine(t, node.run("drill", "vault", "-for=10s").stdout, "ab110000 web app fresh 0 failed (harmed)")
	})
}

func TestADrillDoesNotAwaitWhatWasDownAlready(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode()
		node.status.Upstreams[1].State = structs.UpstreamDown
		must.Zero(t, node.run("drill", "all", "-for=10s").code)
	})
}

func TestADrillOutlastsAnAbsentAgent(t *testing.T) {
	for awaySeconds, code := range map[float64]int{5: 0, 1000: 1} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			away := func() bool { return time.Since(start) > 0 && time.Since(start).Seconds() < awaySeconds }
			got := session{node: newFakeNode(), away: away}.run("drill", "vault", "-for=10s")
			must.Eq(t, code, got.code)
			must.StrContains(t, got.stdout, "the agent does not answer")
		})
	}
}

func TestADrillEndedFromElsewhereDoesNotPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode()
		time.AfterFunc(5*time.Second, func() { node.run("drill", "vault", "-end") })
		got := node.run("drill", "vault")
		must.Eq(t, 1, got.code)
		must.StrContains(t, got.stderr, "ended early")
	})
}

func TestABadDrillCutsNothing(t *testing.T) {
	for advice, args := range map[string][]string{
		"give one upstream":      {},
		`upstream "etcd"`:        {"etcd"},
		`upstream "vault:"`:      {"vault:"},
		"it relays nomad, vault": {"consul"},
		"not relay vault:pki":    {"vault:pki"},
		"not 0s":                 {"vault", "-for=0"},
		"from 1s to 1h":          {"vault", "-for=2h"},
		"at least 15s":           {"vault", "-for=14s", "-restart"},
		"not both":               {"vault", "-end", "-restart"},
		"such as 90s":            {"vault", "-for=5"},
	} {
		node := newFakeNode()
		got := node.run(append([]string{"drill"}, args...)...)
		must.Eq(t, 1, got.code)
		must.StrContains(t, got.stderr, advice)
		must.SliceEmpty(t, node.drills)
	}
}
