//go:build full

package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestFullAnUpstreamCanBeLeftAlone(t *testing.T) {
	t.Parallel()
	for alone, kind := range map[int]structs.Kind{1: structs.KindConsul, 2: structs.KindVault} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, cluster.Options{Vault: true, Consul: true})
			putEverywhere(t, c, "app", "one")
			client := startHoldover(t, c, cluster.ClientOptions{Template: "stale_" + string(kind) + " = false"})
			jobs := readers("app", "app")
			unprotected := runJob(t, client, jobs[alone])
			status, err := readStatus(t, client)
			must.NoError(t, err)
			must.Zero(t, status.Cache.Entries)
			must.SliceLen(t, 2, status.Upstreams)
			for _, u := range status.Upstreams {
				must.NotEq(t, kind, u.Kind)
			}
			protected := runJobs(t, client, jobs[0], jobs[3-alone])

			c.Links().Refuse()
			consistently(t, pastRetries, running(1, protected...))
			eventually(t, patience, dead(unprotected))
		})
	}
}

// The node's own limit, on Consul and Vault. Consul has no ACLs here, so its
// queries belong to the node.
func TestFullPastTheNodesLimit(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, settings string) (*cluster.Cluster, *cluster.Client, []*cluster.Task) {
		t.Parallel()
		c := startCluster(t, cluster.Options{Vault: true, Consul: true})
		putEverywhere(t, c, "app", "one")
		client := startHoldover(t, c, cluster.ClientOptions{Template: "stale_limit = \"15s\"\n" + settings})
		tasks := runJobs(t, client, readers("app", "app")[1:]...)
		c.Consul.Link.Refuse()
		c.Vault.Link.Refuse()
		consistently(t, 10*time.Second, running(1, tasks...))
		return c, client, tasks
	}
	t.Run("waiting", func(t *testing.T) {
		c, client, tasks := start(t, "")
		eventually(t, patience, tasksAre(t, client, structs.StateExpired, tasks...))
		consistently(t, pastRetries, running(1, tasks...), rendered("one", tasks...))
		must.NoError(t, client.Restart(t.Context(), syscall.SIGTERM))
		eventually(t, 10*time.Second, tasksAre(t, client, structs.StateExpired, tasks...))
		eventually(t, patience, statusWarns(t, client, "unsupervised", tasks[0].AllocID), statusWarns(t, client, "unsupervised", tasks[1].AllocID))

		// The runbook's way out: a longer limit puts Nomad back in charge.
		client.Options.Template = `stale_limit = "1h"`
		must.NoError(t, client.Restart(t.Context(), syscall.SIGTERM))
		for _, task := range tasks {
			eventually(t, patience, allocStatusShows(t, c.Nomad, task, "Stale", "Expired", "Stale"), running(1, task))
			must.NoError(t, task.Crash())
		}
		eventually(t, patience, running(2, tasks...))

		c.Links().Flow()
		eventually(t, patience, serversHaveEvent(t, structs.EventFresh, tasks...), running(2, tasks...))
		for _, task := range tasks {
			must.NoError(t, allocStatusShows(t, c.Nomad, task, "Stale", "Expired", "Stale", "Fresh")())
		}
	})
	t.Run("failing", func(t *testing.T) {
		c, _, tasks := start(t, "exit_on_retry_failure = true")
		eventually(t, patience, dead(tasks...), serversSayAlloc(t, "failed", tasks...))
		must.NoError(t, allocStatusShows(t, c.Nomad, tasks[1], "Stale", "Expired")())
	})
}
