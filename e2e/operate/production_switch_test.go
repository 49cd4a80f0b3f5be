//go:build full

package operate

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestFullSwitchOverInAnOutageThatEndsForServersFirst(t *testing.T) {
	t.Parallel()
	switchOverInAnOutage(t, func(c *cluster.Cluster, client *cluster.Client, tasks []*cluster.Task) {
		c.ServerLinks().Flow()
		scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateFresh, tasks[0]))
		scenario.Consistently(t, 10*time.Second, scenario.Running(1, tasks...))
	})
}

func TestFullSwitchOverInAnOutageThatEndsAtOnce(t *testing.T) {
	t.Parallel()
	switchOverInAnOutage(t, func(*cluster.Cluster, *cluster.Client, []*cluster.Task) {})
}

// switchOverInAnOutage starts Holdover with nothing cached. The templates can
// only wait, where stock Nomad would kill their tasks. first runs before all the
// links come back.
func switchOverInAnOutage(t *testing.T, first func(*cluster.Cluster, *cluster.Client, []*cluster.Task)) {
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, ACLs: true})
	scenario.PutEverywhere(t, c, "app", "one")
	must.NoError(t, c.Vault.PutKV2(ctx, "app", map[string]string{"value": "one"}))
	client := scenario.StartClient(t, c, cluster.ClientOptions{})
	// KV version 2 is read only after a preflight, which is asked once.
	tasks := scenario.RunJobs(t, client, append(scenario.Readers("app", "app"), cluster.Job{
		Name: "kv2", Vault: true, Templates: scenario.Templates(`{{ with secret "kv2/app" }}{{ .Data.data.value }}{{ end }}`),
	})...)

	must.NoError(t, client.Stop(ctx, syscall.SIGTERM))
	c.Links().Refuse()
	client.Options.Holdover = scenario.HoldoverBinary(t)
	must.NoError(t, client.Start(ctx))
	scenario.Consistently(t, scenario.PastRetries, scenario.Running(1, tasks...), scenario.Rendered("one", tasks...))
	must.StrContains(t, scenario.Holdover(t, client, "status", "-json").Stdout, "not-adopted")

	first(c, client, tasks)
	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamUp, scenario.AllKinds...), scenario.TasksAre(t, client, structs.StateFresh, tasks...))
	scenario.Consistently(t, 3*time.Second, scenario.Running(1, tasks...), scenario.Rendered("one", tasks...))

	// From now on they are protected like any other.
	c.Links().Refuse()
	must.NoError(t, client.Stop(ctx, syscall.SIGKILL))
	for _, task := range tasks {
		must.NoError(t, os.Remove(task.RenderedPath(0)))
	}
	must.NoError(t, client.Start(ctx))
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("one", tasks...), scenario.Running(2, tasks...))
}
