package command

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

type historyCommand struct {
	remote
	tokens, controls bool
}

func (*historyCommand) Synopsis() string { return "Show past outages, and how tasks fared in them" }

func (*historyCommand) Help() string {
	return `Usage: holdover history [options]

  Lists the outages in the agent's journal, oldest first, and draws the latest
  on a timeline. Tasks that did not simply survive are named; -verbose names
  them all. Overrides, freezes and stops follow, with who made them.

Options:

  -controls
    List only the overrides, freezes and stops. With -json they need this.

  -tokens
    List the tokens that "holdover token" has issued instead.
` + remoteOptions
}

func (c *historyCommand) flags() *flag.FlagSet {
	flags := c.flagSet("history")
	flags.BoolVar(&c.tokens, "tokens", false, "")
	flags.BoolVar(&c.controls, "controls", false, "")
	return flags
}

func (c *historyCommand) AutocompleteFlags() complete.Flags  { return completeFlags(c.flags()) }
func (*historyCommand) AutocompleteArgs() complete.Predictor { return complete.PredictNothing }

func (c *historyCommand) Run(args []string) int {
	if err := c.parseAndConnect(c.flags(), args); err != nil {
		return c.fail(err)
	}
	if c.tokens && c.controls {
		return c.fail(usageError(c.flags(), "give -tokens or -controls, not both"))
	}
	if c.tokens {
		return c.listTokens()
	}
	changes, err := c.client.ControlChanges(context.Background())
	if err != nil {
		return c.fail(err)
	}
	if c.controls {
		return c.show(changes, exitOK, func() { c.printControlChanges(changes) })
	}
	outages, err := c.client.History(context.Background())
	if err != nil {
		return c.fail(err)
	}
	return c.show(outages, exitOK, func() {
		if len(outages) == 0 {
			c.out().line("No outages recorded")
		} else {
			c.printOutages(outages)
			c.printTasks(outages)
			c.out().heading("Timeline (# outage, d drill)")
			c.out().table(timeline(outages, time.Now()))
		}
		if len(changes) > 0 {
			c.out().heading("Emergency Controls")
			c.printControlChanges(changes)
		}
	})
}

func (c *historyCommand) listTokens() int {
	tokens, err := c.client.Tokens(context.Background())
	if err != nil {
		return c.fail(err)
	}
	return c.show(tokens, exitOK, func() {
		rows := []row{{"Accessor ID", "Issued", "Expires"}}
		for _, t := range tokens {
			rows = append(rows, row{t.AccessorID, formatTime(t.Issued), formatTime(t.Expires)})
		}
		if len(tokens) == 0 {
			c.out().line("No tokens recorded")
		} else {
			c.out().table(rows)
		}
	})
}

func (c *historyCommand) printOutages(outages []structs.Outage) {
	rows := []row{{"Start", "Upstream", "Length", "Drops", "Jobs", "Tasks", "Cause"}}
	for _, o := range outages {
		length := styled{plain, formatSeconds(o.Seconds)}
		if o.End.IsZero() {
			length = styled{red, length.text + " (ongoing)"}
		}
		cause := o.Cause
		if o.Drill {
			cause = "drill"
		}
		rows = append(rows, row{formatTime(o.Start), structs.UpstreamName(o.Kind, o.Name), length, o.Drops,
			nameJobs(o.Tasks), countOutcomes(o.Tasks), cause})
	}
	c.out().table(rows)
}

func (c *historyCommand) printTasks(outages []structs.Outage) {
	rows := []row{{"Start", "Upstream", "Alloc ID", "Job ID", "Task", "Worst State", "Outcome"}}
	for _, o := range outages {
		for _, t := range o.Tasks {
			unharmed := (t.Outcome == "" || t.Outcome == structs.OutcomeSurvived) && stateRank[t.Worst] <= stateRank[structs.StateStale]
			if c.verbose || !unharmed {
				rows = append(rows, row{formatTime(o.Start), structs.UpstreamName(o.Kind, o.Name), c.id(t.AllocID), t.JobID, t.Task,
					stateCell(t.Worst), cmp.Or(t.Outcome, notApplicable)})
			}
		}
	}
	if len(rows) > 1 {
		c.out().heading("Tasks")
		c.out().table(rows)
	}
}

func nameJobs(tasks []structs.OutageTask) string {
	const named = 3
	var jobs []string
	for _, t := range tasks {
		jobs = append(jobs, t.JobID)
	}
	slices.Sort(jobs)
	if jobs = slices.Compact(jobs); len(jobs) > named {
		jobs = append(jobs[:named], fmt.Sprintf("%d more", len(jobs)-named))
	}
	return strings.Join(jobs, ", ")
}

func countOutcomes(tasks []structs.OutageTask) string {
	const undecided structs.Outcome = "affected"
	var outcomes []structs.Outcome
	for _, t := range tasks {
		outcomes = append(outcomes, cmp.Or(t.Outcome, undecided))
	}
	return tally(outcomes, structs.OutcomeFailed, structs.OutcomeStopped, structs.OutcomeRevived, structs.OutcomeRestarted, structs.OutcomeSurvived, undecided)
}
