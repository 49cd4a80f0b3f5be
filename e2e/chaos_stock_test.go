//go:build full

package e2e

import (
	"strings"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// mustHaveForgottenNothing reads a starting agent's log. Stock Nomad drops an
// allocation that it stored without its job, as it does at a reconnect.
func (c *chaos) mustHaveForgottenNothing(log string) {
	for id, task := range c.tasks {
		if strings.Contains(log, "without any local state, deleting from client state db: alloc_id="+id) && len(task.starts) > 0 {
			c.broken(task, "was forgotten by Nomad")
		}
	}
}

// startedOnOldToken reports whether Nomad has replaced a dead token, and yet
// given it to this start. It restarts a task before it sets the environment,
// without Holdover too, and no relay can rule that out.
func (c *chaos) startedOnOldToken(task *chaosTask, start cluster.TaskStart) bool {
	old := task.token()
	return old != "" && start.Env["VAULT_TOKEN"] == old && task.tokenFile() != old && !c.tokenWorks(old)
}
