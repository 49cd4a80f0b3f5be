package command

import (
	"cmp"
	"slices"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const runStateDead = "dead"

// The outcomes that only a drill has.
const (
	outcomeWaited   structs.Outcome = "waited"   // its first render was held
	outcomeFinished structs.Outcome = "finished" // it came to its end by itself, and well
)

// drillReport is the JSON of the drill command.
type drillReport struct {
	Upstream    string
	Interrupted bool
	Recovered   bool
	Restarted   bool // Nomad restored its tasks within the cut
	Harmed      int
	CannotStart int
	Tasks       []drillTask
	// LongerOutage is the forecast for the same upstreams, from just before the cut.
	LongerOutage structs.Forecast
}

type drillTask struct {
	AllocID  string
	JobID    string
	Task     string
	Worst    structs.State
	Restarts uint64 // during the drill
	Outcome  structs.Outcome
	Harmed   bool
	// CannotStart says why it could not start after a power cut.
	CannotStart string `json:",omitempty"`
}

// drillRecord gathers what successive statuses show of a drill.
type drillRecord struct {
	target drillTarget
	// alreadyDown holds upstreams in a real outage, whose return is not awaited.
	alreadyDown map[drillTarget]bool
	tasks       map[taskKey]*watchedTask

	recovered, interrupted, restarted bool
}

type taskKey struct{ allocID, task string }

type watchedTask struct {
	first, last    structs.Task
	worst          structs.State
	gone, finished bool
	failed         bool // at some point, even if it was revived since
	cannotStart    string
}

func newDrillRecord(target drillTarget, before structs.Status) *drillRecord {
	r := &drillRecord{target: target, alreadyDown: map[drillTarget]bool{}, tasks: map[taskKey]*watchedTask{}}
	for _, u := range before.Upstreams {
		r.alreadyDown[drillTarget{u.Kind, u.Name}] = u.State == structs.UpstreamDown && u.DrillUntil.IsZero()
	}
	r.observe(before)
	r.recovered = false
	return r
}

func (r *drillRecord) observe(status structs.Status) {
	r.recovered = !slices.ContainsFunc(status.Upstreams, func(u structs.Upstream) bool {
		awaited := u.State != structs.UpstreamUp && !r.alreadyDown[drillTarget{u.Kind, u.Name}]
		return r.target.covers(u) && (awaited || !u.DrillUntil.IsZero())
	})
	for _, watched := range r.tasks {
		watched.gone = true
	}
	for _, t := range status.Tasks {
		key := taskKey{t.AllocID, t.Task}
		watched := r.tasks[key]
		if watched == nil {
			watched = &watchedTask{first: t, worst: t.State}
			r.tasks[key] = watched
		}
		watched.last, watched.gone = t, false
		watched.failed = watched.failed || t.Failed && !watched.first.Failed
		if stateRank[t.State] > stateRank[watched.worst] {
			watched.worst = t.State
		}
		if t.State != structs.StateFresh && watched.first.State == structs.StateFresh && t.RunState != runStateDead {
			r.recovered = false
		}
	}
}

// noteFailures asks the journal about tasks that have gone: an allocation leaves
// the status as it fails, so the status never shows why.
func (r *drillRecord) noteFailures(outages []structs.Outage) {
	for _, o := range outages {
		for _, t := range o.Tasks {
			if watched := r.tasks[taskKey{t.AllocID, t.Task}]; watched != nil && watched.gone && t.Outcome == structs.OutcomeFailed {
				watched.last.Failed = true
			}
		}
	}
}

// noteFinished tells the tasks that finished from those that were stopped, which
// look the same in the status.
func (r *drillRecord) noteFinished(findings api.DrillFindings) {
	for _, found := range findings.Tasks {
		if watched := r.tasks[taskKey{found.AllocID, found.Task}]; watched != nil && found.Finished {
			watched.finished = true
		}
	}
}

func (r *drillRecord) report() drillReport {
	report := drillReport{Upstream: r.target.String(), Interrupted: r.interrupted, Recovered: r.recovered, Restarted: r.restarted}
	for _, watched := range r.tasks {
		if watched.first.RunState == runStateDead && watched.last.RunState == runStateDead {
			continue // such as a prestart task, long done
		}
		task := watched.judge()
		if task.Harmed {
			report.Harmed++
		}
		if r.restarted && task.Outcome == structs.OutcomeFailed {
			task.CannotStart = cmp.Or(task.CannotStart, "it failed in the drill")
		}
		if task.CannotStart != "" {
			report.CannotStart++
		}
		report.Tasks = append(report.Tasks, task)
	}
	slices.SortFunc(report.Tasks, func(a, b drillTask) int {
		return cmp.Or(cmp.Compare(a.JobID, b.JobID), cmp.Compare(a.AllocID, b.AllocID), cmp.Compare(a.Task, b.Task))
	})
	return report
}

// judge does not count against a drill what is meant to happen in one (a first
// render waits), nor a state that the task was in already.
func (w *watchedTask) judge() drillTask {
	t := drillTask{AllocID: w.last.AllocID, JobID: w.last.JobID, Task: w.last.Task, Worst: w.worst}
	t.Restarts = w.last.Restarts - min(w.first.Restarts, w.last.Restarts)
	if !w.finished {
		t.CannotStart = w.cannotStart
	}
	switch {
	case w.failed || w.last.Failed:
		t.Outcome, t.Harmed = structs.OutcomeFailed, true
	case w.finished:
		t.Outcome = outcomeFinished
	case w.gone || w.last.RunState == runStateDead:
		t.Outcome, t.Harmed = structs.OutcomeStopped, true
	case t.Restarts > 0:
		t.Outcome, t.Harmed = structs.OutcomeRestarted, true
	case !w.first.Started && w.worst != structs.StateFresh:
		t.Outcome = outcomeWaited
	default:
		t.Outcome = structs.OutcomeSurvived
		t.Harmed = stateRank[w.worst] > max(stateRank[w.first.State], stateRank[structs.StateStale])
	}
	return t
}
