package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

type allocStatusCommand struct{ remote }

func (*allocStatusCommand) Synopsis() string {
	return "Show an allocation's queries, with their state and age"
}

func (*allocStatusCommand) Help() string {
	return `Usage: holdover alloc status [options] <allocation or job>

  Shows what each task of an allocation asks for, in template terms, with the
  state and age of the answer, the time left to the limit, and when a
  credential really expires. It never shows a value. Any unique prefix of the
  ID will do.

  Given a job's full name, it shows each of that job's allocations on this
  node, and -json prints a list of them.

Options:
` + remoteOptions
}

func (c *allocStatusCommand) AutocompleteFlags() complete.Flags { return completeFlags(c.flagSet("")) }

func (c *allocStatusCommand) AutocompleteArgs() complete.Predictor {
	return complete.PredictFunc(c.predictAllocs)
}

func (c *allocStatusCommand) Run(args []string) int {
	flags := c.flagSet("alloc status")
	args, err := c.parse(flags, args)
	if err != nil {
		return c.fail(err)
	}
	if len(args) != 1 || args[0] == "" {
		return c.fail(usageError(flags, `give one allocation ID or job, as "holdover status" lists them`))
	}
	if err := c.connect(); err != nil {
		return c.fail(err)
	}
	// The ID comes first, so that a new job cannot change what a script gets for one.
	alloc, err := c.client.Allocation(context.Background(), args[0])
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return c.showJob(args[0], refusal)
	}
	if err != nil {
		return c.fail(err)
	}
	return c.show(alloc, exitOK, func() { c.print(alloc) })
}

// showJob shows a job's allocations, in any namespace. notAnID says why the
// name was not taken for an allocation.
func (c *allocStatusCommand) showJob(name string, notAnID error) int {
	allocs, err := c.client.Allocations(context.Background(), "")
	if err != nil {
		return c.fail(err)
	}
	allocs = slices.DeleteFunc(allocs, func(a structs.Allocation) bool { return a.JobID != name })
	if len(allocs) == 0 {
		return c.fail(fmt.Errorf("no job on this node is named %q, and %w", name, notAnID))
	}
	return c.show(allocs, exitOK, func() {
		for i, alloc := range allocs {
			if i > 0 {
				c.out().line()
			}
			c.print(alloc)
		}
	})
}

func (c *allocStatusCommand) print(alloc structs.Allocation) {
	c.printAllocation(alloc)
	for _, task := range alloc.Tasks {
		c.printTask(task)
		c.printQueries(task)
	}
	c.printWarnings(alloc.Warnings)
}

func (c *allocStatusCommand) printAllocation(alloc structs.Allocation) {
	rows := []row{{"ID", alloc.ID}, {"Namespace", alloc.Namespace}, {"Job ID", alloc.JobID}, {"Task Group", alloc.Group}}
	if len(alloc.Tasks) > 0 {
		group := alloc.Tasks[0] // every task carries its group's settings
		rows = append(rows,
			row{"Lost After", secondsOr(group.LostAfterSeconds, "not set")},
			row{"Stop On Client After", secondsOr(group.StopAfterSeconds, "not set")})
	}
	c.out().pairs(rows)
}

func (c *allocStatusCommand) printTask(task structs.Task) {
	rows := []row{{"Status", task.RunState}, {"Restarts", task.Restarts}, {"Protected", task.Policy.StaleOK}}
	if task.Policy.StaleOK {
		rows = append(rows,
			row{"Stale Limit", secondsOr(task.Policy.StaleLimitSeconds, "no limit")},
			row{"Exit On Retry Failure", task.Policy.ExitOnRetryFailure},
			row{"Stale Reschedule", task.Policy.StaleReschedule})
	}
	if task.CredentialSeconds != nil {
		rows = append(rows, row{"Credential Left", fmt.Sprintf("%s, for %s", formatCredentialLeft(task), credentialName(task))})
	}
	if task.State != structs.StateFresh {
		rows = append(rows, row{"Age", formatAge(task.State, task.AgeSeconds)})
	}
	// A task that reads nothing stays fresh while its group's lost_after runs out.
	if task.State != structs.StateFresh || task.TimeLeftSeconds != nil {
		rows = append(rows, row{"Time Left", formatTaskTimeLeft(task)})
	}
	if task.Reason != "" {
		rows = append(rows, row{"Reason", task.Reason})
	}
	c.out().heading(fmt.Sprintf("Task %q is %q", task.Task, shownState(task)))
	c.out().pairs(rows)
}

func credentialName(task structs.Task) string {
	if task.CredentialCause == structs.CauseToken {
		return "its Vault token"
	}
	return task.Credential
}

func (c *allocStatusCommand) printQueries(task structs.Task) {
	c.out().line()
	if len(task.Queries) == 0 {
		c.out().line("No template queries are recorded for this task")
		return
	}
	rows := []row{{"Upstream", "Query", "State", "Age", "Time Left", "Credential"}}
	for _, q := range task.Queries {
		query := q.Query
		if q.Shared {
			query += " (shared)"
		}
		if q.Overridden {
			query += " (overridden)"
		}
		if q.ChangeWaits {
			query += " (frozen, and a newer answer is held back)"
		}
		if q.Filtered {
			query += " (ACLs have left something out)"
		}
		if q.Cause != "" {
			query += " (" + q.Cause + ")"
		}
		if q.SiteChanged > 0 {
			query += " (" + countOf(q.SiteChanged, "instance") + " added, changed or removed at the site)"
		}
		if q.SiteHidden > 0 {
			query += " (" + countOf(q.SiteHidden, "instance") + " left out, whose node is gone)"
		}
		rows = append(rows, row{structs.UpstreamName(q.Kind, q.Name), query, stateCell(q.State),
			formatAge(q.State, q.AgeSeconds), formatTimeLeft(task.Policy, q.State, q.RemainingSeconds), c.credential(q)})
	}
	c.out().table(rows)
}

func (c *allocStatusCommand) credential(q structs.Query) styled {
	left := time.Until(q.ExpiresAt)
	var cell styled
	switch {
	case q.ExpiresAt.IsZero() && q.CredentialExpired:
		return styled{red, "EXPIRED"}
	case q.ExpiresAt.IsZero():
		return styled{plain, notApplicable}
	case q.CredentialExpired || left <= 0:
		cell = styled{red, "EXPIRED " + formatDuration(max(-left, 0)) + " ago"}
	default:
		cell = styled{plain, "expires in " + formatDuration(left)}
	}
	if c.verbose {
		cell.text += " (" + formatTime(q.ExpiresAt) + ")"
	}
	return cell
}

func secondsOr(seconds int64, zero string) string {
	if seconds == 0 {
		return zero
	}
	return formatSeconds(seconds)
}
