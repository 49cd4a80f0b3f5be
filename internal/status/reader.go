package status

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/query"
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
	Withheld func() (why string, unstarted bool)
	// LateDriver says why one of them waits for its driver, with the servers or without.
	LateDriver func(servicecache.Owner) string
	// WouldWithhold says why they would not be, after a reboot with no servers.
	WouldWithhold func() string
	// Durable reports whether the cache reaches the disk.
	Durable   func() bool
	Retries   map[structs.Kind]policy.Retry // Nomad's, for its templates
	Workloads workload.Source
	// Outlook says what becomes of a failed allocation.
	Outlook func(allocID string) string
	// Merged counts what the site has changed and hidden in an answer.
	Merged func(servicecache.Key) (changed, hidden int)
	// Signed reports whether an allocation's identities are stored.
	Signed func(allocID string) bool
	// LacksTokenCheck reports whether a task has cached answers from the Nomad servers,
	// but not the check of its token that the client makes before each query.
	LacksTokenCheck func(servicecache.Owner) bool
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
	uses      []upstream.ID
	losses    []loss // soonest first

	readAt time.Time // set by the Announcer, whose events may wait
}

var severity = []structs.State{structs.StateFresh, structs.StateStale, structs.StateExpired, structs.StateBlocked, structs.StateDenied}

// Worse returns the worse of two states.
func Worse(a, b structs.State) structs.State {
	return severity[max(slices.Index(severity, a), slices.Index(severity, b), 0)]
}

// Read returns the tasks of allocs, with or without their queries.
func (r *Reader) Read(allocs []*allocrunner.Alloc, withQueries bool) []Task {
	if withQueries {
		return r.snapshot(everyQuery).read(allocs)
	}
	return r.snapshot(troubledNeeds).read(allocs)
}

// A depth is how much of each task's queries a reading takes in.
type depth int

const (
	troubledNeeds depth = iota // no plain query that is fresh, and one for all that are alike
	everyNeed                  // the fresh ones too
	everyQuery                 // each by itself, to be shown
)

func (s *snapshot) read(allocs []*allocrunner.Alloc) []Task {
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
	absent bool // Nomad looks for it, but it was never there
}

// snapshot is what all tasks are read against.
type snapshot struct {
	*Reader
	depth   depth
	now     clock.Instant
	sources map[string]*source
	shared  shared
}

func (r *Reader) snapshot(d depth) *snapshot {
	s := r.sourcesOnly()
	s.depth = d
	s.shared = s.readShared()
	return s
}

// sourcesOnly is a snapshot for a question that needs no query.
func (r *Reader) sourcesOnly() *snapshot {
	s := &snapshot{Reader: r, now: r.Clock.Now(), sources: map[string]*source{}}
	for _, m := range r.Monitors {
		s.sources[m.String()] = &source{m.ID, m.View(), m.Absent()}
	}
	return s
}

// Failing returns the outages of single queries, of an upstream that is up.
func (r *Reader) Failing(m *upstream.Monitor) (failing []query.Outage) {
	from := source{ID: m.ID, View: m.View()}
	if from.State != structs.UpstreamUp {
		return nil
	}
	for _, q := range r.Gate.Failing(m.ID) {
		if q.Outage.Cause != "" && (q.Label.Func != "" || q.Held) && (q.Outage.Denied || from.explains(q.Outage)) {
			failing = append(failing, q.Outage)
		}
	}
	slices.SortFunc(failing, func(a, b query.Outage) int {
		return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.Cause, b.Cause))
	})
	return failing
}

// since is the start of a source's outage in words, or that of one query's.
func (s *snapshot) since(from *source, t query.Outage) string {
	at := func(i clock.Instant) string {
		if s.Clock.Since(i) > 12*time.Hour {
			return s.Clock.Wall(i).Format(time.RFC3339)
		}
		return s.Clock.Wall(i).Format(timeOfDay)
	}
	switch {
	case t.Denied:
		return fmt.Sprintf("%s denying access since %s (%s)", from.Title(), at(t.Since), t.Cause)
	case from.Down():
		return fmt.Sprintf("%s unreachable since %s", from.Title(), at(from.Since))
	case t.Cause != "":
		return fmt.Sprintf("%s failing since %s (%s)", from.Title(), at(t.Since), t.Cause)
	}
	return from.Title() + " reachable again, but this task has yet to catch up"
}

const timeOfDay = "15:04:05Z"
