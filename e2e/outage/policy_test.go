package outage

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// statusWarns holds if `holdover status` has that warning for the allocation,
// or for the node if the ID is empty.
func statusWarns(t *testing.T, client *cluster.Client, code, allocID string) scenario.Condition {
	return func() error {
		status, err := scenario.ReadStatus(t, client)
		if err == nil && !slices.ContainsFunc(status.Warnings, func(w structs.Warning) bool { return w.Code == code && w.AllocID == allocID }) {
			err = fmt.Errorf("no warning %s for %q among %+v", code, allocID, status.Warnings)
		}
		return err
	}
}

func TestJobsOverrideTheNodesPolicy(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{})
	must.NoError(t, c.PutVariable(ctx, "app", map[string]string{"value": "one"}))
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: `stale_limit = "1h"`})
	tasks := scenario.RunJobs(t, client,
		scenario.PolicyJob("plain"),
		scenario.PolicyJob("task-wins", scenario.MetaStaleOK("false"), scenario.MetaStaleOK("false"), scenario.MetaStaleOK("true")),
		scenario.PolicyJob("bad-meta", map[string]string{structs.MetaStaleOK: "nope", structs.MetaStaleLimit: "2h"}),
		scenario.PolicyJob("opted-out", scenario.MetaStaleOK("false")),
		scenario.PolicyJob("group-wins", scenario.MetaStaleOK("true"), scenario.MetaStaleOK("false")),
		scenario.PolicyJob("waits", map[string]string{structs.MetaStaleLimit: "6s"}),
		scenario.PolicyJob("fails", map[string]string{structs.MetaStaleLimit: "6s", structs.MetaExitOnRetryFailure: "true"}),
	)
	protected, off, waits, fails := tasks[:3], tasks[3:5], tasks[5], tasks[6]
	scenario.Eventually(t, scenario.Patience, statusWarns(t, client, "bad-meta", protected[2].AllocID), scenario.Logged(client, "may only shorten"))

	cut := time.Now()
	c.Links().Refuse()
	scenario.Eventually(t, scenario.Patience, scenario.Dead(fails))
	must.Greater(t, 6*time.Second, time.Since(cut))
	scenario.Eventually(t, scenario.Patience, scenario.Dead(off...), scenario.TasksAre(t, client, structs.StateExpired, waits), scenario.TasksAre(t, client, structs.StateStale, protected...))
	scenario.Consistently(t, 4*time.Second, scenario.Running(1, protected...), scenario.Running(1, waits), scenario.Rendered("one", waits))

	// A restart does not begin the limit afresh, and yet leaves the task supervised.
	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateExpired, waits))
	scenario.Crash(t, waits)
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, waits), scenario.TasksAre(t, client, structs.StateExpired, waits))
	must.StrNotContains(t, scenario.Holdover(t, client, "status").Stdout, "unsupervised")

	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("one", waits), scenario.ServersSayAlloc(t, "failed", off[0], off[1], fails), scenario.ServersHaveEvent(t, structs.EventFresh, waits))
	must.NoError(t, scenario.FirstBroken([]scenario.Condition{
		scenario.AllocStatusShows(t, c.Nomad, waits, "Stale", "Expired: .* past the limit", "Fresh"),
		scenario.AllocStatusShows(t, c.Nomad, off[0]),
		scenario.Running(1, protected...),
	}))
}

func TestWithStaleOKUnsetOnlyJobsThatOptInAreProtected(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{})
	must.NoError(t, c.PutVariable(t.Context(), "app", map[string]string{"value": "one"}))
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{NoStaleOK: true})
	plain := scenario.RunJob(t, client, scenario.PolicyJob("plain"))
	status, err := scenario.ReadStatus(t, client)
	must.NoError(t, err)
	must.Zero(t, status.Cache.Entries)
	optedIn := scenario.RunJob(t, client, scenario.PolicyJob("opted-in", scenario.MetaStaleOK("true")))
	scenario.Eventually(t, scenario.Patience, statusWarns(t, client, "stale-ok-unset", ""), scenario.Logged(client, "stale_ok is not set"))

	c.Links().Refuse()
	scenario.Eventually(t, scenario.Patience, scenario.Dead(plain), scenario.TasksAre(t, client, structs.StateStale, optedIn))
	scenario.Consistently(t, 4*time.Second, scenario.Running(1, optedIn), scenario.Rendered("one", optedIn))
}

func TestWithStaleOKFalseNoJobIsProtected(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{})
	must.NoError(t, c.PutVariable(t.Context(), "app", map[string]string{"value": "one"}))
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{NoStaleOK: true, Template: "stale_ok = false"})
	task := scenario.RunJob(t, client, scenario.PolicyJob("opted-in", scenario.MetaStaleOK("true")))
	program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", client.PID()))
	must.NoError(t, err)
	must.StrHasSuffix(t, "/nomad", program)
	must.StrContains(t, scenario.Holdover(t, client, "status").Stderr, "stale_ok = false")

	c.Links().Refuse()
	scenario.Eventually(t, scenario.Patience, scenario.Dead(task))
}
