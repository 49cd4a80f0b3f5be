package command

import (
	"context"
	"fmt"
	"strings"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/internal/api"
)

type overrideClearCommand struct{ remote }

func (*overrideClearCommand) Synopsis() string { return "End an override" }

func (*overrideClearCommand) Help() string {
	return `Usage: holdover override clear [options] <allocation> <task> '<query>'

  Ends an override that "holdover override list" shows. The task gets the
  upstream's answer again, or the cached one, and its change_mode applies.

Options:
` + remoteOptions
}

func (c *overrideClearCommand) AutocompleteFlags() complete.Flags {
	return completeFlags(c.flagSet(""))
}

func (c *overrideClearCommand) AutocompleteArgs() complete.Predictor {
	return complete.PredictFunc(c.predictTarget)
}

func (c *overrideClearCommand) Run(args []string) int {
	flags := c.flagSet("override clear")
	args, err := c.parse(flags, args)
	if err != nil {
		return c.fail(err)
	}
	if len(args) != 3 {
		return c.fail(usageError(flags, "give an allocation, a task, and a query in single quotes"))
	}
	if err := c.connect(); err != nil {
		return c.fail(err)
	}
	result, err := c.client.ClearOverride(context.Background(), api.OverrideTarget{AllocID: args[0], Task: args[1], Query: args[2]})
	if err != nil {
		return c.fail(err)
	}
	return c.showControl(result, exitOK, fmt.Sprintf("%s is no longer overridden for %s", result.Control.Query, c.reach(result.Control)))
}

// predictTarget completes an allocation, and then its tasks. Shells would mangle a query's quotes.
func (r *remote) predictTarget(args complete.Args) (words []string) {
	var given []string
	for i, word := range args.Completed {
		isValue := i > 0 && (args.Completed[i-1] == "-data-dir" || args.Completed[i-1] == "-t")
		if !strings.HasPrefix(word, "-") && !isValue {
			given = append(given, word)
		}
	}
	ids := r.predictAllocs(args)
	if len(given) == 0 || r.client == nil {
		return ids
	}
	if len(given) == 1 {
		ctx, cancel := context.WithTimeout(context.Background(), completionTimeout)
		defer cancel()
		alloc, _ := r.client.Allocation(ctx, given[0])
		for _, t := range alloc.Tasks {
			words = append(words, t.Task)
		}
	}
	return words
}
