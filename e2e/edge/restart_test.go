package edge

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

func TestACutInARestartCostsNoAllocation(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{})
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	tuned := scenario.StartClient(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
	restartsAfter := func(name string, delay time.Duration) cluster.Job {
		return cluster.Job{Name: name, Edit: func(job *api.Job) {
			job.TaskGroups[0].RestartPolicy.Attempts, job.TaskGroups[0].RestartPolicy.Delay = new(1), &delay
		}}
	}
	tasks := scenario.RunJobs(t, client, restartsAfter("quick", 8*time.Second), restartsAfter("slow", 10*time.Minute))
	quick, slow, stock := tasks[0], tasks[1], scenario.RunJob(t, tuned, restartsAfter("stock", 8*time.Second))
	scenario.Eventually(t, scenario.Patience, scenario.ServersSayAlloc(t, api.AllocClientStatusRunning, quick, slow, stock))

	scenario.Quietly(t, func() {
		scenario.Crash(t, quick, slow, stock)
		scenario.Eventually(t, scenario.Patience, scenario.ServersHaveEvent(t, "Restarting", quick, slow, stock))
		c.ServerLinks().Refuse()
	})
	scenario.Eventually(t, scenario.Patience,
		scenario.ServersSayAlloc(t, api.AllocClientStatusUnknown, quick, slow), scenario.ServersSayAlloc(t, api.AllocClientStatusLost, stock))

	c.ServerLinks().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.ServersSeeNode(t, client, api.NodeStatusReady), scenario.Running(2, quick), scenario.Dead(stock),
		scenario.ServersSayAlloc(t, api.AllocClientStatusRunning, quick), scenario.ServersSayAlloc(t, api.AllocClientStatusPending, slow))
}
