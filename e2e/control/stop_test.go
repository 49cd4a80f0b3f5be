package control

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	holdoverapi "github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/programs"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// withPoststop adds a task that leaves a line in alloc/data/cleaned.
func withPoststop(job *api.Job) {
	group := job.TaskGroups[0]
	cleanup := api.NewTask("cleanup", "raw_exec").SetConfig("command", "/bin/sh").SetConfig("args", []string{"-c", "echo done >>$NOMAD_ALLOC_DIR/data/cleaned"})
	cleanup.Lifecycle, cleanup.Resources, cleanup.LogConfig = &api.TaskLifecycle{Hook: api.TaskLifecycleHookPoststop}, group.Tasks[0].Resources, group.Tasks[0].LogConfig
	group.Tasks = append(group.Tasks, cleanup)
}

func asBatch(job *api.Job) {
	job.Type, job.Update, job.TaskGroups[0].Update = new(api.JobTypeBatch), nil, nil
	job.TaskGroups[0].ReschedulePolicy = &api.ReschedulePolicy{Attempts: new(1), Interval: new(time.Hour), Delay: new(5 * time.Second), Unlimited: new(false)}
}

// slowToDie has a task survive the signal to stop, until its kill_timeout.
func slowToDie(job *api.Job) {
	task := job.TaskGroups[0].Tasks[0]
	task.KillSignal, task.KillTimeout = "SIGUSR1", new(4*time.Second)
}

// replaced holds if each task's job runs in exactly one other allocation.
func replaced(t *testing.T, client *cluster.Client, tasks ...*cluster.Task) scenario.Condition {
	return scenario.EachTask(tasks, func(old *cluster.Task) error {
		all, err := client.Tasks(t.Context(), old.JobID)
		all = slices.DeleteFunc(all, func(task *cluster.Task) bool { return task.Name != old.Name || task.AllocID == old.AllocID })
		if err == nil && (len(all) != 1 || !all[0].Alive()) {
			err = fmt.Errorf("has the replacements %v, want one that runs", all)
		}
		return err
	})
}

func TestAStoppedAllocationStaysStoppedAndIsReplaced(t *testing.T) {
	t.Parallel()
	// The servers miss the node in one case, and notice nothing in the other.
	t.Run("refused and short, without stale_reboot", func(t *testing.T) {
		t.Parallel()
		stopAndReconnect(t, cluster.Options{ACLs: true, ServerHCL: scenario.LongGrace}, cluster.ClientOptions{}, cluster.Links.Refuse)
	})
	t.Run("silent and long, on 1.9", func(t *testing.T) {
		t.Parallel()
		stopAndReconnect(t, cluster.Options{Nomad: programs.Nomad19, ShortHeartbeats: true}, edgeNode, cluster.Links.Stall)
	})
}

func stopAndReconnect(t *testing.T, options cluster.Options, node cluster.ClientOptions, manner func(cluster.Links)) {
	c := scenario.StartCluster(t, options)
	client := startNode(t, c, node)
	stopped := scenario.RunJobs(t, client,
		cluster.Job{Name: "service", Services: []string{"web"}, Edit: withPoststop},
		cluster.Job{Name: "batch", Edit: asBatch},
		cluster.Job{Name: "system", Edit: func(job *api.Job) { scenario.AsSystemJob(job); slowToDie(job) }})
	service, batch, system := stopped[0], stopped[1], stopped[2]
	proxy := scenario.RunJob(t, client, cluster.Job{Name: "proxy", Templates: []cluster.Template{{Text: `{{ len (nomadService "web") }}`, ChangeMode: "noop"}}})
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("1", proxy))
	filesKept := scenario.LeaveTaskData(t, stopped...)
	cleaned := scenario.FilesAre(map[string]string{filepath.Join(service.Dir(), "..", "alloc", "data", "cleaned"): "done\n"})

	scenario.MustPrint(t, operate(t, client, "alloc", "stop", service.AllocID), 1, "nomad alloc stop "+service.AllocID[:8])
	cut(t, client, func() { manner(c.Links()) })
	if options.ACLs {
		token := strings.TrimSpace(scenario.Holdover(t, client, "token").Stdout)
		out, err := client.Nomad(t.Context(), "alloc", "fs", "-token="+token, service.AllocID[:8], "app/local/precious")
		must.NoError(t, err)
		scenario.MustPrint(t, out, 0, service.AllocID)
	}

	scenario.MustPrint(t, operate(t, client, "alloc", "stop", service.AllocID[:8]), 0, "have ended", "replace it")
	must.NoError(t, scenario.FirstBroken([]scenario.Condition{scenario.Dead(service), cleaned}))
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("0", proxy))

	// The agent is killed within one task's kill_timeout.
	stop := func(task *cluster.Task) {
		_, err := holdoverapi.NewClient(client.DataDir()).Stop(t.Context(), task.AllocID)
		must.NoError(t, err)
	}
	stop(system)
	scenario.Eventually(t, scenario.Patience, func() error {
		if len(system.Signals()) == 0 {
			return fmt.Errorf("%s has had no signal", system)
		}
		return nil
	})
	must.True(t, system.Alive())
	must.NoError(t, client.Restart(t.Context(), syscall.SIGKILL))
	scenario.Eventually(t, scenario.Patience, scenario.Dead(system))

	// The power goes as soon as another's stop is recorded.
	stop(batch)
	must.NoError(t, client.Reboot(t.Context()))
	if strings.Contains(node.Template, scenario.StaleRebootOn) {
		scenario.Eventually(t, scenario.Patience, scenario.Running(2, proxy))
	} else {
		scenario.MustPrint(t, operate(t, client, "alloc", "stop", proxy.AllocID), 1, "would now make it start the tasks")
	}
	neverAgain := scenario.EachTask(stopped, func(task *cluster.Task) error {
		if starts := len(task.Starts()); starts != 1 || task.Alive() {
			return fmt.Errorf("has %d starts and alive=%t", starts, task.Alive())
		}
		return nil
	})
	scenario.Consistently(t, 2*time.Second, neverAgain, filesKept, cleaned, inForce(t, client, structs.ControlStop, structs.ControlStop, structs.ControlStop))
	scenario.MustPrint(t, operate(t, client, "status"), 2, `job "batch" was stopped on this node by `+localUser(t))
	if options.ShortHeartbeats {
		scenario.Eventually(t, scenario.Patience, scenario.ServersSayAlloc(t, api.AllocClientStatusUnknown, service))
	}

	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.ServersSayAlloc(t, api.AllocClientStatusComplete, service, system), scenario.ServersSayAlloc(t, api.AllocClientStatusFailed, batch),
		replaced(t, client, stopped...), scenario.ServersHaveEvent(t, structs.EventStopped, stopped...), scenario.NomadCatalogIs(c, "web"), scenario.Running(2, proxy),
		inForce(t, client), fleetMarks(t, c, structs.ControlStop))
	must.NoError(t, scenario.FirstBroken([]scenario.Condition{neverAgain, filesKept, scenario.Running(2, proxy)}))
	summary, _, err := c.API().Jobs().Summary(service.JobID, nil)
	must.NoError(t, err)
	must.Eq(t, [2]int{1, 0}, [2]int{summary.Summary[cluster.GroupName].Complete, summary.Summary[cluster.GroupName].Unknown})
	scenario.MustPrint(t, operate(t, client, "history", "-controls"), 0, "alloc stop "+localUser(t), "stop reported")
}

// Nomad takes an update that fails while it shuts down for one that was accepted.
func TestAnEndIsReportedThoughTheAgentStoppedWhileSendingIt(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{ServerHCL: scenario.LongGrace})
	client := startNode(t, c, cluster.ClientOptions{})
	task := scenario.RunJob(t, client, cluster.Job{Name: "fragile", Edit: func(job *api.Job) { job.TaskGroups[0].RestartPolicy.Attempts = new(0) }})
	scenario.Eventually(t, scenario.Patience, scenario.ServersSeeLatestStart(t, task))

	c.Links().Stall()
	scenario.Crash(t, task)
	scenario.Eventually(t, scenario.Patience, scenario.ShownFailed(t, client, task, ""))
	must.NoError(t, client.Stop(t.Context(), syscall.SIGTERM))
	c.Links().FlowNewOnly()
	must.NoError(t, client.Start(t.Context()))
	scenario.Eventually(t, scenario.Patience, scenario.ServersSayAlloc(t, api.AllocClientStatusFailed, task))
}
