package command

import (
	"context"

	"github.com/posener/complete"
)

type thawCommand struct{ remote }

func (*thawCommand) Synopsis() string { return "End a freeze, and let its changes through" }

func (*thawCommand) Help() string {
	return `Usage: holdover thaw [options]

  Ends the freeze. The changes that have waited are rendered at once, and each
  template's change_mode applies. "holdover status" counts them beforehand.

  Exits 1 if the node is not frozen.

Options:
` + remoteOptions
}

func (c *thawCommand) AutocompleteFlags() complete.Flags  { return completeFlags(c.flagSet("")) }
func (*thawCommand) AutocompleteArgs() complete.Predictor { return complete.PredictNothing }

func (c *thawCommand) Run(args []string) int {
	if err := c.parseAndConnect(c.flagSet("thaw"), args); err != nil {
		return c.fail(err)
	}
	result, err := c.client.Thaw(context.Background())
	if err != nil {
		return c.fail(err)
	}
	return c.showControl(result, exitOK, "The freeze has ended, with "+countOf(result.Control.ChangesWaiting, "change")+" known to be waiting")
}
