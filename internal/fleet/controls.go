package fleet

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// stopShows is how long a node is marked for a stop. The servers learn of one only
// when it is over, so there is nothing else to end the mark.
const stopShows = 24 * time.Hour

// markControls notes the emergency controls that the servers have last heard of.
func (v *verdict) markControls(node *api.Node, allocs []alloc, now time.Time) {
	if v.Version == "" {
		return // its events are left over
	}
	found := map[structs.ControlKind]bool{}
	for _, a := range allocs {
		for _, task := range a.TaskStates {
			// A task has only the last event about each control.
			for _, e := range task.Events {
				switch {
				case e.Type == structs.EventOverridden:
					found[structs.ControlOverride] = true
				case e.Type == structs.EventFrozen && e.detail(structs.DetailUntil).After(now):
					found[structs.ControlFreeze] = true
				case e.Type == structs.EventStopped:
					found[structs.ControlStop] = true
				}
			}
		}
	}
	for _, e := range node.Events {
		if e.Subsystem == "Holdover" && strings.HasPrefix(e.Message, structs.NodeEventStopped) && now.Sub(e.Timestamp) < stopShows {
			found[structs.ControlStop] = true
		}
	}
	v.Controls = slices.Sorted(maps.Keys(found))
}
