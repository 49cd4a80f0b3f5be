//go:build full

package e2e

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
)

// Both clients are put through the same steps, with the same expectations.
func TestFullStaleReadsWorkWithoutALeaderAsOnStock(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T, *cluster.Cluster, cluster.ClientOptions) *cluster.Client{
		"stock": startClient, "holdover": startHoldover,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			c := startCluster(t, cluster.Options{Servers: 3})
			putEdgeValue(t, c, "app", "one")
			client := start(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
			job := followers("opted-out", "app")[0]
			job.Meta = metaStaleOK("false")
			task := runJob(t, client, job)
			read := func(stale bool) condition {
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
			consistently(t, 20*time.Second, running(1, task))

			// A call may go to a dead server first, so each gets several tries.
			must.Error(t, read(false)())
			eventually(t, 30*time.Second, read(true))

			// The task has nothing in the cache, so its file can only come from the server.
			must.NoError(t, client.Stop(ctx, syscall.SIGTERM))
			must.NoError(t, os.Remove(task.RenderedPath(0)))
			must.NoError(t, client.Start(ctx))
			eventually(t, patience, rendered("one", task), running(1, task))
			eventually(t, 30*time.Second, read(true))
		})
	}
}
