package control

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/templates"
)

// No refusal here repeats the task or the query that it was given. With one
// argument left out, a value stands in their place.

func (c *Controls) findTask(target api.OverrideTarget) (*allocrunner.Task, error) {
	a := c.Tasks.Alloc(target.AllocID)
	if a == nil || a.Ended {
		return nil, fmt.Errorf("allocation %.8s has ended", target.AllocID)
	}
	if t := a.Task(target.Task); t != nil {
		return t, nil
	}
	var tasks []string
	for _, t := range a.Tasks {
		tasks = append(tasks, t.Name)
	}
	return nil, fmt.Errorf("allocation %.8s has no such task; it has:\n%s", a.ID, indented(tasks))
}

// findQuery finds a query by the text that "holdover alloc status" shows for it.
func (c *Controls) findQuery(target api.OverrideTarget) (*allocrunner.Task, gate.Query, error) {
	t, err := c.findTask(target)
	switch {
	case err != nil:
		return nil, gate.Query{}, err
	case !t.Policy.StaleOK:
		return nil, gate.Query{}, fmt.Errorf("task %q is not protected, so Holdover does not answer its templates", t.Name)
	case t.Dead() && !t.Failed:
		return nil, gate.Query{}, fmt.Errorf("task %q has ended", t.Name)
	}

	var asked []string
	var found []gate.Query
	for _, q := range c.queriesOf(target, t) {
		if asked = append(asked, t.Templates.Describe(q.Label)); names(target.Query, t.Templates, q.Label) {
			found = append(found, q)
		}
	}
	switch {
	case len(found) == 1:
		return t, found[0], nil
	case len(found) > 1:
		err = fmt.Errorf("task %q asks for %s in %d ways, such as two versions or datacenters, which cannot be told apart here",
			t.Name, t.Templates.Describe(found[0].Label), len(found))
	case len(asked) > 0:
		err = fmt.Errorf("task %q does not ask that query; give one of these, in single quotes:\n%s", t.Name, indented(asked))
	case !t.Started:
		err = fmt.Errorf("task %q has never started, and its first render waits for real answers", t.Name)
	default:
		err = fmt.Errorf("task %q has asked no query", t.Name)
	}
	return nil, gate.Query{}, err
}

// queriesOf returns a task's own queries, and those of the node that could be its.
func (c *Controls) queriesOf(target api.OverrideTarget, t *allocrunner.Task) []gate.Query {
	owner := servicecache.Owner{AllocID: target.AllocID, Task: t.Name}
	shared := slices.DeleteFunc(slices.Collect(c.Gate.Queries(servicecache.Owner{})), func(q gate.Query) bool {
		return !slices.ContainsFunc(c.Tasks.Sharers(q.Label), func(s allocrunner.Sharer) bool { return s.Owner == owner })
	})
	return slices.DeleteFunc(append(slices.Collect(c.Gate.Queries(owner)), shared...), func(q gate.Query) bool { return q.Label.Func == "" })
}

// names reports whether an operator's text stands for a query: as it is shown, as it
// is sent, or with the arguments for which the former has "...". A shell may have
// taken its quotes away.
func names(given string, use templates.Use, label servicecache.Label) bool {
	given = unquoted(given)
	shown := unquoted(use.Describe(label))
	start, shortened := strings.CutSuffix(shown, "...")
	return given == shown || given == unquoted(templates.Use{}.Describe(label)) || shortened && strings.HasPrefix(given+" ", start)
}

func unquoted(query string) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(query, `"`, "")), " ")
}

func indented(lines []string) string {
	return "  " + strings.Join(slices.Compact(slices.Sorted(slices.Values(lines))), "\n  ")
}
