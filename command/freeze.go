package command

import (
	"context"
	"flag"
	"fmt"
	"time"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/internal/api"
)

type freezeCommand struct {
	remote
	length time.Duration
}

func (*freezeCommand) Synopsis() string { return "Hold every change to running tasks' templates" }

func (*freezeCommand) Help() string {
	return `Usage: holdover freeze [options] -for=<duration>

  Keeps the templates of this node's running tasks as they are, even with the
  link up, until "holdover thaw" or the end of the duration. The changes that
  have waited then come all at once. It lasts through restarts and reboots.

  New tasks start as usual, and overrides pass. Leases, certificates, tokens
  and the site's catalog go on. It does not hold a deployment, or anything else
  that the servers do to an allocation.

Options:

  -for=<duration>
    How long it lasts, such as 8h or 2d. It is required, and at most the node's
    stale limit. Freezing again sets a new end.
` + remoteOptions
}

func (c *freezeCommand) flags() *flag.FlagSet {
	flags := c.flagSet("freeze")
	durationVar(flags, &c.length, "for", 0)
	return flags
}

func (c *freezeCommand) AutocompleteFlags() complete.Flags  { return completeFlags(c.flags()) }
func (*freezeCommand) AutocompleteArgs() complete.Predictor { return complete.PredictNothing }

func (c *freezeCommand) Run(args []string) int {
	flags := c.flags()
	if err := c.parseNone(flags, args); err != nil {
		return c.fail(err)
	}
	if c.length < time.Second || c.length > api.LongestFreeze {
		return c.fail(usageError(flags, "say how long with -for, from 1s to the stale limit, such as -for=8h"))
	}
	if err := c.connect(); err != nil {
		return c.fail(err)
	}
	result, err := c.client.Freeze(context.Background(), c.length)
	if err != nil {
		return c.fail(err)
	}
	return c.showControl(result, exitOK, fmt.Sprintf(`Running tasks' templates are frozen for %s, until %s or "holdover thaw"`,
		formatDuration(c.length), formatTime(result.Control.Until)))
}
