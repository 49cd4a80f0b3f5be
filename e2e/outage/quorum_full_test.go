//go:build full

package outage

import (
	"context"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

// Both clients are put through the same steps, with the same expectations.
func TestFullStaleReadsWorkWithoutALeaderAsOnStock(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T, *cluster.Cluster, cluster.ClientOptions) *cluster.Client{
		"stock": scenario.StartClient, "holdover": scenario.StartHoldover,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			c := scenario.StartCluster(t, cluster.Options{Servers: 3})
			scenario.PutVariable(t, c, "app", "one")
			client := start(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
			job := scenario.Followers("opted-out", "app")[0]
			job.Meta = scenario.MetaStaleOK("false")
			task := scenario.RunJob(t, client, job)
			read := func(stale bool) scenario.Condition {
				return func() error {
					ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
					defer cancel()
					variable, _, err := client.API.Variables().Read("app", (&api.QueryOptions{AllowStale: stale}).WithContext(ctx))
					if err == nil {
						must.Eq(t, "one", variable.Items["value"])
					}
					return err
				}
			}
			must.NoError(t, read(false)())

			leader, err := c.Leader(ctx)
			must.NoError(t, err)
			rest := slices.DeleteFunc(slices.Clone(c.Servers), func(s *cluster.Server) bool { return s == leader })
			must.NoError(t, leader.Stop(ctx, syscall.SIGKILL))
			must.NoError(t, rest[0].Stop(ctx, syscall.SIGKILL))
			scenario.Consistently(t, 20*time.Second, scenario.Running(1, task))

			// A call may go to a dead server first, so each gets several tries.
			must.Error(t, read(false)())
			scenario.Eventually(t, 30*time.Second, read(true))

			// The task has nothing in the cache, so its file can only come from the server.
			must.NoError(t, client.Stop(ctx, syscall.SIGTERM))
			must.NoError(t, os.Remove(task.RenderedPath(0)))
			must.NoError(t, client.Start(ctx))
			scenario.Eventually(t, scenario.Patience, scenario.Rendered("one", task), scenario.Running(1, task))
			scenario.Eventually(t, 30*time.Second, read(true))
		})
	}
}
