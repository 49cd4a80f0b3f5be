package command

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// reviveWait allows for a report that is stuck on a silent link.
const reviveWait = time.Minute

type allocReviveCommand struct{ remote }

func (*allocReviveCommand) Synopsis() string {
	return "Start a failed allocation again while the servers are away"
}

func (*allocReviveCommand) Help() string {
	return `Usage: holdover alloc revive [options] <allocation>

  Starts a failed allocation again on this node, once, on its cached answers.
  It needs no stale_reschedule, and takes no attempt of the reschedule block.

  All its files are kept, as in a restart. It is refused if a task would not
  start, as when an answer that it needs is not cached.

  Exits 0 once Nomad has it again, and 1 if it is refused or takes over a minute.

Options:
` + remoteOptions
}

func (c *allocReviveCommand) AutocompleteFlags() complete.Flags { return completeFlags(c.flagSet("")) }

func (c *allocReviveCommand) AutocompleteArgs() complete.Predictor {
	return complete.PredictFunc(c.predictAllocs)
}

func (c *allocReviveCommand) Run(args []string) int {
	prefix, err := c.parseAllocID(c.flagSet("alloc revive"), args)
	if err != nil {
		return c.fail(err)
	}
	alloc, err := c.revive(prefix)
	if err != nil {
		return c.fail(err)
	}
	return c.show(alloc, exitOK, func() { c.out().linef("Allocation %q is starting again", c.id(alloc.ID)) })
}

func (c *allocReviveCommand) revive(prefix string) (structs.Allocation, error) {
	ctx := context.Background()
	before, err := c.client.Revive(ctx, prefix)
	if err != nil {
		return before, err
	}
	for began := time.Now(); ; wait.For(ctx, 250*time.Millisecond) {
		alloc, err := c.client.Allocation(ctx, before.ID)
		i := slices.IndexFunc(alloc.Tasks, func(t structs.Task) bool { return t.Failed })
		switch {
		case err != nil:
			return alloc, fmt.Errorf("the servers may have returned and taken over: %w", err)
		case i < 0 || alloc.Tasks[0].Restarts > before.Tasks[0].Restarts:
			return alloc, nil
		case time.Since(began) > reviveWait:
			return alloc, fmt.Errorf("after %s, task %q is still %s", reviveWait, alloc.Tasks[i].Task, alloc.Tasks[i].Reason)
		}
	}
}
