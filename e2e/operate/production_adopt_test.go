package operate

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestAdoptAndLeave(t *testing.T) {
	t.Parallel()
	adoptAndLeave(t, cluster.Options{Vault: true, Consul: true, ACLs: true})
}

// adoptAndLeave switches a node with running tasks to Holdover and back.
func adoptAndLeave(t *testing.T, options cluster.Options) {
	ctx := t.Context()
	c := scenario.StartCluster(t, options)
	scenario.PutEverywhere(t, c, "app", "one")
	client := scenario.StartClient(t, c, cluster.ClientOptions{})
	tasks := scenario.RunJobs(t, client, scenario.Readers("app", "app")...)

	client.Options.Holdover = scenario.HoldoverBinary(t)
	must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateFresh, tasks...), readersAreCached(t, client))
	scenario.Consistently(t, 2*time.Second, scenario.Running(1, tasks...))

	// Only the cache can bring the files back, and Nomad restarts their tasks.
	c.Links().Refuse()
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateStale, tasks...))
	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	scenario.Consistently(t, 5*time.Second, scenario.Running(1, tasks...))
	must.NoError(t, client.Stop(ctx, syscall.SIGTERM))
	for _, task := range tasks {
		must.NoError(t, os.Remove(task.RenderedPath(0)))
	}
	must.NoError(t, client.Start(ctx))
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("one", tasks...), scenario.Running(2, tasks...))

	for _, task := range tasks {
		stock, ours := task.Starts()[0].Env, task.Starts()[1].Env
		must.MapEq(t, stock, ours)
	}

	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateFresh, tasks...))
	client.Options.Holdover = ""
	must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	scenario.Consistently(t, 4*time.Second, scenario.Running(2, tasks...))
	scenario.PutEverywhere(t, c, "app", "two")
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("two", tasks...), scenario.Running(3, tasks...))
}

// readersAreCached holds once the tasks of readers have all been answered.
func readersAreCached(t *testing.T, client *cluster.Client) scenario.Condition {
	return func() error {
		status, err := scenario.ReadStatus(t, client)
		// A token check and a variable, a key, a preflight and a secret.
		if err == nil && status.Cache.Entries < 5 {
			return fmt.Errorf("%d answers are cached", status.Cache.Entries)
		}
		return err
	}
}
