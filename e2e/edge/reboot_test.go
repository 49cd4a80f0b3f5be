package edge

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/programs"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestNoReplayDestroysAnAllocation(t *testing.T) {
	t.Parallel()
	noReplayDestroysAnAllocation(t, programs.Nomad)
}

// Nomad destroys every allocation that a list lacks. Each part leaves Holdover
// with a stored list that lacks one, and then cuts the power and the link.
func noReplayDestroysAnAllocation(t *testing.T, nomad string) {
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Nomad: nomad})
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.StaleRebootOn})
	tasks := scenario.RunJobs(t, client, cluster.Job{Name: "first"})

	powerCut := func(why string, whileOff func()) {
		t.Helper()
		intact, restarted := scenario.LeaveTaskData(t, tasks...), startedOnceMore(tasks...)
		c.Links().Refuse()
		must.NoError(t, client.PowerOff(ctx))
		whileOff()
		must.NoError(t, client.Start(ctx))
		scenario.Eventually(t, scenario.Patience, rebootWithheld(t, client, tasks[0], why))
		scenario.Consistently(t, 2*time.Second, intact, scenario.Dead(tasks...))
		c.Links().Flow()
		scenario.Eventually(t, scenario.Patience, restarted, intact, scenario.ServersSeeLatestStart(t, tasks...), scenario.ServersSeeNode(t, client, api.NodeStatusReady))
	}

	for name, signal := range map[string]syscall.Signal{"after-exit": syscall.SIGTERM, "after-kill": syscall.SIGKILL} {
		must.NoError(t, client.Stop(ctx, signal))
		client.Options.Holdover = ""
		must.NoError(t, client.Start(ctx))
		tasks = append(tasks, scenario.RunJob(t, client, cluster.Job{Name: name}))
		powerCut("not started again after a reboot", func() { client.Options.Holdover = scenario.HoldoverBinary(t) })
	}

	// An old cache.db comes back, and Nomad's state is given its old time too.
	cache, state := filepath.Join(client.DataDir(), "holdover", "cache.db"), filepath.Join(client.DataDir(), "client", "state.db")
	must.NoError(t, client.Stop(ctx, syscall.SIGTERM))
	backup, err := os.ReadFile(cache)
	must.NoError(t, err)
	then, err := os.Stat(state)
	must.NoError(t, err)
	must.NoError(t, client.Start(ctx))
	newest := scenario.RunJob(t, client, cluster.Job{Name: "after-backup"})
	tasks = append(tasks, newest)
	powerCut("lacks allocation "+newest.AllocID[:8], func() {
		must.NoError(t, os.WriteFile(cache, backup, 0o600))
		must.NoError(t, os.Chtimes(state, then.ModTime(), then.ModTime()))
	})
	must.StrNotContains(t, client.Log(), "(stale_reboot)")
}

func TestPowerCutWithEveryLinkDown(t *testing.T) {
	t.Parallel()
	powerCutWithEveryLinkDown(t, programs.Nomad)
}

// Reported as nomad#24629 (nothing starts after a power cut with no WAN) and
// vault#28305 (a cache that cannot open without its upstream).
func powerCutWithEveryLinkDown(t *testing.T, nomad string) {
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Nomad: nomad, Vault: true, Consul: true, ACLs: true})
	scenario.PutEverywhere(t, c, "app", "one")
	client, err := c.NewClient(cluster.ClientOptions{Holdover: scenario.HoldoverBinary(t), Template: scenario.StaleRebootOn, Retries: cluster.EndlessRetries})
	must.NoError(t, err)
	// A directory that Nomad once failed to remove must not stand in the way.
	must.NoError(t, os.MkdirAll(filepath.Join(client.DataDir(), "alloc", "00000000-0000-0000-0000-000000000000"), 0o755))
	must.NoError(t, client.Start(ctx))
	must.NoError(t, client.WaitReady(ctx))
	all := cluster.Job{Name: "all", Vault: true, Services: []string{"group"}, TaskServices: []string{"task"}}
	for _, job := range scenario.Readers("", "app") {
		// A power cut empties secrets/, so these can only come from the cache.
		all.Templates = append(all.Templates, cluster.Template{Text: job.Templates[0].Text, Dest: "secrets/" + job.Name})
	}
	tasks := scenario.RunJobs(t, client, all, cluster.Job{Name: "stopped-meanwhile"}, cluster.Job{Name: "stopped"}, cluster.Job{Name: "collected"})
	app, meanwhile, stopped, collected := tasks[0], tasks[1], tasks[2], tasks[3]
	waiting := scenario.SubmitJob(t, client, scenario.VariableReader("waiting", "missing"))
	files := map[string]string{app.RenderedPath(0): "one", app.RenderedPath(1): "one", app.RenderedPath(2): "one"}

	// The servers go on listing an allocation that the client has collected.
	must.NoError(t, c.StopJob(ctx, stopped.JobID))
	must.NoError(t, c.StopJob(ctx, collected.JobID))
	scenario.Eventually(t, scenario.Patience, scenario.Dead(stopped, collected), func() error {
		return client.Call(ctx, "GET", "/v1/client/allocation/"+collected.AllocID+"/gc", nil, nil)
	})
	must.DirNotExists(t, collected.Dir())
	late := scenario.RunJob(t, client, cluster.Job{Name: "late"})
	intact := scenario.LeaveTaskData(t, app, meanwhile, stopped, late)

	scenario.CutAndNotice(t, c, client)
	must.NoError(t, c.StopJob(ctx, meanwhile.JobID))
	for _, starts := range []int{2, 3} {
		must.NoError(t, client.PowerOff(ctx))
		must.Eq(t, "", app.Rendered(0))
		scenario.Quietly(t, func() {
			booted := time.Now()
			must.NoError(t, client.Start(ctx))
			scenario.WithinOf(t, booted, 10*time.Second, "tasks started", scenario.Running(starts, app, meanwhile, late), scenario.FilesAre(files))
		})
		scenario.Consistently(t, 2*time.Second, scenario.Running(starts, app, meanwhile, late), scenario.Dead(stopped, collected), scenario.NeverStarted(waiting), intact)
	}
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateStale, app))

	// The first real list wins over the replayed one, and takes nothing away.
	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.Dead(meanwhile), scenario.UpstreamsAre(t, client, structs.UpstreamUp, scenario.AllKinds...))
	must.NoError(t, scenario.FirstBroken([]scenario.Condition{scenario.Running(3, app, late), intact, scenario.FilesAre(files), scenario.NomadCatalogIs(c, "group", "task")}))
	must.NoError(t, c.Vault.CheckToken(ctx, app.Env("VAULT_TOKEN")))
	for _, task := range tasks[2:] {
		must.SliceLen(t, 1, task.Starts())
	}
}
