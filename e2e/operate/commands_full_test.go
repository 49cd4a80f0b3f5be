//go:build full

package operate

import (
	"errors"
	"fmt"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

func TestFullADrillReportsOnEachTask(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, ServerHCL: scenario.LongGrace})
	scenario.PutEverywhere(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	tasks := scenario.RunJobs(t, client, append(scenario.Readers("app", "app"), scenario.PolicyJob("opted-out", scenario.MetaStaleOK("false")))...)
	protected, off := tasks[:3], tasks[3]

	scenario.MustPrint(t, scenario.Holdover(t, client, "drill", "vault", "-for=5s"), 0,
		"vault down; tasks: 1 stale, 3 fresh", "app-vault app stale 0 survived", "app-consul app fresh 0 survived", "No task was harmed")
	scenario.MustPrint(t, scenario.Holdover(t, client, "drill", "all", "-for=12s"), 2,
		"app-nomad app stale 0 survived", "app-consul app stale 0 survived", `opted-out app stale 0 failed \(harmed\)`, "1 of 4 tasks harmed")
	must.NoError(t, scenario.FirstBroken([]scenario.Condition{scenario.Running(1, protected...), scenario.Dead(off)}))
	scenario.MustPrint(t, scenario.Holdover(t, client, "history"), 0, "opted-out app stale failed", `^nomad \.+d+\.+$`)
}

func TestFullAnAmbiguousIDListsTheCandidates(t *testing.T) {
	t.Parallel()
	const allocs = 17 // so two share their first digit
	c := scenario.StartCluster(t, cluster.Options{})
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	job := scenario.PolicyJob("many") // its variable is missing, so no process starts
	job.Edit = func(job *api.Job) { job.TaskGroups[0].Count = new(allocs) }
	scenario.SubmitJob(t, client, job)

	var one, other string
	scenario.Eventually(t, scenario.Patience, func() error {
		status, err := scenario.ReadStatus(t, client)
		for i := 1; i < len(status.Tasks); i++ {
			if one, other = status.Tasks[i-1].AllocID, status.Tasks[i].AllocID; one[0] == other[0] {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("no two of %d allocations share a digit", len(status.Tasks)))
	})
	scenario.MustPrint(t, scenario.Holdover(t, client, "alloc", "status", one[:1]), 1, "give more of the ID", one, other)
	scenario.MustPrint(t, scenario.Holdover(t, client, "cache", "purge", one[:1]), 1, "give more of the ID", one, other)
}
