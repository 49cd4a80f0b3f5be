package command

import (
	"context"
	"errors"
	"flag"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/internal/api"
)

type cachePurgeCommand struct {
	remote
	all bool
}

func (*cachePurgeCommand) Synopsis() string { return "Drop one allocation's cached answers, or all" }

func (*cachePurgeCommand) Help() string {
	return `Usage: holdover cache purge [options] <allocation>
       holdover cache purge [options] -all

  Drops cached answers from memory and from disk. Rendered files stay. Until a
  task has asked a healthy upstream again, the cache has nothing to give it.
  Overrides stay in force.

  Exits 1 if the answers could not be removed from the disk.

Options:

  -all
    Drop every answer on this node.
` + remoteOptions
}

func (c *cachePurgeCommand) flags() *flag.FlagSet {
	flags := c.flagSet("cache purge")
	flags.BoolVar(&c.all, "all", false, "")
	return flags
}

func (c *cachePurgeCommand) AutocompleteFlags() complete.Flags { return completeFlags(c.flags()) }

func (c *cachePurgeCommand) AutocompleteArgs() complete.Predictor {
	return complete.PredictFunc(c.predictAllocs)
}

func (c *cachePurgeCommand) Run(args []string) int {
	flags := c.flags()
	args, err := c.parse(flags, args)
	if err != nil {
		return c.fail(err)
	}
	var request api.PurgeRequest
	switch {
	case c.all && len(args) == 0:
		request.All = true
	case !c.all && len(args) == 1 && args[0] != "":
		request.AllocID = args[0]
	default:
		return c.fail(usageError(flags, "give either one allocation ID or -all"))
	}
	if err := c.connect(); err != nil {
		return c.fail(err)
	}
	result, err := c.client.Purge(context.Background(), request)
	if err != nil {
		return c.fail(err)
	}
	code := c.show(result, exitOK, func() {
		if c.all {
			c.out().linef("Dropped %s", countOf(result.Dropped, "answer"))
		} else {
			c.out().linef("Dropped %s of allocation %q", countOf(result.Dropped, "answer"), c.id(result.AllocID))
		}
		if result.Overrides > 0 {
			c.out().line(styled{yellow, "A purge leaves overrides in force, with their values: " + countOf(result.Overrides, "override") + `. See "holdover override list".`})
		}
	})
	if !result.Durable {
		return c.fail(errors.New(`the purge did not reach the disk, so the answers may come back when the agent restarts; fix what "holdover status" warns of, and purge again`))
	}
	return code
}
