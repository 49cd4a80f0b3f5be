//go:build full

package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// awaitPhase returns as soon as the agent logs that phase once more. Each lasts
// about a quarter of a second, so the log is read far more often than usual.
func awaitPhase(t *testing.T, client *cluster.Client, phase string, cause func()) {
	t.Helper()
	count := func() int { return strings.Count(client.Log(), "a revival is "+phase) }
	before := count()
	cause()
	for began := time.Now(); count() == before; time.Sleep(5 * time.Millisecond) {
		must.Less(t, patience, time.Since(began), must.Sprint("no revival was ", phase))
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
		"power": {staleRebootOn, func(t *testing.T, _ *cluster.Cluster, client *cluster.Client) {
			must.NoError(t, client.Reboot(t.Context()))
		}},
		"link": {"", func(t *testing.T, c *cluster.Cluster, client *cluster.Client) {
			c.Links().Flow()
			holdover(t, client, "status") // which makes it look
		}},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, cluster.Options{Vault: true, ShortHeartbeats: true})
			putEdgeValue(t, c, "app", "one")
			client := startHoldover(t, c, cluster.ClientOptions{Template: staleRescheduleOn + "\n" + fault.settings})
			job := edgeReader("app", "app")
			job.Vault = true
			tasks := runJobs(t, client, fragile(job, 10, true), edgeReader("bystander", "app"))
			task := tasks[0]
			whole := []condition{
				leaveFile(t, task, "alloc/data/file"), leaveFile(t, task, "alloc/logs/file"), leaveTaskData(t, tasks...), rendered("one", tasks...),
				eachTask(tasks, func(task *cluster.Task) error { return running(len(task.Starts()), task)() }),
			}
			for _, phase := range []string{"decided", "dropping", "listing"} {
				cutAndNotice(t, c, client)
				again := startedOnceMore(task)
				awaitPhase(t, client, phase, func() { crash(t, task) })
				fault.strike(t, c, client)
				eventually(t, patience, append(whole, again)...)
				if name == "link" {
					eventually(t, patience, serversSeeLatestStart(t, tasks...))
				}
			}

			c.Links().Flow()
			eventually(t, patience, serversSeeLatestStart(t, tasks...), serversHaveEvent(t, structs.EventRevived, task), tasksAre(t, client, structs.StateFresh, tasks...))
			must.NoError(t, firstBroken(append(whole, running(4, task), onlyAllocation(t, client, tasks...))))
		})
	}
}

// The servers are back within the delay, so the failure is theirs.
func TestFullAFailureIsReportedIfTheLinkReturnsFirst(t *testing.T) {
	t.Parallel()
	c := startCluster(t, cluster.Options{})
	putEdgeValue(t, c, "app", "one")
	client := startHoldover(t, c, cluster.ClientOptions{Template: staleRescheduleOn})
	system := edgeReader("system", "app")
	system.Edit = func(job *api.Job) {
		asSystemJob(job)
		job.TaskGroups[0].RestartPolicy.Attempts = new(0)
	}
	task := runJob(t, client, system)

	// A system job has no reschedule block, and gets the default delay of 30 s.
	cutAndNotice(t, c, client)
	crashed := time.Now()
	crash(t, task)
	eventually(t, patience, shownFailed(t, client, task, "started again at"))
	eventually(t, patience, running(2, task))
	must.Greater(t, 30*time.Second, time.Since(crashed))

	eventually(t, patience, tasksAre(t, client, structs.StateStale, task))
	crash(t, task)
	eventually(t, patience, shownFailed(t, client, task, "started again at"))
	c.Links().Flow()
	eventually(t, patience, serversSayAlloc(t, "failed", task))
	must.SliceLen(t, 2, task.Starts())
}
