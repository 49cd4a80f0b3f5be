package command

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

type drillCommand struct {
	remote
	length, wait time.Duration
	yes, end     bool
	restart      bool

	interrupts chan os.Signal // nil: the process's own
}

func (*drillCommand) Synopsis() string {
	return "Cut an upstream on purpose, and report what rode it out"
}

func (*drillCommand) Help() string {
	return `Usage: holdover drill [options] <nomad|consul|vault|all>

  Cuts this node off from an upstream, follows the tasks through the outage and
  the recovery, and reports what happened to each. Write vault:NAME or
  consul:NAME for one cluster. The outage is real to the tasks. The report ends
  with what an outage of 72h would have cost, as "holdover forecast" lists it.

  The agent ends the cut by itself, even if this command is killed. Ctrl-C ends
  it early; a second Ctrl-C stops waiting for the recovery.

  Exits 2 if a task was harmed, or could not start after a power cut. Otherwise
  exits 0 if the drill ran to its end and the node recovered, and 1 if not.

Options:

  -for=<duration>
    How long to cut, from 1s to 1h. The default is 2m.

  -restart
    Also kill Nomad and restart the agent within the cut, which must last 15s or
    more. Tasks keep running. Reports which could not start after a power cut.

  -wait=<duration>
    How long to wait for the recovery. The default is 3m.

  -yes
    Cut the servers without asking, even if allocations would be lost.

  -end
    Start nothing, and end a drill that is running.
` + remoteOptions
}

func (c *drillCommand) flags() *flag.FlagSet {
	flags := c.flagSet("drill")
	durationVar(flags, &c.length, "for", 2*time.Minute)
	durationVar(flags, &c.wait, "wait", 3*time.Minute)
	flags.BoolVar(&c.yes, "yes", false, "")
	flags.BoolVar(&c.restart, "restart", false, "")
	flags.BoolVar(&c.end, "end", false, "")
	return flags
}

func (c *drillCommand) AutocompleteFlags() complete.Flags { return completeFlags(c.flags()) }

func (*drillCommand) AutocompleteArgs() complete.Predictor {
	return complete.PredictSet("nomad", "consul", "vault", "all")
}

func (c *drillCommand) Run(args []string) int {
	target, err := c.parseTarget(args)
	if err != nil {
		return c.fail(err)
	}
	if err := c.connect(); err != nil {
		return c.fail(err)
	}
	if c.end {
		status, err := c.cut(target, 0)
		if err != nil {
			return c.fail(err)
		}
		return c.show(status, exitOK, func() { c.out().linef("Ended any drill of %s", target) })
	}

	before, err := c.prepare(target)
	if err != nil {
		return c.fail(err)
	}
	// Afterwards it would count the drill's own staleness, or miss a task that has failed.
	longer, err := c.client.Forecast(context.Background(), api.ForecastRequest{Length: api.DefaultOutage, Kind: target.kind, Name: target.name})
	if err != nil {
		return c.fail(err)
	}
	// Signals are caught only from here on, so that Ctrl-C at the question just exits.
	if c.interrupts == nil {
		c.interrupts = make(chan os.Signal, 2)
		signal.Notify(c.interrupts, os.Interrupt, syscall.SIGTERM)
		defer signal.Stop(c.interrupts)
	}
	if err := c.begin(target); err != nil {
		return c.fail(err)
	}
	record := newDrillRecord(target, before)
	unfinished := c.follow(record)
	if outages, err := c.client.History(context.Background()); err == nil {
		record.noteFailures(outages)
	}

	if findings, err := c.client.DrillFindings(context.Background()); err == nil {
		record.noteFinished(findings)
	}
	if c.restart && !record.restarted && unfinished == nil {
		unfinished = errNotRestored
	}

	report, code := record.report(), exitOK
	report.LongerOutage = longer
	if unfinished != nil {
		code = c.fail(unfinished)
	}
	if report.Harmed > 0 || report.CannotStart > 0 {
		code = exitAttention
	}
	return c.show(report, code, func() { c.printReport(report) })
}

func (c *drillCommand) parseTarget(args []string) (drillTarget, error) {
	flags := c.flags()
	args, err := c.parse(flags, args)
	if err != nil {
		return drillTarget{}, err
	}
	if len(args) != 1 {
		return drillTarget{}, usageError(flags, "give one upstream: nomad, consul, vault or all")
	}
	if err := api.CheckDrillLength(c.length); err != nil {
		return drillTarget{}, usageError(flags, "-for: %v", err)
	}
	if c.restart && c.end {
		return drillTarget{}, usageError(flags, "give -restart or -end, not both")
	}
	if err := api.CheckRestartLength(c.length); c.restart && err != nil {
		return drillTarget{}, usageError(flags, "-for: %v", err)
	}
	kind, name, err := api.ParseUpstream(args[0])
	if err != nil {
		return drillTarget{}, usageError(flags, "%v", err)
	}
	return drillTarget{kind, name}, nil
}

// prepare checks that the drill can and may run, and returns the state before it.
func (c *drillCommand) prepare(target drillTarget) (structs.Status, error) {
	before, err := c.client.Status(context.Background())
	if err != nil {
		return before, err
	}
	if !slices.ContainsFunc(before.Upstreams, target.covers) {
		var names []string
		for _, u := range before.Upstreams {
			names = append(names, structs.UpstreamName(u.Kind, u.Name))
		}
		return before, fmt.Errorf("this agent does not relay %s; it relays %s", target, strings.Join(names, ", "))
	}
	if target.kind != "" && target.kind != structs.KindNomad {
		return before, nil
	}
	if err := c.confirmLosses(); err != nil {
		return before, err
	}
	// The question may have stood for long, and what happened then is not the drill's doing.
	return c.client.Status(context.Background())
}

func (c *drillCommand) cut(target drillTarget, d time.Duration) (structs.Status, error) {
	return c.client.Drill(context.Background(), target.kind, target.name, d)
}

// narration is standard output, unless that is kept for -json or -t.
func (c *drillCommand) narration() printer {
	if c.wantsData() {
		return c.errorStream()
	}
	return c.out()
}

func (c *drillCommand) printReport(report drillReport) {
	out := c.out()
	out.heading("Tasks")
	if len(report.Tasks) == 0 {
		out.line("No tasks ran on this node")
		return
	}
	rows := []row{{"Alloc ID", "Job ID", "Task", "Worst State", "Restarts", "Outcome"}}
	for _, t := range report.Tasks {
		outcome := styled{green, string(t.Outcome)}
		if t.Harmed {
			outcome = styled{red, outcome.text + " (harmed)"}
		}
		rows = append(rows, row{c.id(t.AllocID), t.JobID, t.Task, stateCell(t.Worst), t.Restarts, outcome})
	}
	out.table(rows)
	out.line()
	if report.Harmed > 0 {
		out.line(styled{red, fmt.Sprintf(`%d of %s harmed; "holdover job check <job>" names likely causes and fixes`,
			report.Harmed, countOf(len(report.Tasks), "task"))})
	} else {
		out.line(styled{green, "No task was harmed in this drill"})
	}
	if report.Restarted {
		c.printPowerCut(report)
	}
	out.heading("In a Longer Outage")
	c.printLosses(report.LongerOutage)
}

// drillTarget selects upstreams. An empty field matches all.
type drillTarget struct {
	kind structs.Kind
	name string
}

func (t drillTarget) covers(u structs.Upstream) bool {
	return (t.kind == "" || t.kind == u.Kind) && (t.name == "" || t.name == u.Name)
}

func (t drillTarget) String() string {
	if t.kind == "" {
		return "all"
	}
	return structs.UpstreamName(t.kind, t.name)
}
