//go:build full

package edge

import (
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

// Nomad waits for the servers only at its first start after a reboot. At the next, all
// that keeps a task from running on two nodes is that its templates get no answer.
func TestFullATaskThatDiedWithTheMachineWaitsThroughAnyRestart(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
	scenario.PutEverywhere(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	tuned := scenario.StartClient(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
	system := scenario.VariableReader("system", "app")
	system.Edit = scenario.AsSystemJob
	tasks := scenario.RunJobs(t, client, append(scenario.Readers("ours", "app"), system, scenario.VariableReader("stopped", "app"), scenario.Readers("stopped", "app")[2])...)
	control, stopped := scenario.RunJobs(t, tuned, scenario.Readers("tuned", "app")...), tasks[4:]
	scenario.Eventually(t, scenario.Patience, scenario.ServersSeeLatestStart(t, tasks...))

	c.Links().Refuse()
	must.NoError(t, client.PowerOff(ctx))
	must.NoError(t, tuned.PowerOff(ctx))
	must.NoError(t, c.StopJob(ctx, "stopped-nomad"))
	must.NoError(t, c.StopJob(ctx, "stopped-vault"))
	dead := scenario.Dead(slices.Concat(tasks, control)...)
	for range 3 {
		must.NoError(t, client.Start(ctx))
		must.NoError(t, tuned.Start(ctx))
		scenario.Eventually(t, scenario.Patience, dead, scenario.TasksAre(t, client, structs.StateBlocked, tasks...))
		scenario.Consistently(t, 5*time.Second, dead)
		must.NoError(t, client.Stop(ctx, syscall.SIGKILL))
		must.NoError(t, tuned.Stop(ctx, syscall.SIGKILL))
	}

	// The servers' word is enough: Consul and Vault are still away.
	must.NoError(t, client.Start(ctx))
	c.ServerLinks().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, tasks[:4]...), scenario.ServersSayAlloc(t, api.AllocClientStatusComplete, stopped...))
	must.NoError(t, scenario.Dead(stopped...)())
}

func TestFullOneJobsConsulQueriesDoNotHarmAnothers(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Consul: true})
	for _, key := range []string{"app", "private"} {
		must.NoError(t, c.Consul.Put(ctx, key, "one"))
	}
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	optedOut := scenario.Readers("out", "private")[1]
	optedOut.Meta = scenario.MetaStaleOK("false")
	tidy := cluster.Job{Name: "tidy", Templates: scenario.Templates(`{{ key (print "a" "pp") }}`), Edit: func(job *api.Job) {
		withPoststop(job)
		job.TaskGroups[0].Tasks[0].Templates = nil
	}}
	scenario.RunJob(t, client, optedOut)
	status, err := scenario.ReadStatus(t, client)
	must.NoError(t, err)
	must.Zero(t, status.Cache.Entries)
	task := scenario.RunJobs(t, client, scenario.Readers("app", "app")[1], tidy)[0]

	c.Consul.Link.Refuse()
	must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	scenario.Crash(t, task)
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, task))

	// Once its turn has come, it could be the one asking.
	must.NoError(t, c.StopJob(ctx, "tidy"))
	scenario.Eventually(t, scenario.Patience, scenario.Logged(client, "task is blocked"))
	must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateBlocked, task))
	scenario.MustPrint(t, scenario.Holdover(t, client, "status"), 2, `which task "tidy" of allocation \w+ could be asking`)
}
