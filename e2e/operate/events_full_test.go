//go:build full

package operate

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/programs"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestFullStockStatusShowsAServerOutageOnNomad19(t *testing.T) {
	scenario.WithAndWithoutACLs(t, func(t *testing.T, acls bool) {
		showServerOutage(t, cluster.Options{Nomad: programs.Nomad19, ACLs: acls})
	})
}

func TestFullEventsAreDampedAndBounded(t *testing.T) {
	t.Parallel()
	scenario.StartFirst(t)
	c := scenario.StartCluster(t, cluster.Options{Consul: true})
	must.NoError(t, c.Consul.Put(t.Context(), "app", "one"))
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	task := scenario.RunJob(t, client, scenario.Readers("app", "app")[1])
	const blip, outage = 3 * time.Second, 12 * time.Second
	drop := func(length time.Duration) {
		c.Consul.Link.Refuse()
		scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamDown, structs.KindConsul))
		scenario.Consistently(t, length, scenario.Running(1, task))
		c.Consul.Link.Flow()
	}
	announcedFresh := func(times int) scenario.Condition {
		return func() error {
			if got := strings.Count(client.Log(), "task is fresh"); got != times {
				return fmt.Errorf("the task was announced fresh %d times, want %d", got, times)
			}
			return nil
		}
	}

	// Drops within the recovery are one outage.
	for _, length := range []time.Duration{outage, blip, blip, blip} {
		drop(length)
		scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamRecovering, structs.KindConsul))
		scenario.Consistently(t, 3*time.Second, scenario.Running(1, task))
	}
	scenario.Eventually(t, scenario.Patience, scenario.ServersHaveEvent(t, structs.EventFresh, task))
	must.NoError(t, scenario.AllocStatusShows(t, c.Nomad, task, consulStaleEvent, "Fresh")())
	must.NoError(t, scenario.NodeStatusShows(t, c, client, "Consul unreachable")())
	outages := scenario.ReadHistory(t, client)
	must.SliceLen(t, 1, outages)
	must.Eq(t, 4, outages[0].Drops)

	// Of separate outages the last two stay, beside all of Nomad's own events.
	for i := range 2 {
		drop(outage)
		scenario.Eventually(t, scenario.Patience, announcedFresh(2+i))
	}
	scenario.Eventually(t, scenario.Patience, scenario.AllocStatusShows(t, c.Nomad, task, consulStaleEvent, "Fresh", consulStaleEvent, "Fresh"))
	events, err := scenario.ShownTaskEvents(t, c.Nomad, task)
	must.NoError(t, err)
	must.StrHasPrefix(t, "Received", events[0])
	must.NoError(t, scenario.NodeStatusShows(t, c, client, "Consul", "Consul", "Consul")())
}

// Batch tasks end one by one across the moment at which their events are sent,
// while a deployment waits out its min_healthy_time.
func TestFullEventsNeitherReviveNorDisturb(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Consul: true})
	must.NoError(t, c.Consul.Put(ctx, "app", "one"))
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	var jobs []cluster.Job
	for i := range 12 {
		jobs = append(jobs, cluster.Job{Name: fmt.Sprint("batch-", i), Templates: scenario.Templates(`{{ key "app" }}`), Edit: func(job *api.Job) {
			job.Type, job.TaskGroups[0].Update, job.TaskGroups[0].RestartPolicy.Attempts = new(api.JobTypeBatch), nil, new(0)
		}})
	}
	batch := scenario.RunJobs(t, client, jobs...)
	deployed := scenario.RunJob(t, client, cluster.Job{Name: "deployed", Templates: scenario.Templates(`{{ key "app" }}`), Edit: func(job *api.Job) {
		job.TaskGroups[0].Update = &api.UpdateStrategy{MaxParallel: new(1), HealthCheck: new("task_states"), MinHealthyTime: new(30 * time.Second)}
	}})
	deploymentIs := func(want string) scenario.Condition {
		return func() error {
			d, _, err := c.API().Jobs().LatestDeployment(deployed.JobID, nil)
			if err == nil && (d == nil || d.Status != want) {
				err = fmt.Errorf("the deployment is %+v, want %s", d, want)
			}
			return err
		}
	}

	c.Consul.Link.Refuse()
	scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamDown, structs.KindConsul))
	last := batch[len(batch)-1]
	for _, task := range batch[:len(batch)-1] {
		must.NoError(t, task.Crash())
		time.Sleep(250 * time.Millisecond)
	}
	scenario.Eventually(t, scenario.Patience, scenario.ServersHaveEvent(t, structs.EventStale, deployed, last))
	must.NoError(t, deploymentIs("running")())
	must.NoError(t, last.Crash())
	scenario.Eventually(t, scenario.Patience, scenario.ServersSayAlloc(t, "failed", batch...), deploymentIs("successful"))

	c.Consul.Link.Flow()
	scenario.Eventually(t, scenario.Patience, scenario.ServersHaveEvent(t, structs.EventFresh, deployed))
	scenario.Consistently(t, 3*time.Second, scenario.ServersSayAlloc(t, "failed", batch...), scenario.Dead(batch...), deploymentIs("successful"), scenario.Running(1, deployed))
	alloc, err := deployed.Allocation(ctx)
	must.NoError(t, err)
	must.True(t, *alloc.DeploymentStatus.Healthy)
	must.NoError(t, scenario.AllocStatusShows(t, c.Nomad, last, consulStaleEvent)())
}
