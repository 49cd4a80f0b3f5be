package command

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/posener/complete"

	socket "github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/fleet"
	"github.com/nomad-holdover/holdover/internal/plaintext"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// fleetTimeout keeps a silent server from hanging a monitoring check.
const fleetTimeout = time.Minute

type fleetStatusCommand struct {
	meta
	filter string
	outage time.Duration // zero lists every node
}

func (*fleetStatusCommand) Synopsis() string {
	return "Show which nodes are stale, cut off or unprotected"
}

func (*fleetStatusCommand) Help() string {
	return `Usage: holdover fleet status [options]

  Lists the region's nodes, worst first, from what the Nomad servers know. Each
  is disconnected, denied, blocked, expired, stale, unprotected (no Holdover) or
  fresh, with since when, the cause, and what runs out first. Endurance is the
  node's first loss if every upstream went away now. The nodes' warnings follow.

  Exits 0 when every node listed is fresh or unprotected, 2 when one is not, and
  1 on error. With -outage, it exits 2 if it lists any node.

  NOMAD_ADDR, NOMAD_TOKEN, NOMAD_CACERT and the other NOMAD_* variables mean
  what they mean to Nomad, except that every namespace is read. With ACLs, the
  token needs node:read, and read-job in the namespaces.

Options:

  -address=<url>
    The Nomad agent to ask. Overrides NOMAD_ADDR.

  -region=<name>
    The region to list. Overrides NOMAD_REGION.

  -outage=<duration>
    List only the nodes that would not last an outage of this length, such as
    72h or 14d, with the shortest endurance first.

  -filter=<expression>
    List only the nodes that match, in Nomad's filter language over the fields
    of the JSON: 'State != "fresh" and Meta.site == "north"'.
` + outputOptions
}

func (c *fleetStatusCommand) flags(config *api.Config) *flag.FlagSet {
	flags := c.flagSet("fleet status")
	flags.StringVar(&config.Address, "address", config.Address, "")
	flags.StringVar(&config.Region, "region", config.Region, "")
	flags.StringVar(&c.filter, "filter", "", "")
	flags.Func("outage", "", func(text string) (err error) {
		if c.outage, err = plaintext.ParseDuration(text); err != nil {
			return err
		}
		return socket.CheckOutageLength(c.outage)
	})
	return flags
}

func (c *fleetStatusCommand) AutocompleteFlags() complete.Flags {
	return completeFlags(c.flags(new(api.Config)))
}

func (*fleetStatusCommand) AutocompleteArgs() complete.Predictor { return complete.PredictNothing }

func (c *fleetStatusCommand) Run(args []string) int {
	config := api.DefaultConfig()
	if err := c.parseNone(c.flags(config), args); err != nil {
		return c.fail(err)
	}
	client, err := api.NewClient(config)
	if err != nil {
		return c.fail(fmt.Errorf("setting up the Nomad client (check -address and the NOMAD_* variables): %w", err))
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), fleetTimeout)
	defer cancel()
	report, err := fleet.Read(ctx, client, c.filter)
	if err != nil {
		return c.fail(err)
	}

	for _, warning := range report.Warnings {
		c.errorStream().line(styled{yellow, "WARNING (" + warning.Code + "): " + warning.Message})
	}
	code := exitOK
	if c.outage != 0 {
		report.Nodes = slices.DeleteFunc(report.Nodes, func(n structs.Node) bool { return fleet.Lasts(n, c.outage) })
		slices.SortStableFunc(report.Nodes, func(a, b structs.Node) int { return cmp.Compare(a.Endurance.Seconds, b.Endurance.Seconds) })
	}
	if c.outage != 0 && len(report.Nodes) > 0 || slices.ContainsFunc(report.Nodes, func(n structs.Node) bool { return n.State != structs.NodeFresh && n.State != structs.NodeUnprotected }) {
		code = exitAttention
	}
	return c.show(report, code, func() { c.print(report.Nodes) })
}

func (c *fleetStatusCommand) print(nodes []structs.Node) {
	if len(nodes) == 0 && c.outage != 0 {
		c.out().linef("No node was found that would not last an outage of %s", formatDuration(c.outage))
		return
	}
	if len(nodes) == 0 {
		c.out().line("No nodes found")
		return
	}
	rows := []row{{"ID", "Name", "State", "Since", "Runs Out", "Cause", "Endurance"}}
	if c.verbose {
		rows[0] = slices.Insert(rows[0], 5, "Datacenter", "Node Pool", "Version", "Alloc ID", "Task")
	}
	var states []structs.NodeState
	for _, n := range nodes {
		r := row{c.id(n.ID), n.Name, withMarks(nodeStateCell(n.State), n.Controls), formatTime(n.Since), formatRunsOut(n)}
		if c.verbose {
			r = append(r, n.Datacenter, n.NodePool, cmp.Or(n.Version, notApplicable), cmp.Or(n.AllocID, notApplicable), cmp.Or(n.Task, notApplicable))
		}
		rows, states = append(rows, append(r, cmp.Or(n.Cause, notApplicable), formatEndurance(n.Endurance))), append(states, n.State)
	}
	c.out().pairs([]row{{"Nodes", tally(states, fleet.States...)}})
	c.out().line()
	c.out().table(rows)
	c.printNodeWarnings(nodes)
}

// printNodeWarnings prints each warning once, however many nodes have it.
func (c *fleetStatusCommand) printNodeWarnings(nodes []structs.Node) {
	const mostNames = 5
	names, remedies := map[string][]string{}, map[string]string{}
	for _, n := range nodes {
		for _, w := range n.Warnings {
			text := fmt.Sprintf("WARNING (%s): %s", w.Code, w.Message)
			names[text], remedies[text] = append(names[text], n.Name), w.Remedy
		}
	}
	if len(names) > 0 {
		c.out().heading("Warnings")
	}
	texts := slices.Sorted(maps.Keys(names))
	for i, text := range texts {
		on := names[text]
		if more := len(on) - mostNames; more > 0 && !c.verbose {
			on = append(on[:mostNames], fmt.Sprintf("and %d more (-verbose names all)", more))
		}
		c.out().line(styled{yellow, text})
		c.out().line("  On ", strings.Join(on, ", "))
		if remedy := remedies[text]; remedy != "" && (i == len(texts)-1 || remedies[texts[i+1]] != remedy) {
			c.out().line("  Remedy: ", remedy)
		}
	}
}

func nodeStateCell(state structs.NodeState) styled {
	if state == structs.NodeUnprotected {
		return styled{plain, string(state)}
	}
	return stateCell(structs.State(state))
}

func formatRunsOut(n structs.Node) string {
	what := causeOf(string(n.RunsOut), n.RunsOutSubject)
	switch left := time.Until(n.RunsOutAt); {
	case n.RunsOut == "":
		return notApplicable
	case left > 0:
		return what + " in " + formatDuration(left)
	case n.RunsOutSubject != "" || n.RunsOut == structs.Limit(structs.CauseToken):
		return what + " has ended"
	}
	return what + " passed"
}

func formatEndurance(e *structs.Endurance) string {
	if e == nil {
		return "no limit"
	}
	length := formatSeconds(e.Seconds)
	if e.MostSeconds > e.Seconds {
		length += " to " + formatSeconds(e.MostSeconds)
	}
	if e.JobID == "" {
		return fmt.Sprintf("%s (%s)", length, e.Cause)
	}
	return fmt.Sprintf("%s (%s, job %s)", length, causeOf(string(e.Cause), e.Subject), e.JobID)
}

func causeOf(cause, subject string) string {
	if subject == "" {
		return cause
	}
	return cause + " of " + subject
}
