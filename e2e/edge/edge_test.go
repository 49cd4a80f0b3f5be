package edge

import (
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

func TestServiceWritesWaitForTheServers(t *testing.T) {
	t.Parallel()
	serviceWritesWaitForTheServers(t, programs.Nomad)
}

func serviceWritesWaitForTheServers(t *testing.T, nomad string) {
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Nomad: nomad, ACLs: true, ServerHCL: scenario.LongGrace})
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	job := func(name string) cluster.Job {
		return cluster.Job{Name: name, Services: []string{name + "-group"}, TaskServices: []string{name + "-task"}}
	}
	fragile := job("fails")
	fragile.Edit = func(j *api.Job) { j.TaskGroups[0].RestartPolicy.Attempts = new(0) }
	tasks := scenario.RunJobs(t, client, job("steady"), job("crashes"), job("stopped"), fragile)
	steady, crashes, stopped, fails := tasks[0], tasks[1], tasks[2], tasks[3]

	// A crash on a link that hangs, before anyone has noticed.
	c.Links().Stall()
	must.NoError(t, crashes.Crash())
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, crashes))
	c.Links().Refuse()

	// Restoring registers every service again.
	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	must.NoError(t, crashes.Crash())
	scenario.Eventually(t, scenario.Patience, scenario.Running(3, crashes))
	must.NoError(t, fails.Crash())
	must.NoError(t, c.StopJob(ctx, stopped.JobID))
	scenario.Consistently(t, 6*time.Second, scenario.Running(1, steady, stopped), scenario.Running(3, crashes))

	// With these gone from the servers, only a queued write brings them back.
	for _, name := range []string{"steady-group", "steady-task", "crashes-task"} {
		instances, _, err := c.API().Services().Get(name, nil)
		must.NoError(t, err)
		must.SliceLen(t, 1, instances)
		_, err = c.API().Services().Delete(name, instances[0].ID, nil)
		must.NoError(t, err)
	}
	c.Links().Flow()
	want := scenario.NomadCatalogIs(c, "steady-group", "steady-task", "crashes-group", "crashes-task")
	scenario.Eventually(t, scenario.Patience, want, scenario.Dead(stopped, fails))
	scenario.Consistently(t, 2*time.Second, want, scenario.Running(1, steady), scenario.Running(3, crashes))
}

// The servers replace a pending allocation if its node misses a heartbeat, so a
// report that a restart has outdated must not reach them.
func TestAReconnectDoesNotMakeARunningTaskPending(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{ServerHCL: scenario.LongGrace})
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	task := scenario.RunJob(t, client, cluster.Job{Name: "app"})
	scenario.Eventually(t, scenario.Patience, scenario.ServersSeeLatestStart(t, task))

	scenario.CutAndNotice(t, c, client)
	must.NoError(t, task.Crash())
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, task))
	c.Links().Flow()
	scenario.Consistently(t, 5*time.Second, scenario.ServersSeeLatestStart(t, task))
}

// Not parallel: other clusters can starve this one of CPU, so that each call of
// the reconnect takes half a second, and the promised times measure the machine.
// The GNUmakefile keeps the other packages away too.
func TestReconnectIsPrompt(t *testing.T) {
	reconnectIsPrompt(t, programs.Nomad)
}

func reconnectIsPrompt(t *testing.T, nomad string) {
	c := scenario.StartCluster(t, cluster.Options{Nomad: nomad, Consul: true, ShortHeartbeats: true})
	ctx := t.Context()
	put := func(value string) {
		scenario.PutVariable(t, c, "app", value)
		must.NoError(t, c.Consul.Put(ctx, "app", value))
	}
	put("one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	jobs := scenario.Readers("app", "app")[:2]
	for i := range jobs {
		jobs[i].Templates[0].ChangeMode = "noop"
	}
	tasks := scenario.RunJobs(t, client, jobs...)

	for _, outage := range []struct {
		name      string
		cut, mend func()
	}{
		{"refused", c.Links().Refuse, c.Links().Flow},
		{"dropped", c.Links().Stall, c.Links().FlowNewOnly},
	} {
		outage.cut()
		put(outage.name)
		scenario.Eventually(t, scenario.Patience, scenario.ServersSeeNode(t, client, api.NodeStatusDisconnected),
			scenario.UpstreamsAre(t, client, structs.UpstreamDown, structs.KindNomad, structs.KindConsul))
		outage.mend()
		mended := time.Now()
		scenario.WithinOf(t, mended, 3*time.Second, outage.name+": ready", scenario.ServersSeeNode(t, client, api.NodeStatusReady))
		scenario.WithinOf(t, mended, 5*time.Second, outage.name+": rendered", scenario.Rendered(outage.name, tasks...))
		scenario.Eventually(t, scenario.Patience, scenario.ServersSeeLatestStart(t, tasks...))
		must.NoError(t, scenario.Running(1, tasks...)())
	}
}
