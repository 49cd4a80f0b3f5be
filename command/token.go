package command

import (
	"context"
	"flag"
	"time"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/internal/api"
)

type tokenCommand struct {
	remote
	ttl time.Duration
}

func (*tokenCommand) Synopsis() string {
	return "Print a token for the stock nomad alloc commands on this node"
}

func (*tokenCommand) Help() string {
	return `Usage: holdover token [options]

  Prints a short-lived token and nothing else. With it, "nomad alloc status",
  "logs", "fs", "exec" and "restart" work against this node's agent, for its own
  allocations, with ACLs on and the servers away:

      export NOMAD_TOKEN=$(sudo holdover token)

  It is worth nothing at the servers, and ends with the agent at the latest.
  "holdover history -tokens" lists those that were issued.

Options:

  -ttl=<duration>
    How long it lasts, from 5s to 24h. The default is 15m.
` + remoteOptions
}

func (c *tokenCommand) flags() *flag.FlagSet {
	flags := c.flagSet("token")
	durationVar(flags, &c.ttl, "ttl", 15*time.Minute)
	return flags
}

func (c *tokenCommand) AutocompleteFlags() complete.Flags  { return completeFlags(c.flags()) }
func (*tokenCommand) AutocompleteArgs() complete.Predictor { return complete.PredictNothing }

func (c *tokenCommand) Run(args []string) int {
	flags := c.flags()
	if err := c.parseNone(flags, args); err != nil {
		return c.fail(err)
	}
	if c.ttl < api.MinTokenTTL || c.ttl > api.MaxTokenTTL {
		return c.fail(usageError(flags, "-ttl must be from 5s to 24h, not %s", c.ttl))
	}
	if err := c.connect(); err != nil {
		return c.fail(err)
	}
	token, err := c.client.Token(context.Background(), c.ttl)
	if err != nil {
		return c.fail(err)
	}
	return c.show(token, exitOK, func() { c.out().line(token.SecretID) })
}
