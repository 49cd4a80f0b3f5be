package command

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// showControl prints what an emergency control has done, and returns the exit code.
func (m *meta) showControl(result api.ControlResult, code int, done string) int {
	code = m.show(result, code, func() {
		m.out().line(done)
		for _, note := range result.Notes {
			m.out().line(styled{yellow, note})
		}
	})
	if !result.Durable {
		return m.fail(errors.New(`it is done, but has not reached the disk, so a restart of the agent may undo it; fix what "holdover status" warns of`))
	}
	return code
}

// reach names the readers of an override.
func (m *meta) reach(override structs.Control) string {
	if override.Shared {
		return "every reader on this node"
	}
	return fmt.Sprintf("task %q of allocation %q", override.Task, m.id(override.AllocID))
}

// withMarks adds to a node's state the controls that it is under.
func withMarks(state styled, controls []structs.ControlKind) styled {
	for _, kind := range controls {
		state.text += ", " + string(kind)
	}
	return state
}

// changeNames has the words for the beginning and the end of each control.
var changeNames = map[structs.ControlKind][2]string{
	structs.ControlOverride: {"override set", "override ended"},
	structs.ControlFreeze:   {"freeze", "freeze ended"},
	structs.ControlStop:     {"alloc stop", "stop reported"},
}

func (m *meta) printControlChanges(changes []structs.ControlChange) {
	if len(changes) == 0 {
		m.out().line("No emergency controls recorded")
		return
	}
	rows := []row{{"Time", "Change", "By", "Alloc ID", "Job ID", "Details"}}
	for _, change := range changes {
		c, name := change.Control, changeNames[change.Control.Kind][0]
		var details []string
		switch {
		case c.Shared:
			details = append(details, c.Query+" (shared)")
		case c.Kind == structs.ControlOverride:
			details = append(details, fmt.Sprintf("%s of task %q", c.Query, c.Task))
		case c.Kind == structs.ControlFreeze && !change.Ended:
			details = append(details, "until "+formatTime(c.Until))
		}
		if change.Ended {
			name, details = changeNames[c.Kind][1], append(details, change.Cause)
		}
		text := strings.Join(slices.DeleteFunc(details, func(d string) bool { return d == "" }), ": ")
		rows = append(rows, row{formatTime(change.Time), name, cmp.Or(change.By, notApplicable),
			cmp.Or(m.id(c.AllocID), notApplicable), cmp.Or(c.JobID, notApplicable), cmp.Or(text, notApplicable)})
	}
	m.out().table(rows)
}
