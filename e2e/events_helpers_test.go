package e2e

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// A nomadCLI runs the stock command: against the servers, or against a client.
type nomadCLI func(context.Context, ...string) (cluster.Output, error)

// eventRow matches only the first line of a message that has several.
var eventRow = regexp.MustCompile(`(?m)^\d{4}-\d\d-\d\dT\S+ +(.+?) {2,}(.*?) *$`)

// shownEvents returns the rows of a stock command's table of events, oldest
// first, each as "<second column>: <third column>".
func shownEvents(t *testing.T, nomad nomadCLI, heading string, args ...string) (events []string, err error) {
	out, err := nomad(t.Context(), args...)
	must.NoError(t, err)
	_, table, found := strings.Cut(out.Stdout, heading+"\n")
	if !found || out.ExitCode != 0 {
		return nil, fmt.Errorf("nomad %s exited %d with %q", strings.Join(args, " "), out.ExitCode, out)
	}
	for _, row := range eventRow.FindAllStringSubmatch(table, -1) {
		events = append(events, row[1]+": "+row[2])
	}
	slices.Reverse(events)
	return events, nil
}

func shownTaskEvents(t *testing.T, nomad nomadCLI, task *cluster.Task) ([]string, error) {
	return shownEvents(t, nomad, "Recent Events:", "alloc", "status", task.AllocID[:8])
}

// allocStatusShows holds if stock `nomad alloc status` has exactly one event of
// ours for each pattern, in that order.
func allocStatusShows(t *testing.T, nomad nomadCLI, task *cluster.Task, patterns ...string) condition {
	return func() error {
		events, err := shownTaskEvents(t, nomad, task)
		if err != nil {
			return err
		}
		return eventsMatch(task.String(), events, "Template ", patterns)
	}
}

// nodeStatusShows is allocStatusShows for stock `nomad node status`.
func nodeStatusShows(t *testing.T, c *cluster.Cluster, client *cluster.Client, patterns ...string) condition {
	return func() error {
		events, err := shownEvents(t, c.Nomad, "Node Events", "node", "status", client.NodeID())
		if err != nil {
			return err
		}
		return eventsMatch("the node", events, "Holdover: ", patterns)
	}
}

func eventsMatch(subject string, events []string, prefix string, patterns []string) error {
	ours := slices.DeleteFunc(slices.Clone(events), func(e string) bool { return !strings.HasPrefix(e, prefix) })
	if !slices.EqualFunc(ours, patterns, func(e, pattern string) bool { return regexp.MustCompile("^" + prefix + pattern).MatchString(e) }) {
		return fmt.Errorf("%s has the events %q, want ours to match %q", subject, events, patterns)
	}
	return nil
}

// serversHaveEvent holds once the servers' record of each task has an event of
// that type. It is quicker than the command, for waits that are timed.
func serversHaveEvent(t *testing.T, eventType string, tasks ...*cluster.Task) condition {
	return eachTask(tasks, func(task *cluster.Task) error {
		state, err := task.State(t.Context())
		if err != nil {
			return err
		}
		for _, e := range state.Events {
			if e.Type == eventType {
				return nil
			}
		}
		return fmt.Errorf("has no event %q", eventType)
	})
}

// serversSayAlloc holds if each task's allocation has that client status.
func serversSayAlloc(t *testing.T, want string, tasks ...*cluster.Task) condition {
	return eachTask(tasks, func(task *cluster.Task) error {
		alloc, err := task.Allocation(t.Context())
		if err == nil && alloc.ClientStatus != want {
			err = fmt.Errorf("is %s on the servers, want %s", alloc.ClientStatus, want)
		}
		return err
	})
}
