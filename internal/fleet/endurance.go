package fleet

import (
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// settings returns the bounds on an outage that follow from the jobs and the node's
// meta, and that the node therefore spends no bytes on.
func (v *verdict) settings(node *api.Node, allocs []alloc, k knowledge) (bounds []structs.Endurance) {
	nodePolicy := policyOf(node)
	for _, a := range allocs {
		job, group := k.groupOf(a)
		if group == nil {
			continue
		}
		add := func(cause structs.Cause, task string, after time.Duration) {
			bounds = append(bounds, structs.Endurance{Cause: cause, Seconds: int64(after / time.Second), AllocID: a.ID, JobID: a.JobID, Task: task})
		}
		if a.wanted() {
			add(structs.CauseLostAfter, "", lostAfter(group))
		}
		for _, task := range group.Tasks {
			state, use := a.TaskStates[task.Name], k.templatesOf(task)
			if state.State == "dead" {
				continue
			}
			if v.Version == "" {
				if use.Opaque || len(use.Calls) > 0 {
					window, _ := policy.DefaultRetry.Window(0) // the servers do not know a node's own
					add(structs.CauseUnprotected, task.Name, window)
				}
				continue
			}
			meta := map[string]string{}
			for _, level := range []map[string]string{job.Meta, group.Meta, task.Meta} {
				maps.Copy(meta, level)
			}
			p, _ := nodePolicy.Override(meta) // the node warns of bad values
			limit := status.AssumedLimit(p, use)
			if reported := state.report().LimitSeconds; reported != nil {
				limit = time.Duration(*reported) * time.Second
			}
			if limit > 0 {
				add(structs.CauseStaleLimit, task.Name, limit)
			}
		}
	}
	return bounds
}

// templatesOf parses a task's templates once, however many nodes run its job.
func (k knowledge) templatesOf(task *api.Task) templates.Use {
	use, parsed := k.templates[task]
	if parsed {
		return use
	}
	for _, t := range task.Templates {
		use.Add(text(t.EmbeddedTmpl), text(t.LeftDelim), text(t.RightDelim))
	}
	if k.templates != nil {
		k.templates[task] = use
	}
	return use
}

func text(field *string) string {
	if field == nil {
		return ""
	}
	return *field
}

// report returns what the node has last reported of a task, which may be nothing.
func (t taskState) report() status.Report {
	if t.State == "dead" || len(t.Events) == 0 {
		return status.Report{}
	}
	return status.ParseReport(t.Events[len(t.Events)-1].Details[structs.DetailForecast])
}

// hearForecasts takes in what the node has reported of its tasks, and returns their bounds.
func (v *verdict) hearForecasts(allocs []alloc) (bounds []structs.Endurance) {
	for _, a := range allocs {
		for _, name := range slices.Sorted(maps.Keys(a.TaskStates)) {
			report := a.TaskStates[name].report()
			v.Warnings = append(v.Warnings, report.Warnings...)
			if due := report.Due; due.Cause != "" {
				v.runsOut(structs.Endurance{Cause: due.Cause, Subject: due.Subject, AllocID: a.ID, JobID: a.JobID, Task: name}, due.At)
			}
			if first := report.First; first.Cause != "" {
				first.AllocID, first.JobID, first.Task = a.ID, a.JobID, name
				bounds = append(bounds, first)
			}
		}
	}
	return bounds
}

// endure finds the node's first loss, counted from now.
func (v *verdict) endure(bounds []structs.Endurance, now time.Time) {
	if v.State == structs.NodeDisconnected {
		gone := max(int64(now.Sub(v.Since)/time.Second), 0)
		for i := range bounds {
			bounds[i].Seconds, bounds[i].MostSeconds = max(bounds[i].Seconds-gone, 0), max(bounds[i].MostSeconds-gone, 0)
		}
	}
	if due := v.due; due.Cause != "" {
		// The date is known, and takes the place of the estimate for that task.
		bounds = slices.DeleteFunc(bounds, func(e structs.Endurance) bool {
			return e.AllocID == due.AllocID && e.Task == due.Task && (e.Cause == due.Cause || e.MostSeconds != 0 && v.State != structs.NodeDisconnected)
		})
		due.Seconds = max(int64(v.RunsOutAt.Sub(now)/time.Second), 0)
		bounds = append(bounds, due)
	}
	if len(bounds) > 0 {
		v.Endurance = new(slices.MinFunc(bounds, status.Sooner))
	}
}

// Lasts reports whether a node would lose nothing in an outage of that length.
func Lasts(node structs.Node, outage time.Duration) bool {
	return node.Endurance == nil || float64(node.Endurance.Seconds) >= outage.Seconds()
}
