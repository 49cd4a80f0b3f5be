package fleet

import (
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/status"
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
			if a.TaskStates[task.Name].State == "dead" || len(task.Templates) == 0 && task.Vault == nil {
				continue
			}
			meta := map[string]string{}
			for _, level := range []map[string]string{job.Meta, group.Meta, task.Meta} {
				maps.Copy(meta, level)
			}
			switch p, _ := nodePolicy.Override(meta); { // the node warns of bad values
			case v.Version == "" && len(task.Templates) > 0:
				window, _ := policy.DefaultRetry.Window(0) // the servers do not know a node's own
				add(structs.CauseUnprotected, task.Name, window)
			case v.Version != "" && p.StaleOK && p.Limit > 0:
				add(structs.CauseStaleLimit, task.Name, p.Limit)
			}
		}
	}
	return bounds
}

// hearForecasts takes in what the node has reported of its tasks, and returns their bounds.
func (v *verdict) hearForecasts(allocs []alloc) (bounds []structs.Endurance) {
	for _, a := range allocs {
		for _, name := range slices.Sorted(maps.Keys(a.TaskStates)) {
			task := a.TaskStates[name]
			if task.State == "dead" || len(task.Events) == 0 {
				continue
			}
			report := status.ParseReport(task.Events[len(task.Events)-1].Details[structs.DetailForecast])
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
