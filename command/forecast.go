package command

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

type forecastCommand struct {
	remote
	request  api.ForecastRequest
	upstream string
}

func (*forecastCommand) Synopsis() string { return "List what an outage would cost, and when" }

func (*forecastCommand) Help() string {
	return `Usage: holdover forecast [options]

  Lists, soonest first, what this node would lose if its upstreams went away
  now, or stayed away, with the remedy for each loss. It cuts nothing. It works
  from the real leases, certificates, tokens, limits and cached answers.

  Exits 0 when nothing would be lost, 2 when something would, and 1 on error.

Options:

  -outage=<duration>
    How long the outage lasts from now, such as 90m or 14d. The default is 72h.

  -upstream=<nomad|consul|vault|all>
    Which upstream is away. Write vault:NAME or consul:NAME for one cluster.
    The default is all.

  -power-cut
    Also list what could not start again if the node rebooted in the outage.
` + remoteOptions
}

func (c *forecastCommand) flags() *flag.FlagSet {
	flags := c.flagSet("forecast")
	durationVar(flags, &c.request.Length, "outage", api.DefaultOutage)
	flags.StringVar(&c.upstream, "upstream", "all", "")
	flags.BoolVar(&c.request.PowerCut, "power-cut", false, "")
	return flags
}

func (c *forecastCommand) AutocompleteFlags() complete.Flags {
	flags := completeFlags(c.flags())
	flags["-upstream"] = complete.PredictSet("nomad", "consul", "vault", "all")
	return flags
}

func (*forecastCommand) AutocompleteArgs() complete.Predictor { return complete.PredictNothing }

func (c *forecastCommand) Run(args []string) int {
	if err := c.parseRequest(args); err != nil {
		return c.fail(err)
	}
	if err := c.connect(); err != nil {
		return c.fail(err)
	}
	forecast, err := c.client.Forecast(context.Background(), c.request)
	if err != nil {
		return c.fail(err)
	}
	code := exitOK
	if len(forecast.Losses) > 0 {
		code = exitAttention
	}
	return c.show(forecast, code, func() {
		c.printLosses(forecast)
		if len(forecast.Losses) > 0 {
			c.out().heading("Timeline")
			c.out().table(c.lossTimeline(forecast))
			c.out().line("Key: = unharmed, - after a minor loss, # after a loss")
		}
	})
}

func (c *forecastCommand) parseRequest(args []string) (err error) {
	flags := c.flags()
	if err := c.parseNone(flags, args); err != nil {
		return err
	}
	if err := api.CheckOutageLength(c.request.Length); err != nil {
		return usageError(flags, "-outage: %v", err)
	}
	if c.request.Kind, c.request.Name, err = api.ParseUpstream(c.upstream); err != nil {
		return usageError(flags, "-upstream: %v", err)
	}
	return nil
}

// printLosses numbers the remedies, since many tasks share each.
func (m *meta) printLosses(forecast structs.Forecast) {
	outage := fmt.Sprintf("%s without %s", formatSeconds(forecast.OutageSeconds), joinWithAnd(forecast.Upstreams))
	if forecast.PowerCut {
		outage += ", and a power cut,"
	}
	out := m.out()
	if len(forecast.Losses) == 0 {
		out.line(styled{green, outage + " would cost this node nothing"})
		return
	}
	var remedies []string
	rows := []row{{"In", "Alloc ID", "Job ID", "Task", "Cause", "Upstream", "Remedy", "What Happens"}}
	for _, l := range forecast.Losses {
		if !slices.Contains(remedies, l.Remedy) {
			remedies = append(remedies, l.Remedy)
		}
		cause := styled{red, string(l.Cause)}
		if l.Minor {
			cause = styled{yellow, cause.text + " (minor)"}
		}
		rows = append(rows, row{formatSeconds(l.InSeconds), m.id(l.AllocID), l.JobID, l.Task, cause,
			cmp.Or(l.Upstream, notApplicable), slices.Index(remedies, l.Remedy) + 1, l.Message})
	}
	out.line(outage + " would cost this node:")
	out.line()
	out.table(rows)
	out.heading("Remedies")
	for i, remedy := range remedies {
		out.linef("%d. %s", i+1, remedy)
	}
}

// lossTimeline returns a header, and a bar for each task that loses something.
func (m *meta) lossTimeline(forecast structs.Forecast) []row {
	var order []structs.Loss
	bars := map[taskKey][]byte{}
	for _, l := range forecast.Losses {
		key := taskKey{l.AllocID, l.Task}
		if bars[key] == nil {
			order, bars[key] = append(order, l), []byte(strings.Repeat("=", timelineCells))
		}
		first := min(max(l.InSeconds, 0)*timelineCells/max(forecast.OutageSeconds, 1), timelineCells-1)
		if l.InSeconds > 0 {
			first = max(first, 1) // only a loss that comes at once fills the bar
		}
		for i := first; i < timelineCells; i++ {
			if !l.Minor {
				bars[key][i] = '#'
			} else if bars[key][i] == '=' {
				bars[key][i] = '-'
			}
		}
	}
	rows := []row{{"Alloc ID", "Job ID", "Task", fmt.Sprintf("now%*s", timelineCells-len("now"), formatSeconds(forecast.OutageSeconds))}}
	for _, l := range order {
		rows = append(rows, row{m.id(l.AllocID), l.JobID, l.Task, string(bars[taskKey{l.AllocID, l.Task}])})
	}
	return rows
}
