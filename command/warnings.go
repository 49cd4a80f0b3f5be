package command

import (
	"slices"
	"strings"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// printWarnings comes last in a command's output, which is the part that stays
// on the screen of a node with many tasks. Warnings with the same code and remedy
// stand together, and the remedy follows them once.
func (m *meta) printWarnings(warnings []structs.Warning) {
	if len(warnings) == 0 {
		return
	}
	type kind struct{ code, remedy string }
	var order []kind
	texts := map[kind][]string{}
	for _, w := range warnings {
		k, text := kind{w.Code, w.Remedy}, w.Message
		if id := m.id(w.AllocID); !strings.Contains(text, id) {
			text = "allocation " + id + ": " + text
		}
		if texts[k] == nil {
			order = append(order, k)
		}
		if !slices.Contains(texts[k], text) {
			texts[k] = append(texts[k], text)
		}
	}
	m.out().heading("Warnings")
	for _, k := range order {
		for _, text := range texts[k] {
			m.out().line(styled{yellow, "WARNING (" + k.code + "): " + text})
		}
		if k.remedy != "" {
			m.out().line("  Remedy: ", k.remedy)
		}
	}
}
