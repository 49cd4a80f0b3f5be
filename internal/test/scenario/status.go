package scenario

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

var AllKinds = []structs.Kind{structs.KindNomad, structs.KindConsul, structs.KindVault}

// ReadStatus asks the socket, since conditions poll too often to run the command.
func ReadStatus(t *testing.T, client *cluster.Client) (structs.Status, error) {
	return api.NewClient(client.DataDir()).Status(t.Context())
}

// UpstreamOfKind returns what status says of the one upstream of that kind.
func UpstreamOfKind(t *testing.T, client *cluster.Client, kind structs.Kind) structs.Upstream {
	t.Helper()
	status, err := ReadStatus(t, client)
	must.NoError(t, err)
	for _, u := range status.Upstreams {
		if u.Kind == kind {
			return u
		}
	}
	t.Fatalf("status has no %s upstream", kind)
	return structs.Upstream{}
}

// UpstreamsAre holds if those kinds of upstream are in that state.
func UpstreamsAre(t *testing.T, client *cluster.Client, want structs.UpstreamState, kinds ...structs.Kind) Condition {
	return func() error {
		status, err := ReadStatus(t, client)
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

func VaultIs(t *testing.T, client *cluster.Client, want structs.UpstreamState) Condition {
	return UpstreamsAre(t, client, want, structs.KindVault)
}

// TasksAre holds if `holdover status` shows the tasks in that state.
func TasksAre(t *testing.T, client *cluster.Client, want structs.State, tasks ...*cluster.Task) Condition {
	return func() error {
		status, err := ReadStatus(t, client)
		if err != nil {
			return err
		}
		return EachTask(tasks, func(task *cluster.Task) error {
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

// ShownFailed holds if `holdover status` shows the task as failed, with that outlook.
func ShownFailed(t *testing.T, client *cluster.Client, task *cluster.Task, outlook string) Condition {
	return func() error {
		status, err := ReadStatus(t, client)
		if err == nil && !slices.ContainsFunc(status.Tasks, func(got structs.Task) bool {
			return got.AllocID == task.AllocID && got.Failed && strings.Contains(got.Reason, outlook)
		}) {
			err = fmt.Errorf("status does not say %q of %s: %+v", outlook, task, status.Tasks)
		}
		return err
	}
}

// Logged holds if the agent's log has the text.
func Logged(client *cluster.Client, text string) Condition {
	return func() error {
		if !strings.Contains(client.Log(), text) {
			return fmt.Errorf("the log lacks %q", text)
		}
		return nil
	}
}
