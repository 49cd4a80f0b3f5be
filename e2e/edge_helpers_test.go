package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const staleRebootOn = "stale_reboot = true"

// edgeReader returns a job that renders the value of a Nomad variable.
func edgeReader(job, path string) cluster.Job { return readers(job, path)[0] }

func putEdgeValue(t *testing.T, c *cluster.Cluster, path, value string) {
	t.Helper()
	must.NoError(t, c.PutVariable(t.Context(), path, map[string]string{"value": value}))
}

// cutAndNotice cuts every link, and waits until Holdover knows of the servers'.
func cutAndNotice(t *testing.T, c *cluster.Cluster, client *cluster.Client) {
	t.Helper()
	c.Links().Refuse()
	eventually(t, patience, upstreamsAre(t, client, structs.UpstreamDown, structs.KindNomad))
}

// serversSeeNode holds if the servers give the node that status.
func serversSeeNode(t *testing.T, client *cluster.Client, want string) condition {
	return func() error {
		node, err := client.Node(t.Context())
		if err == nil && node.Status != want {
			err = fmt.Errorf("the node is %s, want %s", node.Status, want)
		}
		return err
	}
}

// serversSeeLatestStart holds if the servers know of each task's present process.
func serversSeeLatestStart(t *testing.T, tasks ...*cluster.Task) condition {
	return eachTask(tasks, func(task *cluster.Task) error {
		alloc, err := task.Allocation(t.Context())
		if err != nil {
			return err
		}
		state := alloc.TaskStates[task.Name]
		if state == nil || state.State != "running" || alloc.ClientStatus != api.AllocClientStatusRunning {
			return fmt.Errorf("is %s to the servers", alloc.ClientStatus)
		}
		return nil
	})
}

// leaveTaskData puts a file in each task's local/, and returns the condition
// that all of them are still there.
func leaveTaskData(t *testing.T, tasks ...*cluster.Task) condition {
	t.Helper()
	files := map[string]string{}
	for _, task := range tasks {
		path := filepath.Join(task.Dir(), "local", "precious")
		files[path] = task.AllocID
		must.NoError(t, os.WriteFile(path, []byte(task.AllocID), 0o600))
	}
	return filesAre(files)
}

// rebootWithheld holds if `holdover status` gives that reason for not starting the task.
func rebootWithheld(t *testing.T, client *cluster.Client, task *cluster.Task, why string) condition {
	return func() error {
		status, err := readStatus(t, client)
		if err != nil {
			return err
		}
		for _, got := range status.Tasks {
			if got.AllocID == task.AllocID && got.State == structs.StateBlocked && strings.Contains(got.Reason, why) {
				return nil
			}
		}
		return fmt.Errorf("status does not say %q of %s: %+v", why, task, status.Tasks)
	}
}

// startedOnceMore returns the condition that each task runs, and has started
// exactly once since this call.
func startedOnceMore(tasks ...*cluster.Task) condition {
	var each []condition
	for _, task := range tasks {
		each = append(each, running(len(task.Starts())+1, task))
	}
	return func() error { return firstBroken(each) }
}

// nomadCatalogIs holds if the servers have exactly these services, once each.
func nomadCatalogIs(c *cluster.Cluster, want ...string) condition {
	return func() error {
		namespaces, _, err := c.API().Services().List(nil)
		if err != nil {
			return err
		}
		var got []string
		for _, namespace := range namespaces {
			for _, service := range namespace.Services {
				instances, _, err := c.API().Services().Get(service.ServiceName, nil)
				if err != nil {
					return err
				}
				for range instances {
					got = append(got, service.ServiceName)
				}
			}
		}
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("the servers have the services %v, want %v", got, want)
		}
		return nil
	}
}

// withinOf is eventually for a promised time, counted from an earlier moment.
func withinOf(t *testing.T, from time.Time, promised time.Duration, what string, conditions ...condition) {
	t.Helper()
	eventually(t, patience, conditions...)
	took := time.Since(from).Round(conditionInterval)
	t.Logf("%s after %s", what, took)
	if took > promised {
		t.Errorf("%s after %s, want at most %s", what, took, promised)
	}
}
