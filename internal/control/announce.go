package control

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/allocs"
	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// The journal and the events follow from what is in force. So they also tell of a
// control that ends by itself, and catch up after a kill.

// Run keeps the journal and the events true until ctx ends.
func (c *Controls) Run(ctx context.Context) {
	wait.Loop(ctx, time.Second, func(context.Context) (idle bool) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.announce()
		return len(c.recorded) == 0
	}, c.changed.Next)
}

func (c *Controls) announce() {
	current := c.current()
	for id, control := range c.recorded {
		if _, inForce := current[id]; !inForce {
			c.recordEnd(id, control, "", c.causeOfEnd(control, current))
		}
	}
	for id, control := range current {
		if _, known := c.recorded[id]; !known {
			c.recorded[id] = control
			c.record(id, structs.ControlChange{Time: control.Since, By: control.By, Control: control})
		}
	}
	c.noticeTasks()
}

const causeReplaced = "it was set anew"

func (c *Controls) causeOfEnd(old structs.Control, current map[string]structs.Control) string {
	for _, now := range current {
		if now.Kind == old.Kind && now.Query == old.Query && (now.Shared && old.Shared || now.AllocID == old.AllocID && now.Task == old.Task) {
			return causeReplaced
		}
	}
	switch a := c.Tasks.Alloc(old.AllocID); {
	case old.Kind == structs.ControlFreeze:
		return "its time was up"
	case old.Kind == structs.ControlStop:
		return "the servers have learnt of it"
	case a == nil || a.Ended:
		return "its allocation has ended"
	}
	return "the upstream's value has changed"
}

func (c *Controls) recordEnd(id string, control structs.Control, by, cause string) {
	delete(c.recorded, id)
	c.record(id, structs.ControlChange{Time: c.wall(c.Clock.Now()), Ended: true, By: by, Cause: cause, Control: control})
}

// record logs no query, since a path can hold a secret.
func (c *Controls) record(id string, change structs.ControlChange) {
	control := change.Control
	c.Journal.Changed(status.ControlRecord{ID: id, Change: change})
	c.Log.Warn("an emergency control has changed", "kind", control.Kind, "ended", change.Ended, "by", change.By, "cause", change.Cause,
		"alloc_id", control.AllocID, "task", control.Task)

	switch {
	case control.Kind == structs.ControlStop && change.Ended:
		// The servers can hear it only now.
		c.Updates.NodeEvent(fmt.Sprintf("%sallocation %.8s of job %q, by %s at %s",
			structs.NodeEventStopped, control.AllocID, control.JobID, control.By, control.Since.Format(time.RFC3339)))
	case control.Kind != structs.ControlFreeze || change.Cause == causeReplaced:
	case change.Ended:
		c.Updates.NodeEvent("Templates are no longer frozen")
	default:
		c.Updates.NodeEvent(frozenMessage(control))
	}
}

func frozenMessage(freeze structs.Control) string {
	return fmt.Sprintf("Templates are frozen until %s, by %s", freeze.Until.UTC().Format(time.RFC3339), freeze.By)
}

// noticeTasks gives each task the events that say what it is under.
func (c *Controls) noticeTasks() {
	overrides := map[servicecache.Owner][]string{}
	for _, o := range c.Gate.Overrides() {
		for _, r := range c.readers(o) {
			overrides[r.Owner] = append(overrides[r.Owner], fmt.Sprintf("%s is overridden on the node, by %s", r.templates.Describe(o.Label), o.By))
		}
	}
	var freeze structs.Control
	for _, control := range c.recorded {
		if control.Kind == structs.ControlFreeze {
			freeze = control
		}
	}

	stops := c.Watch.Stops()
	for _, a := range c.Tasks.Allocs() {
		if stop, stopped := stops[a.ID]; stopped {
			c.noticeStop(a, stop)
		}
		for _, t := range a.Tasks {
			const override, frozen = string(structs.ControlOverride), string(structs.ControlFreeze)
			if texts := overrides[servicecache.Owner{AllocID: a.ID, Task: t.Name}]; len(texts) > 0 {
				slices.Sort(texts)
				c.Updates.Notice(a.ID, t.Name, override, structs.EventOverridden, strings.Join(texts, "; "))
			} else if c.Updates.HasNotice(a.ID, t.Name, override) {
				c.Updates.Notice(a.ID, t.Name, override, structs.EventOverrideEnded, "No query is overridden any more")
			}
			switch {
			case freeze.Kind != "" && t.Policy.StaleOK && t.Started:
				c.Updates.Notice(a.ID, t.Name, frozen, structs.EventFrozen, frozenMessage(freeze), structs.DetailUntil, freeze.Until.UTC().Format(time.RFC3339))
			case c.Updates.HasNotice(a.ID, t.Name, frozen):
				c.Updates.Notice(a.ID, t.Name, frozen, structs.EventThawed, "Templates are no longer frozen")
			}
		}
	}
}

func (c *Controls) noticeStop(a *allocrunner.Alloc, stop allocs.Stop) {
	for _, t := range a.Tasks {
		c.Updates.Notice(a.ID, t.Name, string(structs.ControlStop), structs.EventStopped, "Stopped by "+stop.By+", with the servers away")
	}
}
