package e2e

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestAdoptAndLeave(t *testing.T) {
	t.Parallel()
	adoptAndLeave(t, cluster.Options{Vault: true, Consul: true, ACLs: true})
}

// adoptAndLeave switches a node with running tasks to Holdover and back.
func adoptAndLeave(t *testing.T, options cluster.Options) {
	ctx := t.Context()
	c := startCluster(t, options)
	putEverywhere(t, c, "app", "one")
	client := startClient(t, c, cluster.ClientOptions{})
	tasks := runJobs(t, client, readers("app", "app")...)

	client.Options.Holdover = holdoverBinary(t)
	must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	eventually(t, patience, tasksAre(t, client, structs.StateFresh, tasks...), readersAreCached(t, client))
	consistently(t, 2*time.Second, running(1, tasks...))

	// Only the cache can bring the files back, and Nomad restarts their tasks.
	c.Links().Refuse()
	eventually(t, patience, tasksAre(t, client, structs.StateStale, tasks...))
	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	consistently(t, 5*time.Second, running(1, tasks...))
	must.NoError(t, client.Stop(ctx, syscall.SIGTERM))
	for _, task := range tasks {
		must.NoError(t, os.Remove(task.RenderedPath(0)))
	}
	must.NoError(t, client.Start(ctx))
	eventually(t, patience, rendered("one", tasks...), running(2, tasks...))

	for _, task := range tasks {
		stock, ours := task.Starts()[0].Env, task.Starts()[1].Env
		must.MapEq(t, stock, ours)
	}

	c.Links().Flow()
	eventually(t, patience, tasksAre(t, client, structs.StateFresh, tasks...))
	client.Options.Holdover = ""
	must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	consistently(t, 4*time.Second, running(2, tasks...))
	putEverywhere(t, c, "app", "two")
	eventually(t, patience, rendered("two", tasks...), running(3, tasks...))
}

// readersAreCached holds once the tasks of readers have all been answered.
func readersAreCached(t *testing.T, client *cluster.Client) condition {
	return func() error {
		status, err := readStatus(t, client)
		// A token check and a variable, a key, a preflight and a secret.
		if err == nil && status.Cache.Entries < 5 {
			return fmt.Errorf("%d answers are cached", status.Cache.Entries)
		}
		return err
	}
}
