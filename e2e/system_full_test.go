//go:build full

package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func asSystemJob(job *api.Job) {
	job.Type = new(api.JobTypeSystem)
	job.TaskGroups[0].ReschedulePolicy = nil
}

// The servers return first, and check each system job against the node's attributes.
func TestFullSystemJobsSurviveARestartWithoutVaultAndConsul(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := startCluster(t, cluster.Options{Vault: true, Consul: true, ShortHeartbeats: true})
	putEverywhere(t, c, "app", "one")
	client, plain := startHoldover(t, c, cluster.ClientOptions{}), startHoldover(t, c, cluster.ClientOptions{})
	jobs := readers("system", "app")[1:]
	jobs[0].Edit = func(job *api.Job) {
		asSystemJob(job)
		job.Constrain(api.NewConstraint("${attr.consul.version}", api.ConstraintAttributeIsSet, ""))
	}
	jobs[1].Edit = asSystemJob
	tasks := runJobs(t, client, jobs...)
	runJob(t, plain, readers("service", "app")[2])

	c.Vault.Link.Stall()
	c.Consul.Link.Stall()
	c.ServerLinks().Refuse()
	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	must.NoError(t, plain.Restart(ctx, syscall.SIGKILL))
	eventually(t, patience, serversSeeNode(t, client, api.NodeStatusDisconnected))
	c.ServerLinks().Flow()
	eventually(t, patience, serversSeeNode(t, client, api.NodeStatusReady), serversSeeNode(t, plain, api.NodeStatusReady))
	consistently(t, 10*time.Second, running(1, tasks...))

	// With no system job, the node keeps new Vault jobs away, as stock Nomad does.
	for node, want := range map[*cluster.Client]bool{client: true, plain: false} {
		seen, err := node.Node(ctx)
		must.NoError(t, err)
		must.Eq(t, want, seen.Attributes["vault.version"] != "")
		must.Eq(t, want, seen.Attributes["consul.version"] != "")
	}

	c.Vault.Link.FlowNewOnly()
	c.Consul.Link.FlowNewOnly()
	eventually(t, patience, running(1, tasks...), serversSeeLatestStart(t, tasks...), tasksAre(t, client, structs.StateFresh, tasks...))
}
