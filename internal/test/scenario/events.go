package scenario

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

// A NomadCLI runs the stock command: against the servers, or against a client.
type NomadCLI func(context.Context, ...string) (cluster.Output, error)

// eventRow matches only the first line of a message that has several.
var eventRow = regexp.MustCompile(`(?m)^\d{4}-\d\d-\d\dT\S+ +(.+?) {2,}(.*?) *$`)

// shownEvents returns the rows of a stock command's table of events, oldest
// first, each as "<second column>: <third column>".
func shownEvents(t *testing.T, nomad NomadCLI, heading string, args ...string) (events []string, err error) {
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

func ShownTaskEvents(t *testing.T, nomad NomadCLI, task *cluster.Task) ([]string, error) {
	return shownEvents(t, nomad, "Recent Events:", "alloc", "status", task.AllocID[:8])
}

// AllocStatusShows holds if stock `nomad alloc status` has exactly one event of
// ours for each pattern, in that order.
func AllocStatusShows(t *testing.T, nomad NomadCLI, task *cluster.Task, patterns ...string) Condition {
	return func() error {
		events, err := ShownTaskEvents(t, nomad, task)
		if err != nil {
			return err
		}
		return eventsMatch(task.String(), events, "Template ", patterns)
	}
}

// NodeStatusShows is AllocStatusShows for stock `nomad node status`.
func NodeStatusShows(t *testing.T, c *cluster.Cluster, client *cluster.Client, patterns ...string) Condition {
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
