package outage

import (
	"fmt"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

// TestStockNomadKillsTasksInOutages is the control for the other scenarios: it
// shows that this cluster's cuts and retries do kill a task without Holdover.
func TestStockNomadKillsTasksInOutages(t *testing.T) {
	t.Parallel()
	for _, acls := range []bool{false, true} {
		t.Run(fmt.Sprintf("acls=%t", acls), func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, ACLs: acls})
			must.NoError(t, c.PutVariable(ctx, "app", map[string]string{"value": "one"}))
			must.NoError(t, c.Consul.Put(ctx, "app", "one"))
			must.NoError(t, c.Vault.PutKV1(ctx, "app", map[string]string{"value": "one"}))

			client := scenario.StartClient(t, c, cluster.ClientOptions{})
			plain := scenario.RunJob(t, client, cluster.Job{Name: "plain", Templates: scenario.Templates("one")})
			tasks := scenario.RunJobs(t, client,
				cluster.Job{Name: "nomad", Templates: scenario.Templates(`{{ with nomadVar "app" }}{{ .value }}{{ end }}`)},
				cluster.Job{Name: "consul", Templates: scenario.Templates(`{{ key "app" }}`)},
				cluster.Job{Name: "vault", Vault: true, Templates: scenario.Templates(`{{ with secret "kv1/app" }}{{ .Data.value }}{{ end }}`)},
			)
			nomad, consul, vault := tasks[0], tasks[1], tasks[2]
			scenario.Eventually(t, scenario.Patience, scenario.Running(1, tasks...), scenario.Rendered("one", tasks...))

			c.Consul.Link.Refuse()
			scenario.Eventually(t, scenario.Patience, scenario.Dead(consul), scenario.Running(1, nomad, vault, plain))

			c.Vault.Link.Refuse()
			scenario.Eventually(t, scenario.Patience, scenario.Dead(vault), scenario.Running(1, nomad, plain))

			c.ServerLinks().Refuse()
			scenario.Eventually(t, scenario.Patience, scenario.Dead(nomad), scenario.Running(1, plain))

			// They have failed for good, and are not between two starts.
			c.Links().Flow()
			scenario.Eventually(t, scenario.Patience, scenario.EachTask(tasks, func(task *cluster.Task) error {
				state, err := task.State(ctx)
				if err == nil && !state.Failed {
					err = fmt.Errorf("is %s and has not failed", state.State)
				}
				return err
			}))
			scenario.Consistently(t, time.Second, scenario.Dead(tasks...), scenario.Running(1, plain))
		})
	}
}
