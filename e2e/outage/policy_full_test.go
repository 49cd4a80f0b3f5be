//go:build full

package outage

import (
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestFullAnUpstreamCanBeLeftAlone(t *testing.T) {
	t.Parallel()
	for alone, kind := range map[int]structs.Kind{1: structs.KindConsul, 2: structs.KindVault} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
			scenario.PutEverywhere(t, c, "app", "one")
			client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: "stale_" + string(kind) + " = false"})
			jobs := scenario.Readers("app", "app")
			unprotected := scenario.RunJob(t, client, jobs[alone])
			status, err := scenario.ReadStatus(t, client)
			must.NoError(t, err)
			must.Zero(t, status.Cache.Entries)
			must.SliceLen(t, 2, status.Upstreams)
			for _, u := range status.Upstreams {
				must.NotEq(t, kind, u.Kind)
			}
			protected := scenario.RunJobs(t, client, jobs[0], jobs[3-alone])

			c.Links().Refuse()
			scenario.Consistently(t, scenario.PastRetries, scenario.Running(1, protected...))
			scenario.Eventually(t, scenario.Patience, scenario.Dead(unprotected))
		})
	}
}

// The node's own limit, on Consul and Vault. Consul has no ACLs here, so its
// queries belong to the node.
func TestFullPastTheNodesLimit(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, settings string) (*cluster.Cluster, *cluster.Client, []*cluster.Task) {
		t.Parallel()
		c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
		scenario.PutEverywhere(t, c, "app", "one")
		client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: "stale_limit = \"15s\"\n" + settings})
		tasks := scenario.RunJobs(t, client, scenario.Readers("app", "app")[1:]...)
		c.Consul.Link.Refuse()
		c.Vault.Link.Refuse()
		scenario.Consistently(t, 10*time.Second, scenario.Running(1, tasks...))
		return c, client, tasks
	}
	t.Run("waiting", func(t *testing.T) {
		c, client, tasks := start(t, "")
		scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateExpired, tasks...))
		scenario.Consistently(t, scenario.PastRetries, scenario.Running(1, tasks...), scenario.Rendered("one", tasks...))
		must.NoError(t, client.Restart(t.Context(), syscall.SIGTERM))
		scenario.Eventually(t, 10*time.Second, scenario.TasksAre(t, client, structs.StateExpired, tasks...))
		scenario.Crash(t, tasks...)
		scenario.Eventually(t, scenario.Patience, scenario.Running(2, tasks...), scenario.TasksAre(t, client, structs.StateExpired, tasks...))

		// A longer limit counts from the same beginning.
		client.Options.Template = `stale_limit = "1h"`
		must.NoError(t, client.Restart(t.Context(), syscall.SIGTERM))
		for _, task := range tasks {
			scenario.Eventually(t, scenario.Patience, scenario.AllocStatusShows(t, c.Nomad, task, "Stale", "Expired", "Stale"), scenario.Running(2, task))
		}

		c.Links().Flow()
		scenario.Eventually(t, scenario.Patience, scenario.ServersHaveEvent(t, structs.EventFresh, tasks...), scenario.Running(2, tasks...))
		for _, task := range tasks {
			must.NoError(t, scenario.AllocStatusShows(t, c.Nomad, task, "Stale", "Expired", "Stale", "Fresh")())
		}
	})
	t.Run("failing", func(t *testing.T) {
		c, _, tasks := start(t, "exit_on_retry_failure = true")
		scenario.Eventually(t, scenario.Patience, scenario.Dead(tasks...), scenario.ServersSayAlloc(t, "failed", tasks...))
		must.NoError(t, scenario.AllocStatusShows(t, c.Nomad, tasks[1], "Stale", "Expired")())
	})
}
