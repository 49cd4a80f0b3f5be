package command

import (
	"context"
	"slices"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

type overrideListCommand struct{ remote }

func (*overrideListCommand) Synopsis() string { return "List the overrides in force" }

func (*overrideListCommand) Help() string {
	return `Usage: holdover override list [options]

  Lists the overrides on this node, with who set each and when. It never shows
  a value. A shared override is listed under one of its readers.

Options:
` + remoteOptions
}

func (c *overrideListCommand) AutocompleteFlags() complete.Flags  { return completeFlags(c.flagSet("")) }
func (*overrideListCommand) AutocompleteArgs() complete.Predictor { return complete.PredictNothing }

func (c *overrideListCommand) Run(args []string) int {
	if err := c.parseAndConnect(c.flagSet("override list"), args); err != nil {
		return c.fail(err)
	}
	controls, err := c.client.Controls(context.Background())
	if err != nil {
		return c.fail(err)
	}
	overrides := slices.DeleteFunc(controls, func(c structs.Control) bool { return c.Kind != structs.ControlOverride })
	return c.show(overrides, exitOK, func() {
		if len(overrides) == 0 {
			c.out().line("No overrides")
			return
		}
		rows := []row{{"Alloc ID", "Job ID", "Task", "Query", "Shared", "Since", "By"}}
		for _, o := range overrides {
			rows = append(rows, row{c.id(o.AllocID), o.JobID, o.Task, o.Query, o.Shared, formatTime(o.Since), o.By})
		}
		c.out().table(rows)
	})
}
