package command

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// printWarnings comes last in a command's output, which is the part that stays
// on the screen of a node with many tasks.
func (m *meta) printWarnings(tasks []structs.Task, warnings []structs.Warning) {
	var lines []styled
	for _, w := range warnings {
		text := w.Message
		if id := m.id(w.AllocID); !strings.Contains(text, id) {
			text = "allocation " + id + ": " + text
		}
		if m.verbose {
			text += " [" + w.Code + "]"
		}
		lines = append(lines, styled{yellow, "WARNING: " + text})
	}
	for _, task := range tasks {
		if task.State == structs.StateBlocked {
			lines = append(lines, styled{red, m.blockedNotice(task)})
		}
		if task.State == structs.StateDenied {
			lines = append(lines, styled{red, fmt.Sprintf("DENIED: task %q of allocation %s: %s. It catches up by itself once it has access again.",
				task.Task, m.id(task.AllocID), task.Reason)})
		}
	}
	if len(lines) > 0 {
		m.out().heading("Warnings")
	}
	for _, line := range lines {
		m.out().line(line)
	}
}

func (m *meta) blockedNotice(task structs.Task) string {
	consequence := "It starts once it gets one."
	if task.Started {
		consequence = "After an agent restart Nomad does not supervise it until it gets one."
	}
	reason := cmp.Or(strings.TrimSuffix(task.Reason, "."), "nothing is cached")
	return fmt.Sprintf("BLOCKED: task %q of allocation %s waits for an answer (%s). %s",
		task.Task, m.id(task.AllocID), reason, consequence)
}
