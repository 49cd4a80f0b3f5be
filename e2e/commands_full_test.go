//go:build full

package e2e

import (
	"errors"
	"fmt"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

func TestFullADrillReportsOnEachTask(t *testing.T) {
	t.Parallel()
	c := startCluster(t, cluster.Options{Vault: true, Consul: true, ServerHCL: longGrace})
	putEverywhere(t, c, "app", "one")
	client := startHoldover(t, c, cluster.ClientOptions{})
	tasks := runJobs(t, client, append(readers("app", "app"), policyJob("opted-out", metaStaleOK("false")))...)
	protected, off := tasks[:3], tasks[3]

	mustPrint(t, holdover(t, client, "drill", "vault", "-for=5s"), 0,
		"vault down; tasks: 1 stale, 3 fresh", "app-vault app stale 0 survived", "app-consul app fresh 0 survived", "No task was harmed")
	mustPrint(t, holdover(t, client, "drill", "all", "-for=12s"), 2,
		"app-nomad app stale 0 survived", "app-consul app stale 0 survived", `opted-out app stale 0 failed \(harmed\)`, "1 of 4 tasks harmed")
	must.NoError(t, firstBroken([]condition{running(1, protected...), dead(off)}))
	mustPrint(t, holdover(t, client, "history"), 0, "opted-out app stale failed", `^nomad \.+d+\.+$`)
}

func TestFullAnAmbiguousIDListsTheCandidates(t *testing.T) {
	t.Parallel()
	const allocs = 17 // so two share their first digit
	c := startCluster(t, cluster.Options{})
	client := startHoldover(t, c, cluster.ClientOptions{})
	job := policyJob("many") // its variable is missing, so no process starts
	job.Edit = func(job *api.Job) { job.TaskGroups[0].Count = new(allocs) }
	submitJob(t, client, job)

	var one, other string
	eventually(t, patience, func() error {
		status, err := readStatus(t, client)
		for i := 1; i < len(status.Tasks); i++ {
			if one, other = status.Tasks[i-1].AllocID, status.Tasks[i].AllocID; one[0] == other[0] {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("no two of %d allocations share a digit", len(status.Tasks)))
	})
	mustPrint(t, holdover(t, client, "alloc", "status", one[:1]), 1, "give more of the ID", one, other)
	mustPrint(t, holdover(t, client, "cache", "purge", one[:1]), 1, "give more of the ID", one, other)
}
