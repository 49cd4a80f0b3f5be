//go:build full

package outage

import (
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// The servers return first, and check each system job against the node's attributes.
func TestFullSystemJobsSurviveARestartWithoutVaultAndConsul(t *testing.T) {
	t.Parallel()
	scenario.StartFirst(t)
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, ShortHeartbeats: true})
	scenario.PutEverywhere(t, c, "app", "one")
	client, plain := scenario.StartHoldover(t, c, cluster.ClientOptions{}), scenario.StartHoldover(t, c, cluster.ClientOptions{})
	jobs := scenario.Readers("system", "app")[1:]
	jobs[0].Edit = func(job *api.Job) {
		scenario.AsSystemJob(job)
		job.Constrain(api.NewConstraint("${attr.consul.version}", api.ConstraintAttributeIsSet, ""))
	}
	jobs[1].Edit = scenario.AsSystemJob
	tasks := scenario.RunJobs(t, client, jobs...)
	scenario.RunJob(t, plain, scenario.Readers("service", "app")[2])

	c.Vault.Link.Stall()
	c.Consul.Link.Stall()
	c.ServerLinks().Refuse()
	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	must.NoError(t, plain.Restart(ctx, syscall.SIGKILL))
	scenario.Eventually(t, scenario.Patience, scenario.ServersSeeNode(t, client, api.NodeStatusDisconnected))
	c.ServerLinks().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.ServersSeeNode(t, client, api.NodeStatusReady), scenario.ServersSeeNode(t, plain, api.NodeStatusReady))
	scenario.Consistently(t, 10*time.Second, scenario.Running(1, tasks...))

	// With no system job, the node keeps new Vault jobs away, as stock Nomad does.
	for node, want := range map[*cluster.Client]bool{client: true, plain: false} {
		seen, err := node.Node(ctx)
		must.NoError(t, err)
		must.Eq(t, want, seen.Attributes["vault.version"] != "")
		must.Eq(t, want, seen.Attributes["consul.version"] != "")
	}

	c.Vault.Link.FlowNewOnly()
	c.Consul.Link.FlowNewOnly()
	scenario.Eventually(t, scenario.Patience, scenario.Running(1, tasks...), scenario.ServersSeeLatestStart(t, tasks...), scenario.TasksAre(t, client, structs.StateFresh, tasks...))
}
