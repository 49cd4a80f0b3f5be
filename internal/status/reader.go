package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/workload"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Reader works out which task runs on what data, and how old it is.
// It keeps no state: every answer follows from the cache, the task registry,
// the gate and the upstreams at that moment.
type Reader struct {
	Node     policy.Policy
	Tasks    *allocrunner.Registry
	Cache    *servicecache.Cache
	Gate     *gate.Gate
	Clock    *clock.Clock
	Monitors []*upstream.Monitor
	Keepers  map[string]*tokens.Keeper // by cluster
	// Withheld says why tasks that died in a reboot are not being started, and
	// whether Nomad has yet to start, and so to say which those are.
	Withheld  func() (why string, unstarted bool)
	Workloads workload.Source
	// Outlook says what becomes of a failed allocation.
	Outlook func(allocID string) string
	// Merged counts what the site has changed and hidden in an answer.
	Merged func(servicecache.Key) (changed, hidden int)
	// Signed reports whether an allocation's identities are stored.
	Signed func(allocID string) bool
	// Attribute returns one of the node's, once the client has named them.
	Attribute   func(name string) string
	KeepsImages bool // Docker's driver collects none
}

// Task is a task's state, with what lies behind it.
type Task struct {
	structs.Task
	Causes    []upstream.ID // the upstreams for which it is not fresh
	Warnings  []structs.Warning
	startedAt int64

	readAt time.Time // set by the Announcer, whose events may wait
}

var severity = []structs.State{structs.StateFresh, structs.StateStale, structs.StateExpired, structs.StateBlocked}

// Worse returns the worse of two states.
func Worse(a, b structs.State) structs.State {
	return severity[max(slices.Index(severity, a), slices.Index(severity, b), 0)]
}

// Read returns the tasks of allocs, with or without their queries.
func (r *Reader) Read(allocs []*allocrunner.Alloc, withQueries bool) []Task {
	s := r.snapshot(withQueries)
	tasks := []Task{}
	for _, a := range allocs {
		for i := range a.Tasks {
			tasks = append(tasks, s.task(a, &a.Tasks[i]))
		}
	}
	return tasks
}

// source is an upstream at the moment of a snapshot.
type source struct {
	upstream.ID
	upstream.View
}

// snapshot is what all tasks are read against.
type snapshot struct {
	*Reader
	withQueries bool
	now         clock.Instant
	sources     map[string]*source
	blocked     map[servicecache.Owner]map[servicecache.Key]servicecache.Label
	troubles    map[servicecache.Key]gate.Trouble
	shared      shared
}

func (r *Reader) snapshot(withQueries bool) *snapshot {
	s := &snapshot{
		Reader: r, withQueries: withQueries, now: r.Clock.Now(),
		sources: map[string]*source{},
		blocked: map[servicecache.Owner]map[servicecache.Key]servicecache.Label{},
	}
	for _, m := range r.Monitors {
		s.sources[m.String()] = &source{m.ID, m.View()}
	}
	s.troubles = r.Gate.Troubles(s.unexplained)
	for _, held := range r.Gate.Blocked() {
		if s.blocked[held.Key.Owner] == nil {
			s.blocked[held.Key.Owner] = map[servicecache.Key]servicecache.Label{}
		}
		s.blocked[held.Key.Owner][held.Key] = held.Label
	}
	s.shared = s.readShared()
	return s
}

// Failing returns the outages of single queries, of an upstream that is up.
func (r *Reader) Failing(m *upstream.Monitor) []gate.Trouble {
	view, name := m.View(), m.String()
	if view.State != structs.UpstreamUp {
		return nil
	}
	failing := r.Gate.Troubles(func(key servicecache.Key, t gate.Trouble) bool {
		return key.Upstream == name && t.Last >= view.Since && t.Label.Func != ""
	})
	return slices.SortedFunc(maps.Values(failing), func(a, b gate.Trouble) int {
		return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.Cause, b.Cause))
	})
}

// since is the start of a source's outage in words, or that of one query's.
func (s *snapshot) since(from *source, t gate.Trouble) string {
	at := func(i clock.Instant) string {
		if s.now.Sub(i) > 12*time.Hour {
			return s.Clock.Wall(i).Format(time.RFC3339)
		}
		return s.Clock.Wall(i).Format(timeOfDay)
	}
	switch {
	case from.Down():
		return fmt.Sprintf("%s unreachable since %s", from.Title(), at(from.Since))
	case t.Cause != "":
		return fmt.Sprintf("%s failing since %s (%s)", from.Title(), at(t.Since), t.Cause)
	}
	return from.Title() + " back, but not yet for this task"
}

const timeOfDay = "15:04:05Z"
