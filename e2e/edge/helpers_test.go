package edge

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// rebootWithheld holds if `holdover status` gives that reason for not starting the task.
func rebootWithheld(t *testing.T, client *cluster.Client, task *cluster.Task, why string) scenario.Condition {
	return func() error {
		status, err := scenario.ReadStatus(t, client)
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
func startedOnceMore(tasks ...*cluster.Task) scenario.Condition {
	var each []scenario.Condition
	for _, task := range tasks {
		each = append(each, scenario.Running(len(task.Starts())+1, task))
	}
	return func() error { return scenario.FirstBroken(each) }
}
