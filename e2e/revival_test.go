package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	staleRescheduleOn = "stale_reschedule = true"
	rescheduleDelay   = 5 * time.Second // the least that Nomad takes
)

// fragile returns a job that fails at its first crash, and is then rescheduled
// that many times.
func fragile(job cluster.Job, attempts int, sticky bool) cluster.Job {
	job.Logs = true
	job.Edit = func(spec *api.Job) {
		group := spec.TaskGroups[0]
		group.RestartPolicy.Attempts, group.EphemeralDisk.Sticky = new(0), new(sticky)
		group.ReschedulePolicy = &api.ReschedulePolicy{
			Attempts: new(attempts), Interval: new(time.Hour), Delay: new(rescheduleDelay), DelayFunction: new("constant"), Unlimited: new(false),
		}
	}
	return job
}

// leaveFile puts a file in an allocation's directory, and returns the condition that it is there.
func leaveFile(t *testing.T, task *cluster.Task, path string) condition {
	t.Helper()
	path = filepath.Join(task.Dir(), "..", path)
	must.NoError(t, os.WriteFile(path, []byte(task.AllocID), 0o600))
	return filesAre(map[string]string{path: task.AllocID})
}

func crash(t *testing.T, tasks ...*cluster.Task) {
	t.Helper()
	for _, task := range tasks {
		must.NoError(t, task.Crash())
	}
}

// shownFailed holds if `holdover status` shows the task as failed, with that outlook.
func shownFailed(t *testing.T, client *cluster.Client, task *cluster.Task, outlook string) condition {
	return func() error {
		status, err := readStatus(t, client)
		if err == nil && !slices.ContainsFunc(status.Tasks, func(got structs.Task) bool {
			return got.AllocID == task.AllocID && got.Failed && strings.Contains(got.Reason, outlook)
		}) {
			err = fmt.Errorf("status does not say %q of %s: %+v", outlook, task, status.Tasks)
		}
		return err
	}
}

// historySays holds a moment after status does, since the journal is written once a second.
func historySays(t *testing.T, client *cluster.Client, task *cluster.Task, outcome structs.Outcome) condition {
	return func() error {
		for _, outage := range readHistory(t, client) {
			if slices.ContainsFunc(outage.Tasks, func(got structs.OutageTask) bool {
				return got.AllocID == task.AllocID && got.Outcome == outcome
			}) {
				return nil
			}
		}
		return fmt.Errorf("history does not say %q of %s", outcome, task)
	}
}

// onlyAllocation holds if the servers have placed no other for each task's job.
func onlyAllocation(t *testing.T, client *cluster.Client, tasks ...*cluster.Task) condition {
	return eachTask(tasks, func(task *cluster.Task) error {
		all, err := client.Tasks(t.Context(), task.JobID)
		if err == nil && slices.ContainsFunc(all, func(other *cluster.Task) bool { return other.AllocID != task.AllocID }) {
			err = fmt.Errorf("has been replaced: %v", all)
		}
		return err
	})
}

func TestFailedAllocationsAreRevivedOffline(t *testing.T) {
	withAndWithoutACLs(t, func(t *testing.T, acls bool) {
		c := startCluster(t, cluster.Options{Vault: true, Consul: true, ACLs: acls, ShortHeartbeats: true})
		putEverywhere(t, c, "app", "one")
		client := startHoldover(t, c, cluster.ClientOptions{Template: staleRescheduleOn})
		jobs, optedOut := readers("app", "app"), readers("out", "app")[0]
		jobs[0].Services, optedOut.Meta = []string{"web"}, map[string]string{structs.MetaStaleReschedule: "false"}
		tasks := runJobs(t, client, fragile(jobs[0], 1, true), fragile(jobs[1], 1, false), fragile(jobs[2], 1, false),
			fragile(optedOut, 1, false), edgeReader("bystander", "app"))
		revived, sticky, plain, out, bystander := tasks[:3], tasks[0], tasks[1], tasks[3], tasks[4]
		kept := []condition{
			leaveFile(t, sticky, "alloc/data/file"), leaveFile(t, sticky, "app/local/file"), leaveFile(t, sticky, "alloc/logs/file"),
			leaveFile(t, plain, "alloc/logs/file"), leaveTaskData(t, bystander), running(1, bystander),
		}
		removed := leaveFile(t, plain, "alloc/data/file")

		cutAndNotice(t, c, client)
		crashed := time.Now()
		crash(t, tasks[:4]...)
		eventually(t, patience, running(2, sticky))
		must.Greater(t, rescheduleDelay, time.Since(crashed))
		eventually(t, patience, append(kept, running(2, revived...), rendered("one", revived...), shownFailed(t, client, out, "is off"))...)
		must.Error(t, removed())
		mustPrint(t, holdover(t, client, "status"), 2, "1 failed", "out-nomad app failed", `WARNING: .* has failed \(Terminated: Exit Code`)
		eventually(t, 5*time.Second, historySays(t, client, out, structs.OutcomeFailed), historySays(t, client, plain, structs.OutcomeRevived))
		mustPrint(t, holdover(t, client, "history"), 0, `ongoing`, `out-nomad app \w+ failed`, `app-vault app \w+ revived`)

		// Its one attempt is spent, but an operator has any number.
		crash(t, sticky, plain)
		eventually(t, patience, shownFailed(t, client, sticky, "no further attempt"), shownFailed(t, client, plain, "no further attempt"))
		mustPrint(t, holdover(t, client, "alloc", "revive", bystander.AllocID[:8]), 1, "it has not failed")
		mustPrint(t, holdover(t, client, "alloc", "revive", sticky.AllocID[:8]), 0, "is starting again")
		eventually(t, patience, append(kept, running(3, sticky), tasksAre(t, client, structs.StateStale, sticky), serversSayAlloc(t, "unknown", sticky))...)

		c.Links().Flow()
		live := []*cluster.Task{sticky, tasks[2], bystander}
		eventually(t, patience, serversSeeLatestStart(t, live...), serversSayAlloc(t, "failed", plain, out), nomadCatalogIs(c, "web"),
			serversHaveEvent(t, structs.EventRevived, sticky, tasks[2]), tasksAre(t, client, structs.StateFresh, live...))
		must.NoError(t, firstBroken([]condition{running(3, sticky), running(2, tasks[2]), running(1, bystander), onlyAllocation(t, client, live...)}))
		must.StrNotContains(t, holdover(t, client, "status").String(), "failed")

		// The servers' next list is taken, though ours have moved the client's index.
		must.NoError(t, c.StopJob(t.Context(), sticky.JobID))
		eventually(t, patience, dead(sticky))
	})
}
