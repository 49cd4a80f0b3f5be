package command

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/internal/wait"
)

// stopWait outlasts Nomad's default max_kill_timeout, and its wait between reports in an outage.
const stopWait = 45 * time.Second

type allocStopCommand struct{ remote }

func (*allocStopCommand) Synopsis() string { return "Stop an allocation while the servers are away" }

func (*allocStopCommand) Help() string {
	return `Usage: holdover alloc stop [options] <allocation>

  Stops an allocation on this node, with its kill_timeout and poststop tasks.
  Its files stay, and its services leave the site. It stays stopped through
  restarts and reboots, and cannot be started again on the node.

  When the servers are back they learn of it and replace it. Batch work is
  reported as failed. While they can be reached, use "nomad alloc stop".

  Exits 0 once its tasks have ended, 1 if it is refused, and 2 if a task has
  yet to end after 45 s. The stop goes on then.

Options:
` + remoteOptions
}

func (c *allocStopCommand) AutocompleteFlags() complete.Flags { return completeFlags(c.flagSet("")) }

func (c *allocStopCommand) AutocompleteArgs() complete.Predictor {
	return complete.PredictFunc(c.predictAllocs)
}

func (c *allocStopCommand) Run(args []string) int {
	prefix, err := c.parseAllocID(c.flagSet("alloc stop"), args)
	if err != nil {
		return c.fail(err)
	}
	ctx := context.Background()
	result, err := c.client.Stop(ctx, prefix)
	if err != nil {
		return c.fail(err)
	}
	id := result.Control.AllocID
	if !c.wantsData() {
		c.out().linef("Stopping allocation %q of job %q", c.id(id), result.Control.JobID)
	}
	for began := time.Now(); ; wait.For(ctx, 250*time.Millisecond) {
		left, err := c.tasksLeft(ctx, id)
		switch {
		case err != nil:
			return c.fail(fmt.Errorf("the stop is recorded, but cannot be followed: %w", err))
		case len(left) == 0:
			return c.showControl(result, exitOK, "Its tasks have ended, and its files are kept")
		case time.Since(began) > stopWait:
			result.Notes = append(result.Notes, "A poststop task with a template or a vault block waits for its upstream.")
			return c.showControl(result, exitAttention, "The stop goes on, but these tasks have yet to end: "+strings.Join(left, ", "))
		}
	}
}

func (c *allocStopCommand) tasksLeft(ctx context.Context, id string) (left []string, _ error) {
	allocs, err := c.client.Allocations(ctx, id)
	for _, alloc := range allocs {
		for _, t := range alloc.Tasks {
			if t.RunState != "dead" {
				left = append(left, fmt.Sprintf("%q (%s)", t.Task, t.RunState))
			}
		}
	}
	return left, err
}
