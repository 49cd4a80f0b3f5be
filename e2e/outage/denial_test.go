package outage

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/fleet"
	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// shortWatches has a watch notice a lost permission soon, since that alone does not end one.
const shortWatches = `block_query_wait = "3s"`

// deniable returns a reader for each way of being denied: a Nomad policy, a Consul
// policy, a Vault policy, and a deleted secret.
func deniable(prefix string) []cluster.Job {
	return append(scenario.Readers(prefix, "revoked"), scenario.Readers(prefix+"-deleted", "deleted")[2])
}

// deny takes away what deniable reads, and returns a way to give it back.
func deny(t *testing.T, c *cluster.Cluster, prefixes ...string) (mend func()) {
	ctx := t.Context()
	must.NoError(t, c.Vault.Delete(ctx, "kv1/deleted"))
	must.NoError(t, c.Vault.SetTaskRules(ctx, cluster.VaultTaskRules+`path "kv1/revoked" { capabilities = ["deny"] }`))
	must.NoError(t, c.Consul.SetTaskRules(ctx, cluster.ConsulTaskRules+`key "revoked" { policy = "deny" }`))
	mendPolicies := deletePolicies(t, c, prefixes...)
	return func() {
		must.NoError(t, c.Vault.SetTaskRules(ctx, cluster.VaultTaskRules))
		must.NoError(t, c.Consul.SetTaskRules(ctx, cluster.ConsulTaskRules))
		mendPolicies()
	}
}

func TestADenialEndsNoTaskAndAnAgentRestartChangesNothing(t *testing.T) {
	t.Parallel()
	scenario.StartFirst(t)
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, ACLs: true})
	scenario.PutEverywhere(t, c, "revoked", "one")
	scenario.PutEverywhere(t, c, "deleted", "one")
	port, err := c.ReservePort()
	must.NoError(t, err)
	metrics := fmt.Sprint("127.0.0.1:", port)
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: shortWatches, Args: []string{"-metrics-address=" + metrics}})
	tuned := scenario.StartClient(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries, Template: shortWatches})
	tasks, control := scenario.RunJobs(t, client, deniable("ours")...), scenario.RunJobs(t, tuned, deniable("tuned")...)
	strict := scenario.Readers("strict", "revoked")[2]
	strict.Meta = map[string]string{structs.MetaExitOnRetryFailure: "true"}
	exits := scenario.RunJob(t, client, strict)

	mend := deny(t, c, "ours", "tuned")
	kept := scenario.Running(1, slices.Concat(tasks, control)...)
	scenario.Eventually(t, scenario.Patience, kept, scenario.TasksAre(t, client, structs.StateDenied, tasks...), scenario.Dead(exits),
		scenario.ServersHaveEvent(t, structs.EventDenied, tasks...), scenario.ServersSayAlloc(t, api.AllocClientStatusFailed, exits))
	scenario.MustPrint(t, scenario.Holdover(t, client, "status"), 2, `4 denied`, `WARNING \(denied\): .*permission denied`, `WARNING \(denied\): .*deleted or missing`)
	scenario.MustPrint(t, scenario.Holdover(t, client, "alloc", "status", tasks[2].AllocID), 0, `secret "kv1/revoked" \(permission denied\) denied`)
	scenario.MustPrint(t, scenario.Holdover(t, client, "history"), 0, `permission denied`)
	must.StrContains(t, scenario.ScrapeMetrics(t, metrics), `holdover_tasks{state="denied"} 4`)
	scenario.Eventually(t, scenario.Patience, kept, func() error {
		got, err := fleet.Read(ctx, c.API(), fmt.Sprintf("ID == %q", client.NodeID()))
		if err == nil && got.Nodes[0].State != structs.NodeDenied {
			err = fmt.Errorf("the fleet calls the node %s", got.Nodes[0].State)
		}
		return err
	})
	late := scenario.SubmitJob(t, client, scenario.Readers("late", "revoked")[2])
	scenario.Eventually(t, scenario.Patience, kept, scenario.ServersSayAlloc(t, api.AllocClientStatusFailed, late))

	// Tuned stock never gets past its templates, and so does not notice a crash.
	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	must.NoError(t, tuned.Restart(ctx, syscall.SIGKILL))
	scenario.Eventually(t, scenario.Patience, kept, scenario.TasksAre(t, client, structs.StateDenied, tasks...))
	scenario.Crash(t, slices.Concat(tasks, control)...)
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, tasks...), scenario.Rendered("one", tasks...))
	scenario.Consistently(t, 2*time.Second, scenario.Running(2, tasks...), scenario.Dead(control...))

	scenario.PutEverywhere(t, c, "revoked", "two")
	scenario.PutEverywhere(t, c, "deleted", "two")
	mend()
	scenario.Eventually(t, scenario.Patience, scenario.Running(3, tasks...), scenario.Rendered("two", tasks...),
		scenario.TasksAre(t, client, structs.StateFresh, tasks...))
}
