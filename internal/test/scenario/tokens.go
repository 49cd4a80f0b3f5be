package scenario

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// TokenFile is the Vault token that Nomad holds for the task now.
func TokenFile(task *cluster.Task) string {
	token, _ := os.ReadFile(filepath.Join(task.Dir(), "secrets", "vault_token"))
	return string(token)
}

// RestartedOnNewToken holds if Vault accepts the VAULT_TOKEN of each task's process.
//
// Nomad restarts a task for a new token before it puts that in the environment, and now
// and then the restart wins, on stock Nomad too. So the token may instead be in the task's
// file, but only if that very restart was its last. The soak compares how often this happens.
func RestartedOnNewToken(t *testing.T, c *cluster.Cluster, tasks ...*cluster.Task) Condition {
	return EachTask(tasks, func(task *cluster.Task) error {
		refused := c.Vault.CheckToken(t.Context(), task.Env("VAULT_TOKEN"))
		if refused == nil {
			return nil
		}
		state, err := task.State(t.Context())
		if err != nil || !lastStartWasForAToken(state.Events) {
			return errors.Join(refused, err)
		}
		return c.Vault.CheckToken(t.Context(), TokenFile(task))
	})
}

func lastStartWasForAToken(events []*api.TaskEvent) bool {
	starts := 0
	for _, e := range slices.Backward(events) {
		switch e.Type {
		case api.TaskStarted:
			starts++
		case api.TaskRestartSignal:
			return starts == 1 && strings.Contains(e.DisplayMessage, "new Vault token")
		}
	}
	return false
}
