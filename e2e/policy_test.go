package e2e

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// policyJob reads the variable "app". Its meta is the job's, the group's and
// the task's, as far as given.
func policyJob(name string, meta ...map[string]string) cluster.Job {
	meta = append(meta, nil, nil, nil)
	return cluster.Job{Name: name, Meta: meta[0], Templates: readers("", "app")[0].Templates, Edit: func(job *api.Job) {
		job.TaskGroups[0].Meta, job.TaskGroups[0].Tasks[0].Meta = meta[1], meta[2]
	}}
}

func metaStaleOK(value string) map[string]string {
	return map[string]string{structs.MetaStaleOK: value}
}

// statusWarns holds if `holdover status` has that warning for the allocation,
// or for the node if the ID is empty.
func statusWarns(t *testing.T, client *cluster.Client, code, allocID string) condition {
	return func() error {
		status, err := readStatus(t, client)
		if err == nil && !slices.ContainsFunc(status.Warnings, func(w structs.Warning) bool { return w.Code == code && w.AllocID == allocID }) {
			err = fmt.Errorf("no warning %s for %q among %+v", code, allocID, status.Warnings)
		}
		return err
	}
}

func TestJobsOverrideTheNodesPolicy(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := startCluster(t, cluster.Options{})
	must.NoError(t, c.PutVariable(ctx, "app", map[string]string{"value": "one"}))
	client := startHoldover(t, c, cluster.ClientOptions{Template: `stale_limit = "1h"`})
	tasks := runJobs(t, client,
		policyJob("plain"),
		policyJob("task-wins", metaStaleOK("false"), metaStaleOK("false"), metaStaleOK("true")),
		policyJob("bad-meta", map[string]string{structs.MetaStaleOK: "nope", structs.MetaStaleLimit: "2h"}),
		policyJob("opted-out", metaStaleOK("false")),
		policyJob("group-wins", metaStaleOK("true"), metaStaleOK("false")),
		policyJob("waits", map[string]string{structs.MetaStaleLimit: "6s"}),
		policyJob("fails", map[string]string{structs.MetaStaleLimit: "6s", structs.MetaExitOnRetryFailure: "true"}),
	)
	protected, off, waits, fails := tasks[:3], tasks[3:5], tasks[5], tasks[6]
	eventually(t, patience, statusWarns(t, client, "bad-meta", protected[2].AllocID), logged(client, "may only shorten"))

	cut := time.Now()
	c.Links().Refuse()
	eventually(t, patience, dead(fails))
	must.Greater(t, 6*time.Second, time.Since(cut))
	eventually(t, patience, dead(off...), tasksAre(t, client, structs.StateExpired, waits), tasksAre(t, client, structs.StateStale, protected...))
	consistently(t, 4*time.Second, running(1, protected...), running(1, waits), rendered("one", waits))

	// A restart does not begin the limit afresh: the file is not written again.
	must.NoError(t, client.Stop(ctx, syscall.SIGKILL))
	must.NoError(t, os.Remove(waits.RenderedPath(0)))
	must.NoError(t, os.Remove(protected[0].RenderedPath(0)))
	must.NoError(t, client.Start(ctx))
	eventually(t, patience, rendered("one", protected[0]), tasksAre(t, client, structs.StateExpired, waits))
	consistently(t, 3*time.Second, rendered("", waits), running(1, waits))
	must.StrContains(t, holdover(t, client, "status").Stdout, "does not supervise")

	c.Links().Flow()
	eventually(t, patience, rendered("one", waits), serversSayAlloc(t, "failed", off[0], off[1], fails), serversHaveEvent(t, structs.EventFresh, waits))
	must.NoError(t, firstBroken([]condition{
		allocStatusShows(t, c.Nomad, waits, "Stale", "Expired: .* past the limit", "Fresh"),
		allocStatusShows(t, c.Nomad, off[0]),
		running(1, protected[1:]...),
	}))
}

func TestWithStaleOKUnsetOnlyJobsThatOptInAreProtected(t *testing.T) {
	t.Parallel()
	c := startCluster(t, cluster.Options{})
	must.NoError(t, c.PutVariable(t.Context(), "app", map[string]string{"value": "one"}))
	client := startHoldover(t, c, cluster.ClientOptions{NoStaleOK: true})
	plain := runJob(t, client, policyJob("plain"))
	status, err := readStatus(t, client)
	must.NoError(t, err)
	must.Zero(t, status.Cache.Entries)
	optedIn := runJob(t, client, policyJob("opted-in", metaStaleOK("true")))
	eventually(t, patience, statusWarns(t, client, "stale-ok-unset", ""), logged(client, "stale_ok is not set"))

	c.Links().Refuse()
	eventually(t, patience, dead(plain), tasksAre(t, client, structs.StateStale, optedIn))
	consistently(t, 4*time.Second, running(1, optedIn), rendered("one", optedIn))
}

func TestWithStaleOKFalseNoJobIsProtected(t *testing.T) {
	t.Parallel()
	c := startCluster(t, cluster.Options{})
	must.NoError(t, c.PutVariable(t.Context(), "app", map[string]string{"value": "one"}))
	client := startHoldover(t, c, cluster.ClientOptions{NoStaleOK: true, Template: "stale_ok = false"})
	task := runJob(t, client, policyJob("opted-in", metaStaleOK("true")))
	program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", client.PID()))
	must.NoError(t, err)
	must.StrHasSuffix(t, "/nomad", program)
	must.StrContains(t, holdover(t, client, "status").Stderr, "stale_ok = false")

	c.Links().Refuse()
	eventually(t, patience, dead(task))
}
