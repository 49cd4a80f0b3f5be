package agent

import (
	"slices"

	"github.com/nomad-holdover/holdover/internal/control"
	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// openControls comes after the relays, which add themselves to overriders.
func (n *node) openControls() {
	n.controls = control.New(control.Config{
		Gate: n.gate, Tasks: n.tasks, Watch: n.watch, Updates: n.updates, Journal: n.journal, Relays: n.overriders,
		Servers: n.rpc.Link.Confirm, Limit: n.reader.Node.Limit, Clock: n.clock, Log: n.log, OnChange: n.disk.locked.Drop,
	})
	n.run(n.controls.Run)
}

// controlWarnings returns those of one allocation and of the whole node, or with no ID all.
func controlWarnings(controls []structs.Control, allocID string) (warnings []structs.Warning) {
	for _, c := range controls {
		if allocID == "" || slices.Contains([]string{"", allocID}, c.AllocID) {
			warnings = append(warnings, status.ControlWarning(c))
		}
	}
	return warnings
}
