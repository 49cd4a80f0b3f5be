//go:build full

package e2e

import (
	"strings"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// Two faults of Nomad 1.11.3 show without Holdover too, and no relay can rule
// them out. The model allows each only on direct evidence, and the manual has both.

// noteForgotten finds the allocations that a starting agent has dropped. At a
// reconnect Nomad stores an allocation without its job, and cannot restore it
// until it has stored it again, which takes a moment with the link up.
func (c *chaos) noteForgotten(log string) {
	for id, task := range c.tasks {
		if strings.Contains(log, "without any local state, deleting from client state db: alloc_id="+id) && len(task.starts) > 0 {
			task.forgotten = true
		}
	}
}

// replace does what the manual advises for a forgotten allocation.
func (c *chaos) replace(task *chaosTask) {
	c.allow(task, "forgotten by an agent that stopped just after a reconnect")
	_, err := c.cluster.API().Allocations().Stop(&api.Allocation{ID: task.AllocID}, nil)
	must.NoError(c.t, err)
	_ = task.Crash() // after a power cut it is dead already
	task.ending = true
}

// startedOnOldToken reports whether Nomad has replaced a dead token, and yet
// given it to this start. It restarts a task before it sets the environment.
func (c *chaos) startedOnOldToken(task *chaosTask, start cluster.TaskStart) bool {
	old := task.token()
	return old != "" && start.Env["VAULT_TOKEN"] == old && task.tokenFile() != old && !c.tokenWorks(old)
}
