package command

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestARestartIsJudgedByTheLastWordWithinTheCut(t *testing.T) {
	const nothing = "Nothing was found that would keep a task from starting"
	for name, c := range map[string]struct {
		restored, from, until float64 // seconds into a cut of 30
		code                  int
		line                  string
	}{
		"for all of the cut":      {5, 0, 30, 2, `ab110000 web app no list\x1b[2J`},
		"until a driver is found": {5, 0, 10, 0, nothing},
		"only after the cut":      {5, 31, 99, 0, nothing},
		"restored too late":       {31, 0, 99, 1, "No task was harmed in this drill"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				node := newFakeNode()
				node.findings = func(since time.Duration) api.DrillFindings {
					findings := api.DrillFindings{Restored: since.Seconds() >= c.restored}
					if since.Seconds() >= c.from && since.Seconds() < c.until {
						findings.Tasks = []api.DrillFinding{{AllocID: webAlloc, Task: "app", CannotStart: "no list\x1b[2J"}}
					}
					return findings
				}
				got := node.run("drill", "all", "-restart", "-for=30s")
				must.Eq(t, c.code, got.code)
				hasLine(t, got.stdout, c.line)
				if c.code == 1 {
					must.StrContains(t, got.stderr, "give a longer -for")
					must.StrNotContains(t, got.stdout, "Power Cut")
				}
			})
		})
	}
}

func TestCtrlCWaitsForAnAgentThatIsRestarting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		s := session{node: newFakeNode(), interrupts: make(chan os.Signal, 1)}
		s.away = func() bool { return time.Since(start) > time.Second && time.Since(start) < 6*time.Second }
		time.AfterFunc(2*time.Second, func() { s.interrupts <- os.Interrupt })
		must.StrContains(t, s.run("drill", "vault", "-restart", "-for=1h").stderr, "the drill was ended early")
		must.Eq(t, []time.Duration{time.Hour, 0}, s.node.drills)
	})
}

func TestATaskThatFinishesIsNotHarmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode()
		node.script = func(s *structs.Status, _ time.Duration) { s.Tasks = s.Tasks[:1] }
		node.findings = func(time.Duration) api.DrillFindings {
			return api.DrillFindings{Tasks: []api.DrillFinding{{AllocID: webAlloc, Task: "app", Finished: true}}}
		}
		got := node.run("drill", "vault", "-for=10s")
		must.Zero(t, got.code)
		hasLine(t, got.stdout, "ab110000 web app fresh 0 finished")
	})
}

func TestATaskThatTheRestartFailsCouldNotStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode()
		node.script = func(s *structs.Status, _ time.Duration) { s.Tasks[1].Failed, s.Tasks[1].RunState = true, "dead" }
		node.findings = func(time.Duration) api.DrillFindings { return api.DrillFindings{Restored: true} }
		hasLine(t, node.run("drill", "vault", "-restart").stdout, "ab110000 web app it failed in the drill")
	})
}
