package metrics

import (
	"time"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

var (
	controls       = gauge("controls", "Emergency controls in force, by kind.", "kind")
	freezeLeft     = gauge("freeze_left_seconds", "Time until the freeze ends; absent without one.")
	changesWaiting = gauge("freeze_waiting_changes", "Changes that the freeze is known to hold back; absent without one.")
)

func (s samples) controls(all []structs.Control) {
	counts := map[structs.ControlKind]int{structs.ControlOverride: 0, structs.ControlFreeze: 0, structs.ControlStop: 0}
	for _, c := range all {
		if counts[c.Kind]++; c.Kind == structs.ControlFreeze {
			s.add(freezeLeft, max(time.Until(c.Until), 0).Round(time.Second).Seconds())
			s.add(changesWaiting, float64(c.ChangesWaiting))
		}
	}
	for kind, n := range counts {
		s.add(controls, float64(n), string(kind))
	}
}
