package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// TestStockNomadKillsTasksInOutages is the control for the other scenarios: it
// shows that this cluster's cuts and retries do kill a task without Holdover.
func TestStockNomadKillsTasksInOutages(t *testing.T) {
	t.Parallel()
	for _, acls := range []bool{false, true} {
		t.Run(fmt.Sprintf("acls=%t", acls), func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			c := startCluster(t, cluster.Options{Vault: true, Consul: true, ACLs: acls})
			must.NoError(t, c.PutVariable(ctx, "app", map[string]string{"value": "one"}))
			must.NoError(t, c.Consul.Put(ctx, "app", "one"))
			must.NoError(t, c.Vault.PutKV1(ctx, "app", map[string]string{"value": "one"}))

			client := startClient(t, c, cluster.ClientOptions{})
			plain := runJob(t, client, cluster.Job{Name: "plain", Templates: templates("one")})
			tasks := runJobs(t, client,
				cluster.Job{Name: "nomad", Templates: templates(`{{ with nomadVar "app" }}{{ .value }}{{ end }}`)},
				cluster.Job{Name: "consul", Templates: templates(`{{ key "app" }}`)},
				cluster.Job{Name: "vault", Vault: true, Templates: templates(`{{ with secret "kv1/app" }}{{ .Data.value }}{{ end }}`)},
			)
			nomad, consul, vault := tasks[0], tasks[1], tasks[2]
			eventually(t, patience, running(1, tasks...), rendered("one", tasks...))

			c.Consul.Link.Refuse()
			eventually(t, patience, dead(consul), running(1, nomad, vault, plain))

			c.Vault.Link.Refuse()
			eventually(t, patience, dead(vault), running(1, nomad, plain))

			c.ServerLinks().Refuse()
			eventually(t, patience, dead(nomad), running(1, plain))

			// They have failed for good, and are not between two starts.
			c.Links().Flow()
			eventually(t, patience, eachTask(tasks, func(task *cluster.Task) error {
				state, err := task.State(ctx)
				if err == nil && !state.Failed {
					err = fmt.Errorf("is %s and has not failed", state.State)
				}
				return err
			}))
			consistently(t, time.Second, dead(tasks...), running(1, plain))
		})
	}
}
