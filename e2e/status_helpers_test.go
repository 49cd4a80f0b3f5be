package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// holdover runs a command on the node, whatever its exit code.
func holdover(t *testing.T, client *cluster.Client, args ...string) cluster.Output {
	t.Helper()
	out, err := client.Holdover(t.Context(), args...)
	must.NoError(t, err)
	return out
}

// readStatus asks the socket, since conditions poll too often to run the command.
func readStatus(t *testing.T, client *cluster.Client) (structs.Status, error) {
	return api.NewClient(client.DataDir()).Status(t.Context())
}

// upstreamsAre holds if those kinds of upstream are in that state.
func upstreamsAre(t *testing.T, client *cluster.Client, want structs.UpstreamState, kinds ...structs.Kind) condition {
	return func() error {
		status, err := readStatus(t, client)
		got := map[structs.Kind]structs.UpstreamState{}
		for _, u := range status.Upstreams {
			got[u.Kind] = u.State
		}
		for _, kind := range kinds {
			if err == nil && got[kind] != want {
				err = fmt.Errorf("%s is %q, want %s", kind, got[kind], want)
			}
		}
		return err
	}
}

// tasksAre holds if `holdover status` shows the tasks in that state.
func tasksAre(t *testing.T, client *cluster.Client, want structs.State, tasks ...*cluster.Task) condition {
	return func() error {
		status, err := readStatus(t, client)
		if err != nil {
			return err
		}
		return eachTask(tasks, func(task *cluster.Task) error {
			for _, got := range status.Tasks {
				if got.AllocID == task.AllocID && got.Task == task.Name && got.State != want {
					return fmt.Errorf("is %s (%s), want %s", got.State, got.Reason, want)
				} else if got.AllocID == task.AllocID && got.Task == task.Name {
					return nil
				}
			}
			return fmt.Errorf("is not in status")
		})()
	}
}

// logged holds if the agent's log has the text.
func logged(client *cluster.Client, text string) condition {
	return func() error {
		if !strings.Contains(client.Log(), text) {
			return fmt.Errorf("the log lacks %q", text)
		}
		return nil
	}
}

// neverStarted holds if no task has had a process or a rendered file.
func neverStarted(tasks ...*cluster.Task) condition {
	return eachTask(tasks, func(task *cluster.Task) error {
		if len(task.Starts()) > 0 || task.Rendered(0) != "" {
			return fmt.Errorf("has %d starts, and has rendered %q", len(task.Starts()), task.Rendered(0))
		}
		return nil
	})
}

var allKinds = []structs.Kind{structs.KindNomad, structs.KindConsul, structs.KindVault}

// withAndWithoutACLs runs a scenario twice, side by side.
func withAndWithoutACLs(t *testing.T, scenario func(t *testing.T, acls bool)) {
	t.Parallel()
	for _, acls := range []bool{false, true} {
		t.Run(fmt.Sprintf("acls=%t", acls), func(t *testing.T) {
			t.Parallel()
			scenario(t, acls)
		})
	}
}

// putEverywhere stores a value under one name in Nomad, Consul and Vault.
func putEverywhere(t *testing.T, c *cluster.Cluster, name, value string) {
	t.Helper()
	must.NoError(t, c.PutVariable(t.Context(), name, map[string]string{"value": value}))
	must.NoError(t, c.Consul.Put(t.Context(), name, value))
	must.NoError(t, c.Vault.PutKV1(t.Context(), name, map[string]string{"value": value}))
}

// readers returns a job for each upstream that renders what putEverywhere stored.
func readers(job, name string) []cluster.Job {
	return []cluster.Job{
		{Name: job + "-nomad", Templates: templates(fmt.Sprintf(`{{ with nomadVar %q }}{{ .value }}{{ end }}`, name))},
		{Name: job + "-consul", Templates: templates(fmt.Sprintf(`{{ key %q }}`, name))},
		{Name: job + "-vault", Vault: true, Templates: templates(fmt.Sprintf(`{{ with secret "kv1/%s" }}{{ .Data.value }}{{ end }}`, name))},
	}
}
