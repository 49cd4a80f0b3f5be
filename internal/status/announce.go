package status

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// every is how often the state is read. A task's change must be seen twice
// running, so a failover makes no event.
const every = time.Second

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
}

// Events delivers events to the servers.
type Events interface {
	TaskEvent(allocID, task, eventType, message string)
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

	tasks map[servicecache.Owner]*heard
}

// heard is what is known of a task between readings.
type heard struct {
	state  structs.State // at the last reading
	latest []upstream.ID // the causes then
	causes []upstream.ID // since it was last announced fresh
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
	tasks := a.Reader.Read(a.Reader.Tasks.Allocs(), false)
	live := make(map[servicecache.Owner]*heard, len(tasks))
	for _, t := range tasks {
		// A task that has ended runs on nothing, so its last event stays true.
		if !t.Policy.StaleOK || t.RunState == "dead" {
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

func (a *Announcer) observeUpstream(m *upstream.Monitor, tasks []Task) {
	began, ended := a.Journal.Observe(m.ID, m.View(), tasks)
	outage, _ := a.Journal.Last(m.ID)
	// The servers can only hear of their own outage when it is over.
	switch servers := m.Kind == structs.KindNomad; {
	case began && !servers:
		a.Events.NodeEvent(fmt.Sprintf("%s unreachable since %s", m.Title(), a.Reader.Clock.Wall(outage.Began).Format("15:04:05Z")))
	case ended && servers:
		a.Events.NodeEvent(a.over(outage))
	}
}

func (a *Announcer) observeTask(t Task, h *heard) {
	steady, widened := h.state == t.State, false
	for _, id := range t.Causes {
		if steady && slices.Contains(h.latest, id) && !slices.Contains(h.causes, id) {
			h.causes, widened = append(h.causes, id), true
		}
	}
	h.state, h.latest = t.State, t.Causes
	event, last := eventTypes[t.State], a.Events.LastTaskEvent(t.AllocID, t.Task.Task)
	if !steady || event == last && !widened || event == structs.EventFresh && last == "" {
		return
	}

	log, message := a.Log.Warn, t.Reason
	for _, id := range t.Causes {
		if !slices.Contains(h.causes, id) {
			h.causes = append(h.causes, id) // the message names it
		}
	}
	if t.State == structs.StateFresh {
		var over bool
		if message, over = a.freshMessage(h.causes); !over {
			return
		}
		log, h.causes = a.Log.Info, nil
	}
	log("task is "+string(t.State), "alloc_id", t.AllocID, "job", t.JobID, "task", t.Task.Task, "reason", message)
	a.Events.TaskEvent(t.AllocID, t.Task.Task, event, message)
	// An allocation that waits for Vault has no task states to show an event in.
	if !t.Started && t.State == structs.StateBlocked {
		a.Events.NodeEvent(fmt.Sprintf("Allocation %.8s of job %q is pending: %s", t.AllocID, t.JobID, message))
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
		case !ok:
		case outage.Ended == 0 && (len(causes) > 0 || !m.View().Down()):
			return "", false
		case outage.Ended != 0 && (len(causes) > 0 || !outage.Closed):
			sentences = append(sentences, a.over(outage))
		}
	}
	return strings.Join(append(sentences, "templates are current"), "; "), true
}

func (a *Announcer) over(outage Record) string {
	return fmt.Sprintf("%s unreachable for %s, until %s",
		outage.Upstream.Title(), outage.Length(outage.Ended), a.Reader.Clock.Wall(outage.Ended).Format("15:04:05Z"))
}
