package control

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// SetOverride implements api.Controls.
func (c *Controls) SetOverride(request api.OverrideRequest, by string) (api.ControlResult, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	value := gate.Value{Text: request.Value, Items: request.Items}
	if err := checkValue(value); err != nil {
		return api.ControlResult{}, err
	}
	t, q, err := c.findQuery(request.OverrideTarget)
	if err != nil {
		return api.ControlResult{}, err
	}
	name, shared, relay := t.Templates.Describe(q.Label), q.Key.Owner == servicecache.Owner{}, c.Relays[q.Key.Upstream]
	var added bool
	o, err := c.Gate.SetOverride(q.Key, by, func(last servicecache.Entry) (answer servicecache.Answer, err error) {
		answer, added, err = relay.Override(last, value)
		switch {
		case err != nil:
		case len(answer.Body) > api.MaxValueBytes:
			err = errors.New("the answer would be larger than 4 MiB")
		case shared && !request.Shared:
			err = errors.New("it is read with no token of the task's own, so an override reaches every reader on this node; give -shared to accept that")
		case !shared && request.Shared:
			err = errors.New("it belongs to this task alone, and no other reader would get the value; leave -shared out")
		}
		return answer, err
	})
	if err != nil {
		return api.ControlResult{}, fmt.Errorf("%s is not overridden: %w", name, err)
	}

	var notes []string
	if added {
		notes = append(notes, "An item that you gave is new, and has been added. If you meant to change one, check the spelling of its name.")
	}
	if shared {
		notes = append(notes, "It reaches "+nameAll(c.readers(o))+".")
	}
	switch {
	case c.Tasks.Standing(q.Key.Owner, q.Label).Unconfirmed:
		notes = append(notes, "It arrives late: since the reboot, a task that asks for it gets nothing until the servers have confirmed it.")
	case t.Templates.AsksOnce(q.Label):
		notes = append(notes, "It arrives late in a template with once = true, which is not rendered again while its task runs.")
	case relay.PollsLate != nil && relay.PollsLate(q.Key.Owner):
		notes = append(notes, "It arrives late: a template of this task prints .LeaseDuration, so it reads again only near the end of the secret's own lease. "+
			"A restart of the agent has it read at once.")
	case t.Starting && t.Templates.Reacts:
		notes = append(notes, "It arrives late: the task was last seen starting, when it could miss a change. It gets the value once it runs, or in 10 s.")
	}
	return c.done(c.describeOverride(o), notes...), nil
}

// checkValue names no item, since a mistyped value can end up in its name.
func checkValue(value gate.Value) error {
	texts := slices.AppendSeq(slices.Collect(maps.Keys(value.Items)), maps.Values(value.Items))
	if value.Text != nil {
		texts = append(texts, *value.Text)
	}
	if _, unnamed := value.Items[""]; unnamed {
		return errors.New("an item has no name; give name=value")
	}
	if slices.ContainsFunc(texts, func(text string) bool { return strings.ContainsRune(text, 0) }) {
		return errors.New("a value must be text, and this has a NUL byte")
	}
	return nil
}

// ClearOverride implements api.Controls.
func (c *Controls) ClearOverride(target api.OverrideTarget, by string) (api.ControlResult, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t, err := c.findTask(target)
	if err != nil {
		return api.ControlResult{}, err
	}
	owner := servicecache.Owner{AllocID: target.AllocID, Task: target.Task}
	for _, o := range c.Gate.Overrides() {
		reads := slices.ContainsFunc(c.readers(o), func(r reader) bool { return r.Owner == owner })
		if !reads || !names(target.Query, t.Templates, o.Label) || !c.Gate.ClearOverride(o.Key) {
			continue
		}
		control := c.describeOverride(o)
		c.recordEnd(idOf(structs.ControlOverride, o.At, o.Key.Row()), control, by, "")
		if !c.Gate.Servable(o.Key) {
			return c.done(control, "No other answer is at hand, so the rendered file keeps the override's value until the upstream gives one."), nil
		}
		return c.done(control), nil
	}
	return api.ControlResult{}, fmt.Errorf(`task %q has no override of that query; "holdover override list" shows those in force`, t.Name)
}

// reader is a task that an override reaches.
type reader struct {
	servicecache.Owner
	job       string
	templates templates.Use
}

func (c *Controls) readers(o *gate.Override) (readers []reader) {
	add := func(owner servicecache.Owner, t *allocrunner.Task) {
		if a := c.Tasks.Alloc(owner.AllocID); a != nil && !a.Ended && t != nil {
			readers = append(readers, reader{owner, a.JobID, t.Templates})
		}
	}
	if owner := o.Key.Owner; owner != (servicecache.Owner{}) {
		add(owner, c.Tasks.Alloc(owner.AllocID).Task(owner.Task))
		return readers
	}
	for _, s := range c.Tasks.Sharers(o.Label) {
		add(s.Owner, s.Task)
	}
	slices.SortFunc(readers, func(a, b reader) int { return strings.Compare(a.AllocID+a.Task, b.AllocID+b.Task) })
	return readers
}

func nameAll(readers []reader) string {
	var all []string
	for _, r := range readers {
		all = append(all, fmt.Sprintf("task %q of job %q (%.8s)", r.Task, r.job, r.AllocID))
	}
	return strings.Join(all, ", ")
}

func (c *Controls) describeOverride(o *gate.Override) structs.Control {
	first := reader{Owner: o.Key.Owner}
	if readers := c.readers(o); len(readers) > 0 {
		first = readers[0]
	}
	return structs.Control{
		Kind: structs.ControlOverride, Since: c.wall(o.At), By: o.By, Shared: o.Key.Owner == servicecache.Owner{},
		AllocID: first.AllocID, JobID: first.job, Task: first.Task, Query: first.templates.Describe(o.Label),
	}
}
