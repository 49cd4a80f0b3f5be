package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/allocs"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// startTime is how long a Nomad that has just started gets to restore its tasks.
const startTime = 10 * time.Second

// Stop implements api.Controls.
func (c *Controls) Stop(ctx context.Context, allocID, by string) (api.ControlResult, error) {
	for deadline := time.Now().Add(startTime); ; {
		if !c.Servers(ctx).Down() {
			return api.ControlResult{}, fmt.Errorf(`the servers can be reached, so stopping is theirs: run "nomad alloc stop %.8s"`, allocID)
		}
		result, err := c.stop(allocID, by)
		if !errors.Is(err, allocs.ErrWaitsForList) || time.Now().After(deadline) || !wait.For(ctx, 250*time.Millisecond) {
			return result, err
		}
	}
}

func (c *Controls) stop(allocID, by string) (api.ControlResult, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := c.Tasks.Alloc(allocID)
	if a == nil || a.Ended {
		return api.ControlResult{}, fmt.Errorf("allocation %.8s has ended", allocID)
	}
	stop, err := c.Watch.Stop(allocID, by)
	if err != nil {
		return api.ControlResult{}, fmt.Errorf("allocation %.8s is not stopped, since %w", allocID, err)
	}
	c.noticeStop(a, stop) // its tasks may be gone by the time that announce looks
	outlook := "When the servers are back they learn of it and replace it, as after \"nomad alloc stop\"."
	if stop.Batch {
		outlook = "When the servers are back they learn that it has failed, and replace it if its reschedule block allows."
	}
	return c.done(c.describeStop(allocID, stop), outlook+` Only "nomad job stop" at the servers prevents that.`), nil
}

func (c *Controls) describeStop(allocID string, stop allocs.Stop) structs.Control {
	return structs.Control{Kind: structs.ControlStop, Since: c.wall(stop.At), By: stop.By, AllocID: allocID, JobID: stop.JobID}
}
