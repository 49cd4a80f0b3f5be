package allocs

import (
	"maps"
	"slices"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// SetReport gives a task a report for the fleet, or with no text takes it away.
// It travels in the details of the task's last event. Node meta would cause
// evaluations, and the servers push a node's events out as it misses heartbeats.
func (u *Updates) SetReport(allocID, task, text string) {
	u.editHistory(allocID, func(h *history) {
		all := map[string]string{}
		maps.Copy(all, h.Reports)
		all[task] = text
		h.Reports, h.Added = all, h.Added+1
	})
}

// Report returns what SetReport was last told.
func (u *Updates) Report(allocID, task string) string {
	h, _ := u.history.Get(allocID)
	return h.Reports[task]
}

// addReports returns an allocation or update with each task's report on its last
// event, and on no other. One that came from the servers may have an older report.
func (h history) addReports(update rpcwire.Value) rpcwire.Value {
	for task, text := range h.Reports {
		state := update.Get("TaskStates", task)
		events := slices.Collect(state.Get("Events").Items())
		if len(events) == 0 {
			continue
		}
		for i, e := range events {
			switch details := e.Get("Details"); {
			case i == len(events)-1 && text != "":
				events[i] = e.With("Details", details.With(structs.DetailForecast, rpcwire.Text(text)))
			case !details.Get(structs.DetailForecast).Absent():
				events[i] = e.With("Details", details.Without(structs.DetailForecast))
			}
		}
		update = update.With("TaskStates", update.Get("TaskStates").With(task, state.With("Events", rpcwire.Array(events...))))
	}
	return update
}
