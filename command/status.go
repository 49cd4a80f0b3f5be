package command

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

type statusCommand struct{ remote }

func (*statusCommand) Synopsis() string { return "Show the upstreams, the tasks and the cache" }

func (*statusCommand) Help() string {
	return `Usage: holdover status [options]

  Shows which upstreams are away, which tasks run on cached answers, how old
  those are, and how long they stay allowed. It works with every upstream down.

  Exits 0 when all is fresh, 2 when an upstream is not up or a task is not
  fresh or has failed, and 1 on error.

Options:
` + remoteOptions
}

func (c *statusCommand) AutocompleteFlags() complete.Flags  { return completeFlags(c.flagSet("")) }
func (*statusCommand) AutocompleteArgs() complete.Predictor { return complete.PredictNothing }

func (c *statusCommand) Run(args []string) int {
	if err := c.parseAndConnect(c.flagSet("status"), args); err != nil {
		return c.fail(err)
	}
	status, err := c.client.Status(context.Background())
	if err != nil {
		return c.fail(err)
	}
	code := exitOK
	if slices.ContainsFunc(status.Upstreams, func(u structs.Upstream) bool { return u.State != structs.UpstreamUp }) ||
		slices.ContainsFunc(status.Tasks, func(t structs.Task) bool { return shownState(t) != structs.StateFresh }) {
		code = exitAttention
	}
	return c.show(status, code, func() {
		c.printSummary(status)
		c.printUpstreams(status.Upstreams)
		c.printSite(status.Site)
		c.printTasks(status.Tasks)
		c.printWarnings(status.Warnings)
	})
}

func (c *statusCommand) printSummary(status structs.Status) {
	cache := status.Cache
	durable := styled{plain, "true"}
	if !cache.Durable {
		durable = styled{red, "false (an agent restart may lose answers)"}
	}
	rows := []row{
		{"Version", status.Version},
		{"Tasks", countStates(status.Tasks)},
		{"Cache", fmt.Sprintf("%s, %s", countOf(cache.Entries, "answer"), formatBytes(cache.Bytes))},
		{"Durable", durable},
	}
	if c.verbose {
		rows = append(rows, row{"Key Source", cache.KeySource})
	}
	if c.verbose || cache.WriteFailures > 0 {
		rows = append(rows, row{"Write Failures", cache.WriteFailures})
	}
	if c.verbose || cache.HeldRequests > 0 {
		rows = append(rows, row{"Held Requests", cache.HeldRequests})
	}
	c.out().pairs(rows)
}

func (c *statusCommand) printUpstreams(upstreams []structs.Upstream) {
	rows := []row{{"Upstream", "State", "Since", "Address", "Cause"}}
	if c.verbose {
		rows[0] = slices.Insert(rows[0], 4, "Relay", "Stale Answers", "Sent", "Received", "Round Trip")
	}
	for _, u := range upstreams {
		cause := cmp.Or(u.Cause, notApplicable)
		if !u.DrillUntil.IsZero() {
			cause = "drill, ends in " + formatDuration(max(time.Until(u.DrillUntil), 0))
		}
		r := row{structs.UpstreamName(u.Kind, u.Name), upstreamStateCell(u.State), formatTime(u.Since), u.Address}
		if c.verbose {
			r = append(r, u.Listen, u.StaleAnswers, formatBytes(u.BytesSent), formatBytes(u.BytesReceived), formatRoundTrip(u.RoundTripSeconds))
		}
		rows = append(rows, append(r, cause))
	}
	c.out().heading("Upstreams")
	c.out().table(rows)
}

func (c *statusCommand) printSite(site *structs.Site) {
	if site == nil {
		return
	}
	c.out().heading(fmt.Sprintf("Site %q", site.Name))
	if len(site.Peers) == 0 {
		c.out().line("No peers heard")
		return
	}
	rows := []row{{"Peer", "Address", "State", "Last Heard", "Queued"}}
	for _, p := range site.Peers {
		state := styled{red, string(p.State)}
		if p.State == structs.PeerLive {
			state = styled{green, string(p.State)}
		}
		rows = append(rows, row{p.Name, p.Address, state, formatTime(p.LastHeard), p.Queued})
	}
	c.out().table(rows)
}

func (c *statusCommand) printTasks(tasks []structs.Task) {
	c.out().heading("Tasks")
	if len(tasks) == 0 {
		c.out().line("No tasks on this node")
		return
	}
	slices.SortStableFunc(tasks, func(a, b structs.Task) int {
		return cmp.Or(stateRank[shownState(b)]-stateRank[shownState(a)], cmp.Compare(a.JobID, b.JobID), cmp.Compare(a.AllocID, b.AllocID))
	})
	rows := []row{{"Alloc ID", "Job ID", "Task", "State", "Age", "Time Left", "Protected", "Credential Left"}}
	if c.verbose {
		rows[0] = append(rows[0], "Namespace", "Task Group", "Status", "Restarts", "Reason")
	}
	for _, t := range tasks {
		r := row{c.id(t.AllocID), t.JobID, t.Task, stateCell(shownState(t)),
			formatAge(t.State, t.AgeSeconds), formatTaskTimeLeft(t), t.Policy.StaleOK, formatCredentialLeft(t)}
		if c.verbose {
			r = append(r, t.Namespace, t.Group, t.RunState, t.Restarts, cmp.Or(t.Reason, notApplicable))
		}
		rows = append(rows, r)
	}
	c.out().table(rows)
}
