package edge

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	staleRescheduleOn = "stale_reschedule = true"
	rescheduleDelay   = 5 * time.Second // the least that Nomad takes
)

// fragile returns a job that fails at its first crash, and is then rescheduled
// that many times.
func fragile(job cluster.Job, attempts int, edits ...func(*api.Job)) cluster.Job {
	job.Logs = true
	job.Edit = func(spec *api.Job) {
		for _, edit := range edits {
			edit(spec)
		}
		group := spec.TaskGroups[0]
		group.RestartPolicy.Attempts = new(0)
		group.ReschedulePolicy = &api.ReschedulePolicy{
			Attempts: new(attempts), Interval: new(time.Hour), Delay: new(rescheduleDelay), DelayFunction: new("constant"), Unlimited: new(false),
		}
	}
	return job
}

// withPoststop adds a poststop task that has the first task's templates.
func withPoststop(spec *api.Job) {
	group := spec.TaskGroups[0]
	tidy := *group.Tasks[0]
	tidy.Name, tidy.Lifecycle = "tidy", &api.TaskLifecycle{Hook: api.TaskLifecycleHookPoststop}
	group.Tasks = append(group.Tasks, &tidy)
}

// mountLogs makes the mounts that Nomad 2.0.1 makes for a task in a chroot. The
// second keeps alloc/logs from being renamed.
func mountLogs(t *testing.T, task *cluster.Task) {
	t.Helper()
	shared, inTask := filepath.Join(task.Dir(), "../alloc"), filepath.Join(task.Dir(), "alloc")
	must.NoError(t, os.Mkdir(inTask, 0o755))
	must.NoError(t, syscall.Mount(shared, inTask, "", syscall.MS_BIND, ""))
	must.NoError(t, syscall.Mount(shared+"/logs", inTask+"/logs", "", syscall.MS_BIND, ""))
}

// leaveFile puts a file in an allocation's directory, and returns the condition that it is there.
func leaveFile(t *testing.T, task *cluster.Task, path string) scenario.Condition {
	t.Helper()
	path = filepath.Join(task.Dir(), "..", path)
	must.NoError(t, os.WriteFile(path, []byte(task.AllocID), 0o600))
	return scenario.FilesAre(map[string]string{path: task.AllocID})
}

// historySays holds a moment after status does, since the journal is written once a second.
func historySays(t *testing.T, client *cluster.Client, task *cluster.Task, outcome structs.Outcome) scenario.Condition {
	return func() error {
		for _, outage := range scenario.ReadHistory(t, client) {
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
func onlyAllocation(t *testing.T, client *cluster.Client, tasks ...*cluster.Task) scenario.Condition {
	return scenario.EachTask(tasks, func(task *cluster.Task) error {
		all, err := client.Tasks(t.Context(), task.JobID)
		if err == nil && slices.ContainsFunc(all, func(other *cluster.Task) bool { return other.AllocID != task.AllocID }) {
			err = fmt.Errorf("has been replaced: %v", all)
		}
		return err
	})
}

func TestFailedAllocationsAreRevivedOffline(t *testing.T) {
	scenario.WithAndWithoutACLs(t, func(t *testing.T, acls bool) {
		c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, ACLs: acls, ShortHeartbeats: true})
		scenario.PutEverywhere(t, c, "app", "one")
		client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: staleRescheduleOn})
		jobs, optedOut := scenario.Readers("app", "app"), scenario.Readers("out", "app")[0]
		jobs[0].Services, optedOut.Meta = []string{"web"}, map[string]string{structs.MetaStaleReschedule: "false"}
		tasks := scenario.RunJobs(t, client, fragile(jobs[0], 1, withPoststop), fragile(jobs[1], 1, withSecretBlock, withPoststop), fragile(jobs[2], 1, withPoststop),
			fragile(optedOut, 1), scenario.VariableReader("bystander", "app"))
		revived, twice, plain, out, bystander := tasks[:3], tasks[0], tasks[1], tasks[3], tasks[4]
		kept := []scenario.Condition{scenario.LeaveTaskData(t, bystander), scenario.Running(1, bystander)}
		for _, task := range tasks[:4] {
			for _, dir := range []string{"alloc", "alloc/data", "alloc/logs", "alloc/tmp", "app", "app/local", "app/secrets", "app/tmp"} {
				kept = append(kept, leaveFile(t, task, dir+"/file"))
			}
		}
		if os.Geteuid() == 0 {
			mountLogs(t, twice)
		}

		scenario.CutAndNotice(t, c, client)
		crashed := time.Now()
		scenario.Crash(t, tasks[:4]...)
		scenario.Eventually(t, scenario.Patience, scenario.Running(2, twice))
		must.Greater(t, rescheduleDelay, time.Since(crashed))
		scenario.Eventually(t, scenario.Patience, append(kept, scenario.Running(2, revived...), scenario.Rendered("one", revived...), scenario.ShownFailed(t, client, out, "is off"))...)
		must.Eq(t, "one", plain.Env(secretVariable))
		scenario.MustPrint(t, scenario.Holdover(t, client, "status"), 2, "1 failed", "out-nomad app failed", `WARNING \(task-failed\): .* has failed \(Terminated: Exit Code`)
		scenario.Eventually(t, 5*time.Second, historySays(t, client, out, structs.OutcomeFailed), historySays(t, client, plain, structs.OutcomeRevived))
		scenario.Eventually(t, scenario.Patience, historySays(t, client, tasks[2], structs.OutcomeRevived))
		scenario.MustPrint(t, scenario.Holdover(t, client, "history"), 0, `ongoing`, `out-nomad app \w+ failed`, `app-vault app \w+ revived`)

		// Its one attempt is spent, but an operator has any number.
		scenario.Crash(t, twice, plain)
		scenario.Eventually(t, scenario.Patience, scenario.ShownFailed(t, client, twice, "no further attempt"), scenario.ShownFailed(t, client, plain, "no further attempt"))
		scenario.MustPrint(t, scenario.Holdover(t, client, "alloc", "revive", bystander.AllocID[:8]), 1, "it has not failed")
		scenario.MustPrint(t, scenario.Holdover(t, client, "alloc", "revive", twice.AllocID[:8]), 0, "is starting again")
		scenario.Eventually(t, scenario.Patience, append(kept, scenario.Running(3, twice), scenario.TasksAre(t, client, structs.StateStale, twice), scenario.ServersSayAlloc(t, "unknown", twice))...)

		// With nothing cached it would not start.
		must.Zero(t, scenario.Holdover(t, client, "cache", "purge", out.AllocID).ExitCode)
		scenario.MustPrint(t, scenario.Holdover(t, client, "alloc", "revive", out.AllocID[:8]), 1, "nothing is cached for nomadVar")
		must.NoError(t, scenario.ShownFailed(t, client, out, "nothing is cached")())

		c.Links().Flow()
		live := []*cluster.Task{twice, tasks[2], bystander}
		scenario.Eventually(t, scenario.Patience, scenario.ServersSeeLatestStart(t, live...), scenario.ServersSayAlloc(t, "failed", plain, out), scenario.NomadCatalogIs(c, "web"),
			scenario.ServersHaveEvent(t, structs.EventRevived, twice, tasks[2]), scenario.TasksAre(t, client, structs.StateFresh, live...))
		must.NoError(t, scenario.FirstBroken([]scenario.Condition{scenario.Running(3, twice), scenario.Running(2, tasks[2]), scenario.Running(1, bystander), onlyAllocation(t, client, live...)}))
		must.StrNotContains(t, scenario.Holdover(t, client, "status").String(), "failed")

		all, err := client.Tasks(t.Context(), twice.JobID)
		must.NoError(t, err)
		must.NoError(t, scenario.NeverStarted(all[1])())

		// The servers' next list is taken, though ours have moved the client's index.
		must.NoError(t, c.StopJob(t.Context(), twice.JobID))
		scenario.Eventually(t, scenario.Patience, scenario.Dead(twice), scenario.Running(1, all[1]))
	})
}

func TestAFailureIsReportedThoughNomadHasCollectedItAndRestarted(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{})
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	task := scenario.RunJob(t, client, fragile(cluster.Job{Name: "app"}, 0))

	scenario.CutAndNotice(t, c, client)
	scenario.Crash(t, task)
	scenario.Eventually(t, scenario.Patience, scenario.ShownFailed(t, client, task, "is off"), func() error {
		return client.Call(t.Context(), "GET", "/v1/client/allocation/"+task.AllocID+"/gc", nil, nil)
	})
	must.DirNotExists(t, task.Dir())
	must.NoError(t, client.Restart(t.Context(), syscall.SIGKILL))
	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.ServersSayAlloc(t, "failed", task))
	scenario.Consistently(t, time.Second, scenario.ServersSayAlloc(t, "failed", task), scenario.Dead(task))
}
