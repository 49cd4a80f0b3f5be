//go:build full

package edge

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// awaitPhase returns as soon as the agent logs that phase once more. Each lasts
// about a quarter of a second, so the log is read far more often than usual.
func awaitPhase(t *testing.T, client *cluster.Client, phase string, cause func()) {
	t.Helper()
	count := func() int { return strings.Count(client.Log(), "reviving an allocation: "+phase) }
	before := count()
	cause()
	for began := time.Now(); count() == before; time.Sleep(5 * time.Millisecond) {
		must.Less(t, scenario.Patience, time.Since(began), must.Sprint("no revival was ", phase))
	}
}

func TestFullARevivalSurvivesAFaultAtEachStep(t *testing.T) {
	t.Parallel()
	faults := map[string]struct {
		settings string
		strike   func(*testing.T, *cluster.Cluster, *cluster.Client)
	}{
		"kill": {"", func(t *testing.T, _ *cluster.Cluster, client *cluster.Client) {
			must.NoError(t, client.Restart(t.Context(), syscall.SIGKILL))
		}},
		"power": {scenario.StaleRebootOn, func(t *testing.T, _ *cluster.Cluster, client *cluster.Client) {
			must.NoError(t, client.PowerOff(t.Context()))
		}},
		"link": {"", func(t *testing.T, c *cluster.Cluster, client *cluster.Client) {
			c.Links().Flow()
			scenario.Holdover(t, client, "status") // which makes it look
		}},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := scenario.StartCluster(t, cluster.Options{Vault: true, ShortHeartbeats: true})
			scenario.PutVariable(t, c, "app", "one")
			client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: staleRescheduleOn + "\n" + fault.settings})
			job := scenario.VariableReader("app", "app")
			job.Vault = true
			tasks := scenario.RunJobs(t, client, fragile(job, 10, withPoststop), scenario.VariableReader("bystander", "app"))
			task := tasks[0]
			whole := []scenario.Condition{
				leaveFile(t, task, "alloc/data/file"), leaveFile(t, task, "alloc/logs/file"), scenario.LeaveTaskData(t, tasks...), scenario.Rendered("one", tasks...),
				scenario.EachTask(tasks, func(task *cluster.Task) error { return scenario.Running(len(task.Starts()), task)() }),
			}
			starts := 1
			for _, phase := range []string{"setting its files aside", "waiting for Nomad", "giving it back"} {
				scenario.CutAndNotice(t, c, client)
				awaitPhase(t, client, phase, func() { scenario.Crash(t, task) })
				fault.strike(t, c, client)
				if starts++; name == "power" {
					// On a busy machine the revival can be done before the power is off.
					starts = len(task.Starts()) + 1
					must.NoError(t, client.Start(t.Context()))
				}
				scenario.Eventually(t, scenario.Patience, append(whole, scenario.Running(starts, task))...)
				if name == "link" {
					scenario.Eventually(t, scenario.Patience, scenario.ServersSeeLatestStart(t, tasks...))
				}
			}

			c.Links().Flow()
			scenario.Eventually(t, scenario.Patience, scenario.ServersSeeLatestStart(t, tasks...), scenario.ServersHaveEvent(t, structs.EventRevived, task), scenario.TasksAre(t, client, structs.StateFresh, tasks...))
			must.NoError(t, scenario.FirstBroken(append(whole, scenario.Running(starts, task), onlyAllocation(t, client, tasks...))))
		})
	}
}

// The servers are back within the delay, so the failure is theirs.
func TestFullAFailureIsReportedIfTheLinkReturnsFirst(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{})
	scenario.PutVariable(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: staleRescheduleOn})
	system := scenario.VariableReader("system", "app")
	system.Edit = func(job *api.Job) {
		scenario.AsSystemJob(job)
		job.TaskGroups[0].RestartPolicy.Attempts = new(0)
	}
	task := scenario.RunJob(t, client, system)

	// A system job has no reschedule block, and gets the default delay of 30 s.
	scenario.CutAndNotice(t, c, client)
	crashed := time.Now()
	scenario.Crash(t, task)
	scenario.Eventually(t, scenario.Patience, scenario.ShownFailed(t, client, task, "started again at"))
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, task))
	must.Greater(t, 30*time.Second, time.Since(crashed))

	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateStale, task))
	scenario.Crash(t, task)
	scenario.Eventually(t, scenario.Patience, scenario.ShownFailed(t, client, task, "started again at"))
	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.ServersSayAlloc(t, "failed", task))
	must.SliceLen(t, 2, task.Starts())
}

// A report that sets out on a silent link waits a minute for a connection.
func TestFullARevivalIsPromptOnASilentLink(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{})
	scenario.PutVariable(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: staleRescheduleOn})
	task := scenario.RunJob(t, client, fragile(scenario.VariableReader("fragile", "app"), 1))
	scenario.Eventually(t, scenario.Patience, scenario.ServersSeeLatestStart(t, task))

	scenario.CutAndNotice(t, c, client)
	c.Links().Stall()
	time.Sleep(2 * time.Second) // the last refusal stands for a moment
	scenario.Crash(t, task)
	scenario.Eventually(t, 4*rescheduleDelay, scenario.Logged(client, "reviving an allocation"))
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, task))

	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.ServersSeeLatestStart(t, task), onlyAllocation(t, client, task))
}
