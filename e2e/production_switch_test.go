//go:build full

package e2e

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestFullSwitchOverInAnOutageThatEndsForServersFirst(t *testing.T) {
	t.Parallel()
	switchOverInAnOutage(t, func(c *cluster.Cluster, client *cluster.Client, tasks []*cluster.Task) {
		c.ServerLinks().Flow()
		eventually(t, patience, tasksAre(t, client, structs.StateFresh, tasks[0]))
		consistently(t, 10*time.Second, running(1, tasks...))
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
	c := startCluster(t, cluster.Options{Vault: true, Consul: true, ACLs: true})
	putEverywhere(t, c, "app", "one")
	must.NoError(t, c.Vault.PutKV2(ctx, "app", map[string]string{"value": "one"}))
	client := startClient(t, c, cluster.ClientOptions{})
	// KV version 2 is read only after a preflight, which is asked once.
	tasks := runJobs(t, client, append(readers("app", "app"), cluster.Job{
		Name: "kv2", Vault: true, Templates: templates(`{{ with secret "kv2/app" }}{{ .Data.data.value }}{{ end }}`),
	})...)

	must.NoError(t, client.Stop(ctx, syscall.SIGTERM))
	c.Links().Refuse()
	client.Options.Holdover = holdoverBinary(t)
	must.NoError(t, client.Start(ctx))
	consistently(t, pastRetries, running(1, tasks...), rendered("one", tasks...))
	must.StrContains(t, holdover(t, client, "status", "-json").Stdout, "not-adopted")

	first(c, client, tasks)
	c.Links().Flow()
	eventually(t, patience, upstreamsAre(t, client, structs.UpstreamUp, allKinds...), tasksAre(t, client, structs.StateFresh, tasks...))
	consistently(t, 3*time.Second, running(1, tasks...), rendered("one", tasks...))

	// From now on they are protected like any other.
	c.Links().Refuse()
	must.NoError(t, client.Stop(ctx, syscall.SIGKILL))
	for _, task := range tasks {
		must.NoError(t, os.Remove(task.RenderedPath(0)))
	}
	must.NoError(t, client.Start(ctx))
	eventually(t, patience, rendered("one", tasks...), running(2, tasks...))
}
