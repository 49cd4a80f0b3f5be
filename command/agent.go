package command

import (
	"cmp"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/internal/agent"
)

type agentCommand struct{ meta }

func (*agentCommand) Synopsis() string { return "Run a Nomad client whose tasks ride out outages" }

func (*agentCommand) Help() string {
	return `Usage: holdover agent [options] [Nomad's options]

  Runs the stock "nomad agent" behind local relays, which answer the templates
  of running tasks from a cache while the servers, Consul or Vault are away.
  Turn that on in Nomad's configuration:

      client { template { stale_ok = true } }

  Every argument but these two goes to Nomad; see "nomad agent -help". Signals
  go to Nomad too, and its exit code is this command's.

Options:

  -nomad-bin=<path>
    The stock Nomad binary. The default is nomad on PATH.

  -metrics-address=<host:port>
    Serve Prometheus metrics there, at /metrics. The default is not to.`
}

func (*agentCommand) AutocompleteArgs() complete.Predictor { return complete.PredictNothing }

func (*agentCommand) AutocompleteFlags() complete.Flags {
	return complete.Flags{
		"-config":          complete.PredictOr(complete.PredictFiles("*.hcl"), complete.PredictFiles("*.json")),
		"-data-dir":        complete.PredictDirs("*"),
		"-nomad-bin":       complete.PredictFiles("*"),
		"-metrics-address": complete.PredictAnything,
	}
}

func (c *agentCommand) Run(args []string) int {
	flags, err := splitAgentFlags(args)
	if err != nil {
		return c.fail(err)
	}
	code, err := agent.Run(agent.Options{NomadBin: flags.nomadBin, MetricsAddress: flags.metricsAddress, Args: flags.nomadArgs})
	if err != nil {
		return cmp.Or(code, c.fail(err))
	}
	return code
}
