package status

import (
	"slices"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	maxOutages = 200
	maxTasks   = 1000 // in one outage
	// aftermath is how long after recovery a restart is still put down to it.
	aftermath = 5 * time.Second
)

// Record is one outage, or else one Token or Control.
type Record struct {
	Token   *tokenRecord   `codec:",omitempty"`
	Control *ControlRecord `codec:",omitempty"`

	Upstream upstream.ID
	Began    clock.Instant
	Ended    clock.Instant // when the link last returned; zero until it is up
	Cause    string
	Drill    bool
	Partial  bool
	Drops    int
	LastDrop clock.Instant
	Back     clock.Instant // zero while the link is down
	Closed   bool          // the outcomes are final
	Tasks    []taskRecord
	// BeganWall is Began in Unix seconds, for when the timeline has been lost.
	BeganWall int64
}

type taskRecord struct {
	structs.OutageTask
	// These are from when it was first affected.
	Restarts  uint64
	StartedAt int64
}

// Length is how long the upstream was, or has been, away, with any time that the
// machine was switched off.
func (r Record) Length(clk *clock.Clock) time.Duration {
	length := clk.Since(r.Began)
	if r.Ended != 0 {
		length -= clk.Since(r.Ended)
	}
	return length.Round(time.Second)
}

// Journal keeps the history of outages: when, how long, which tasks,
// and how they fared.
type Journal struct {
	log   *durable.Log[Record]
	clock *clock.Clock
	tasks *allocrunner.Registry

	mu   sync.Mutex
	last map[upstream.ID]durable.Entry[Record]
}

// NewJournal returns the Journal that log holds.
func NewJournal(log *durable.Log[Record], clk *clock.Clock, tasks *allocrunner.Registry) *Journal {
	j := &Journal{log: log, clock: clk, tasks: tasks, last: map[upstream.ID]durable.Entry[Record]{}}
	entries, now := j.entries(false), clk.Now()
	// The timeline is kept with the cache, and starts again if that is lost.
	lost := slices.ContainsFunc(entries, func(e durable.Entry[Record]) bool { return e.Record.Began > now })
	for _, e := range entries {
		if lost {
			e.Record = e.Record.movedTo(min(now.Add(time.Unix(e.Record.BeganWall, 0).Sub(clk.Wall(now))), now))
			log.Replace(e.Position, e.Record)
		}
		j.last[e.Record.Upstream] = e
	}
	return j
}

// EndRemoved ends the outages of upstreams that are no longer among monitors,
// since nothing will ever see those upstreams return.
func (j *Journal) EndRemoved(monitors []*upstream.Monitor) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for id, e := range j.last {
		if e.Record.Closed || slices.ContainsFunc(monitors, func(m *upstream.Monitor) bool { return m.ID == id }) {
			continue
		}
		if e.Record.Back == 0 {
			e.Record.Back = j.clock.Now()
			e.Record.Cause += "; ended when it was removed from the configuration"
		}
		e.Record.Ended = e.Record.Back
		e.Record = j.closed(e.Record)
		j.log.Replace(e.Position, e.Record)
		j.last[id] = e
	}
}

// movedTo returns the same outage with another beginning.
func (r Record) movedTo(began clock.Instant) Record {
	by := began.Sub(r.Began)
	for _, at := range []*clock.Instant{&r.Began, &r.Ended, &r.LastDrop, &r.Back} {
		if *at != 0 {
			*at = at.Add(by)
		}
	}
	return r
}

// Last returns an upstream's present or latest outage.
func (j *Journal) Last(id upstream.ID) (Record, bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	e, ok := j.last[id]
	return e.Record, ok
}

// Affecting returns the upstreams whose open outages list the task.
func (j *Journal) Affecting(allocID, task string) (ids []upstream.ID) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for id, e := range j.last {
		if !e.Record.Closed && slices.ContainsFunc(e.Record.Tasks, func(t taskRecord) bool { return t.AllocID == allocID && t.Task == task }) {
			ids = append(ids, id)
		}
	}
	return ids
}

// Observe brings an upstream's record up to date. It writes only what is news,
// and reports whether an outage has just begun or ended.
func (j *Journal) Observe(id upstream.ID, view Condition, tasks []Task) (began, ended bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	e, ok := j.last[id]
	r, changed := e.Record, false
	switch {
	case !view.Probed:
		return false, false
	case view.State != structs.UpstreamUp && (!ok || r.Ended != 0):
		if ok && !r.Closed {
			j.log.Replace(e.Position, j.closed(r))
		}
		r, began = Record{Upstream: id, Began: view.Since, Cause: view.Cause, Drill: view.Drilling(), Drops: 1, LastDrop: view.Since}, true
		r.Partial = view.Partial
		r.BeganWall = j.clock.Wall(r.Began).Unix()
		e.Position = j.log.Append(r)
		j.trim()
	case !ok || r.Closed:
		return false, false
	case view.Down() && r.LastDrop != view.Since:
		r.Drops, r.LastDrop, r.Back, changed = r.Drops+1, view.Since, 0, true
		if r.Partial && !view.Partial {
			r.Partial, r.Cause = false, view.Cause
		}
	case view.Down() && r.Drill && !view.Drilling() && view.Cause != r.Cause:
		r.Drill, r.Cause, changed = false, view.Cause, true // a drill never hides a real outage
	case !view.Down() && r.Back == 0:
		r.Back, changed = view.Since, true
	case view.State == structs.UpstreamUp && r.Ended == 0:
		r.Ended, changed, ended = r.Back, true, true
	case view.State == structs.UpstreamUp && j.clock.Since(view.Since) >= aftermath:
		r, changed = j.closed(r), true
	}

	if !r.Closed {
		changed = r.note(tasks) || changed
		changed = j.judge(r.Tasks, false) || changed
	}
	if changed {
		j.log.Replace(e.Position, r)
	}
	j.last[id] = durable.Entry[Record]{Position: e.Position, Record: r}
	return began, ended
}

// note adds the tasks that the outage affects, and reports whether that is news.
func (r *Record) note(tasks []Task) (changed bool) {
	r.Tasks = slices.Clone(r.Tasks) // the log shares the old ones
	index := make(map[[2]string]int, len(r.Tasks))
	for i, t := range r.Tasks {
		index[[2]string{t.AllocID, t.Task}] = i
	}
	for _, t := range tasks {
		switch i, listed := index[[2]string{t.AllocID, t.Task.Task}]; {
		case !slices.Contains(t.Causes, r.Upstream):
		case listed && Worse(r.Tasks[i].Worst, t.State) != r.Tasks[i].Worst:
			r.Tasks[i].Worst, changed = t.State, true
		case !listed && len(r.Tasks) < maxTasks:
			affected := structs.OutageTask{AllocID: t.AllocID, JobID: t.JobID, Task: t.Task.Task, Worst: t.State}
			r.Tasks, changed = append(r.Tasks, taskRecord{affected, t.Restarts, t.startedAt}), true
		}
	}
	return changed
}

func (j *Journal) closed(r Record) Record {
	r.Closed, r.Tasks = true, slices.Clone(r.Tasks)
	j.judge(r.Tasks, true)
	return r
}

// judge sets the outcomes that are known, and reports whether that is news. Only
// the final judgement can say that a task survived.
func (j *Journal) judge(tasks []taskRecord, final bool) (changed bool) {
	for i := range tasks {
		t := &tasks[i]
		alloc, was := j.tasks.Alloc(t.AllocID), t.Outcome
		failed := was == structs.OutcomeFailed || was == structs.OutcomeRevived
		switch now := alloc.Task(t.Task); {
		case alloc != nil && alloc.Failed || now != nil && now.Failed || now == nil && was == structs.OutcomeFailed:
			t.Outcome = structs.OutcomeFailed
		case now == nil || now.Dead():
			t.Outcome = structs.OutcomeStopped
		case failed:
			t.Outcome = structs.OutcomeRevived
		// A reboot adds nothing to Nomad's count of restarts.
		case now.Started && now.Restarts > t.Restarts || t.StartedAt != 0 && (now.StartedAt != t.StartedAt || now.State == "pending"):
			t.Outcome = structs.OutcomeRestarted
		case final && was == "":
			t.Outcome = structs.OutcomeSurvived
		}
		changed = changed || t.Outcome != was
	}
	return changed
}

// trim drops the oldest outages that are over.
func (j *Journal) trim() {
	entries := j.entries(false)
	extra := len(entries) - maxOutages
	for _, e := range entries {
		if extra > 0 && (e.Record.Closed || j.last[e.Record.Upstream].Position != e.Position) {
			j.log.Remove(e.Position)
			extra--
		}
	}
}

// History returns the outages, oldest first.
func (j *Journal) History() []structs.Outage {
	outages := []structs.Outage{}
	for _, e := range j.entries(false) {
		r := e.Record
		o := structs.Outage{
			Kind: r.Upstream.Kind, Name: r.Upstream.Name, Start: j.clock.Wall(r.Began), Seconds: int64(r.Length(j.clock) / time.Second),
			Cause: r.Cause, Drill: r.Drill, Partial: r.Partial, Drops: r.Drops, Tasks: []structs.OutageTask{},
		}
		if r.Ended != 0 {
			o.End = j.clock.Wall(r.Ended)
		}
		for _, t := range r.Tasks {
			o.Tasks = append(o.Tasks, t.OutageTask)
		}
		outages = append(outages, o)
	}
	return outages
}
