package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/programs"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestServiceWritesWaitForTheServers(t *testing.T) {
	t.Parallel()
	serviceWritesWaitForTheServers(t, programs.Nomad)
}

func serviceWritesWaitForTheServers(t *testing.T, nomad string) {
	ctx := t.Context()
	c := startCluster(t, cluster.Options{Nomad: nomad, ACLs: true, ServerHCL: longGrace})
	client := startHoldover(t, c, cluster.ClientOptions{})
	job := func(name string) cluster.Job {
		return cluster.Job{Name: name, Services: []string{name + "-group"}, TaskServices: []string{name + "-task"}}
	}
	fragile := job("fails")
	fragile.Edit = func(j *api.Job) { j.TaskGroups[0].RestartPolicy.Attempts = new(0) }
	tasks := runJobs(t, client, job("steady"), job("crashes"), job("stopped"), fragile)
	steady, crashes, stopped, fails := tasks[0], tasks[1], tasks[2], tasks[3]

	// A crash on a link that hangs, before anyone has noticed.
	c.Links().Stall()
	must.NoError(t, crashes.Crash())
	eventually(t, patience, running(2, crashes))
	c.Links().Refuse()

	// Restoring registers every service again.
	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	must.NoError(t, crashes.Crash())
	eventually(t, patience, running(3, crashes))
	must.NoError(t, fails.Crash())
	must.NoError(t, c.StopJob(ctx, stopped.JobID))
	consistently(t, 6*time.Second, running(1, steady, stopped), running(3, crashes))

	// With these gone from the servers, only a queued write brings them back.
	for _, name := range []string{"steady-group", "steady-task", "crashes-task"} {
		instances, _, err := c.API().Services().Get(name, nil)
		must.NoError(t, err)
		must.SliceLen(t, 1, instances)
		_, err = c.API().Services().Delete(name, instances[0].ID, nil)
		must.NoError(t, err)
	}
	c.Links().Flow()
	want := nomadCatalogIs(c, "steady-group", "steady-task", "crashes-group", "crashes-task")
	eventually(t, patience, want, dead(stopped, fails))
	consistently(t, 2*time.Second, want, running(1, steady), running(3, crashes))
}

// The servers replace a pending allocation if its node misses a heartbeat, so a
// report that a restart has outdated must not reach them.
func TestAReconnectDoesNotMakeARunningTaskPending(t *testing.T) {
	t.Parallel()
	c := startCluster(t, cluster.Options{ServerHCL: longGrace})
	client := startHoldover(t, c, cluster.ClientOptions{})
	task := runJob(t, client, cluster.Job{Name: "app"})
	eventually(t, patience, serversSeeLatestStart(t, task))

	cutAndNotice(t, c, client)
	must.NoError(t, task.Crash())
	eventually(t, patience, running(2, task))
	c.Links().Flow()
	consistently(t, 5*time.Second, serversSeeLatestStart(t, task))
}

// Not parallel: other clusters can starve this one of CPU, so that each call of
// the reconnect takes half a second, and the promised times measure the machine.
func TestReconnectIsPrompt(t *testing.T) {
	reconnectIsPrompt(t, programs.Nomad)
}

func reconnectIsPrompt(t *testing.T, nomad string) {
	c := startCluster(t, cluster.Options{Nomad: nomad, Consul: true, ShortHeartbeats: true})
	ctx := t.Context()
	put := func(value string) {
		putEdgeValue(t, c, "app", value)
		must.NoError(t, c.Consul.Put(ctx, "app", value))
	}
	put("one")
	client := startHoldover(t, c, cluster.ClientOptions{})
	jobs := readers("app", "app")[:2]
	for i := range jobs {
		jobs[i].Templates[0].ChangeMode = "noop"
	}
	tasks := runJobs(t, client, jobs...)

	for _, outage := range []struct {
		name      string
		cut, mend func()
	}{
		{"refused", c.Links().Refuse, c.Links().Flow},
		{"dropped", c.Links().Stall, c.Links().FlowNewOnly},
	} {
		outage.cut()
		put(outage.name)
		eventually(t, patience, serversSeeNode(t, client, api.NodeStatusDisconnected),
			upstreamsAre(t, client, structs.UpstreamDown, structs.KindNomad, structs.KindConsul))
		outage.mend()
		mended := time.Now()
		withinOf(t, mended, 3*time.Second, outage.name+": ready", serversSeeNode(t, client, api.NodeStatusReady))
		withinOf(t, mended, 5*time.Second, outage.name+": rendered", rendered(outage.name, tasks...))
		eventually(t, patience, serversSeeLatestStart(t, tasks...))
		must.NoError(t, running(1, tasks...)())
	}
}
