package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// every is how often the state is read. A task's change must be seen twice
// running, so a failover makes no event.
const every = time.Second

// blip is the staleness that is not worth an event, which costs bytes on the
// very link that is in trouble.
const blip = 10 * time.Second

// A reading visits every answer. So while nothing changes, each 2,500 answers
// put the next one off by a second, as far as events can wait.
const (
	answersPerDelay = 2_500
	maxDelay        = 3 * time.Second
)

var eventTypes = map[structs.State]string{
	structs.StateFresh:   structs.EventFresh,
	structs.StateStale:   structs.EventStale,
	structs.StateExpired: structs.EventExpired,
	structs.StateBlocked: structs.EventBlocked,
	structs.StateDenied:  structs.EventDenied,
}

// Events delivers events to the servers.
type Events interface {
	TaskEvent(allocID, task, eventType, message string, details ...string)
	// LastTaskEvent returns the type of our last event, also from an earlier run.
	LastTaskEvent(allocID, task string) string
	NodeEvent(message string)
}

// Announcer turns changes of state into log lines, task events, node
// events and journal entries: once for each change, however the link flaps.
type Announcer struct {
	Reader  *Reader
	Journal *Journal
	Events  Events
	Log     hclog.Logger

	tasks    map[servicecache.Owner]*heard
	episodes map[upstream.ID]episode
	told     map[upstream.ID]clock.Instant // the beginning of the last outage that the node has an event for
}

// heard is what is known of a task between readings.
type heard struct {
	state  structs.State // at the last reading
	latest []upstream.ID // the causes then
	causes []upstream.ID // since it was last announced fresh

	since   clock.Instant // when it was first seen not to be fresh, or zero
	waiting []Task        // its changes since then, until that is more than a blip
}

// Run announces until ctx ends.
func (a *Announcer) Run(ctx context.Context) {
	for delay := time.Duration(0); wait.For(ctx, every+delay); {
		if delay = 0; a.observe() {
			answers, _ := a.Reader.Cache.Size()
			delay = min(time.Duration(answers/answersPerDelay)*time.Second, maxDelay)
		}
	}
}

// observe reads the state, and reports whether every task's is as it was.
func (a *Announcer) observe() (steady bool) {
	if a.told == nil {
		a.begin()
	}
	tasks := a.Reader.Read(a.Reader.Tasks.Allocs(), false)
	live := make(map[servicecache.Owner]*heard, len(tasks))
	for _, t := range tasks {
		// A task that has ended runs on nothing, so its last event stays true.
		if !t.Policy.StaleOK || t.RunState == "dead" || t.Failed {
			continue
		}
		owner := ownerOf(t)
		if live[owner] = a.tasks[owner]; live[owner] == nil {
			live[owner] = a.recall(t)
		}
	}
	a.tasks = live

	for _, m := range a.Reader.Monitors {
		if !m.Absent() {
			a.observeUpstream(m, tasks)
		}
	}
	steady = true
	for _, t := range tasks {
		if h := live[ownerOf(t)]; h != nil {
			steady = steady && h.state == t.State && slices.Equal(h.latest, t.Causes)
			a.observeTask(t, h)
			steady = steady && len(h.waiting) == 0
		}
	}
	return steady
}

func ownerOf(t Task) servicecache.Owner {
	return servicecache.Owner{AllocID: t.AllocID, Task: t.Task.Task}
}

// recall picks up where the last run of the agent left a task.
func (a *Announcer) recall(t Task) *heard {
	if last := a.Events.LastTaskEvent(t.AllocID, t.Task.Task); last == "" || last == structs.EventFresh {
		return &heard{}
	}
	return &heard{causes: a.Journal.Affecting(t.AllocID, t.Task.Task)}
}

// begin takes it that the last run of the agent told of its outages.
func (a *Announcer) begin() {
	a.episodes, a.told = map[upstream.ID]episode{}, map[upstream.ID]clock.Instant{}
	for _, m := range a.Reader.Monitors {
		if outage, ok := a.Journal.Last(m.ID); ok && a.Reader.Clock.Since(outage.Began) > blip {
			a.told[m.ID] = outage.Began
		}
	}
}

func (a *Announcer) observeUpstream(m *upstream.Monitor, tasks []Task) {
	now := a.conditionOf(m)
	_, ended := a.Journal.Observe(m.ID, now, tasks)
	outage, _ := a.Journal.Last(m.ID)
	// The servers can only hear of their own outage when it is over.
	switch servers := m.Kind == structs.KindNomad; {
	case !servers && now.Down() && now.Age() >= blip && a.told[m.ID] != outage.Began:
		a.told[m.ID] = outage.Began
		a.Events.NodeEvent(fmt.Sprintf("%s since %s", outage.subject(), a.Reader.Clock.Wall(outage.Began).Format(timeOfDay)))
	case servers && ended && outage.Length(a.Reader.Clock) >= blip:
		a.Events.NodeEvent(a.over(outage))
	}
}

func (a *Announcer) observeTask(t Task, h *heard) {
	now, last := a.Reader.Clock.Now(), a.Events.LastTaskEvent(t.AllocID, t.Task.Task)
	t.readAt = a.Reader.Clock.Wall(now)
	quiet := last == "" || last == structs.EventFresh
	if h.since = cmp.Or(h.since, now); t.State == structs.StateFresh {
		if h.since, h.waiting = 0, nil; quiet {
			h.causes = nil
		}
	}
	if len(h.waiting) > 0 {
		last = eventTypes[h.waiting[len(h.waiting)-1].State]
	}

	steady, widened := h.state == t.State, false
	for _, id := range t.Causes {
		if steady && slices.Contains(h.latest, id) && !slices.Contains(h.causes, id) {
			h.causes, widened = append(h.causes, id), true
		}
	}
	h.state, h.latest = t.State, t.Causes
	switch event := eventTypes[t.State]; {
	case !steady || event == last && !widened:
	case t.State != structs.StateFresh:
		for _, id := range t.Causes {
			if !slices.Contains(h.causes, id) {
				h.causes = append(h.causes, id) // the message names it
			}
		}
		// Of two that wait and differ only in their causes, the later says it all.
		h.waiting = append(slices.DeleteFunc(h.waiting, func(w Task) bool { return w.State == t.State }), t)
	case !quiet:
		if message, over := a.freshMessage(h.causes); over {
			t.Reason, h.causes = message, nil
			a.announce(t, a.Log.Info)
		}
	}

	if !quiet || now.Sub(h.since) >= blip || t.State == structs.StateDenied {
		for _, change := range h.waiting {
			a.announce(change, a.Log.Warn)
		}
		h.waiting = nil
	}
}

func (a *Announcer) announce(t Task, log func(string, ...any)) {
	log("task is "+string(t.State), "alloc_id", t.AllocID, "job", t.JobID, "task", t.Task.Task, "reason", t.Reason)
	a.Events.TaskEvent(t.AllocID, t.Task.Task, eventTypes[t.State], t.Reason, t.details()...)
	// An allocation that waits for Vault has no task states to show an event in.
	if !t.Started && t.State == structs.StateBlocked {
		a.Events.NodeEvent(fmt.Sprintf("Allocation %.8s of job %q is pending: %s", t.AllocID, t.JobID, t.Reason))
	}
}

// freshMessage reports whether the outages behind a task's staleness are over.
// Until they are, the link may drop again, and that is the same staleness.
func (a *Announcer) freshMessage(causes []upstream.ID) (message string, over bool) {
	var sentences []string
	for _, m := range a.Reader.Monitors {
		// After an agent restart the causes may not be known, and then any upstream counts.
		if !slices.Contains(causes, m.ID) && len(causes) > 0 {
			continue
		}
		outage, ok := a.Journal.Last(m.ID)
		switch {
		case !ok || outage.Partial: // others' queries may go on failing
		case outage.Ended == 0 && (len(causes) > 0 || !m.View().Down()):
			return "", false
		case outage.Ended != 0 && (len(causes) > 0 || !outage.Closed):
			sentences = append(sentences, a.over(outage))
		}
	}
	return strings.Join(append(sentences, "templates are current"), "; "), true
}

func (a *Announcer) over(outage Record) string {
	return fmt.Sprintf("%s for %s, until %s", outage.subject(), outage.Length(a.Reader.Clock), a.Reader.Clock.Wall(outage.Ended).Format(timeOfDay))
}

func (r Record) subject() string {
	if r.Partial {
		return r.Upstream.Title() + " failing some queries"
	}
	return r.Upstream.Title() + " unreachable"
}
