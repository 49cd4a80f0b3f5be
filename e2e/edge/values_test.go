package edge

import (
	"maps"
	"slices"
	"strings"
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

const secretVariable = "FROM_SECRET"

// withSecretBlock puts the Nomad variable "app" in the task's environment.
func withSecretBlock(spec *api.Job) {
	task := spec.TaskGroups[0].Tasks[0]
	task.Secrets = []*api.Secret{{Name: "s", Provider: "nomad", Path: "app"}}
	task.Env = map[string]string{secretVariable: "${secret.s.value}"}
}

func TestASecretBlockKeepsItsValueThroughARestartAndAPowerCut(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{ServerHCL: scenario.LongGrace})
	scenario.PutVariable(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.StaleRebootOn})
	stock := scenario.StartClient(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
	tasks := scenario.RunJobs(t, client, cluster.Job{Name: "app", Edit: withSecretBlock}, cluster.Job{Name: "purged", Edit: withSecretBlock})
	task, purged := tasks[0], tasks[1]
	control := scenario.RunJob(t, stock, cluster.Job{Name: "control", Edit: withSecretBlock})

	scenario.CutAndNotice(t, c, client)
	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	must.NoError(t, stock.Restart(ctx, syscall.SIGKILL))
	scenario.Crash(t, task, control)
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, task, control))
	must.Eq(t, "${secret.s.value}", control.Env(secretVariable))

	must.Zero(t, scenario.Holdover(t, client, "cache", "purge", purged.AllocID).ExitCode)
	must.NoError(t, client.Reboot(ctx))
	scenario.Eventually(t, scenario.Patience, scenario.Running(3, task))
	scenario.Consistently(t, time.Second, scenario.Dead(purged))
	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, purged))
	for _, start := range append(task.Starts(), purged.Starts()...) {
		must.Eq(t, "one", start.Env[secretVariable])
	}
}

func TestNoTaskGoesBackAfterAShortRunOfStockNomad(t *testing.T) {
	t.Parallel()
	noTaskGoesBackAfterAShortRunOfStockNomad(t, programs.Nomad)
}

func noTaskGoesBackAfterAShortRunOfStockNomad(t *testing.T, nomad string) {
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Nomad: nomad, ServerHCL: scenario.LongGrace})
	scenario.PutVariable(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
	stock := scenario.StartClient(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
	tasks := []*cluster.Task{
		scenario.RunJob(t, client, scenario.VariableReader("app", "app")), scenario.RunJob(t, stock, scenario.VariableReader("control", "app")),
	}

	// A kill alone keeps the cache, and the proof of that never reaches the servers.
	scenario.CutAndNotice(t, c, client)
	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateStale, tasks[0]))
	must.StrNotContains(t, client.Log(), "without Holdover")
	node, err := client.Node(ctx)
	must.NoError(t, err)
	must.StrNotContains(t, strings.Join(slices.Collect(maps.Keys(node.Meta)), " "), "holdover_run")

	must.NoError(t, client.Stop(ctx, syscall.SIGKILL))
	c.Links().Flow()
	client.Options.Holdover = ""
	must.NoError(t, client.Start(ctx))
	scenario.PutVariable(t, c, "app", "two")
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("two", tasks...))

	c.Links().Refuse()
	client.Options.Holdover = scenario.HoldoverBinary(t)
	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	must.NoError(t, stock.Restart(ctx, syscall.SIGKILL))
	scenario.Consistently(t, 5*time.Second, scenario.Rendered("two", tasks...))
	must.NoError(t, scenario.Logged(client, "without Holdover")())
}
