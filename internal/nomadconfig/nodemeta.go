package nomadconfig

import (
	"math"
	"strconv"

	"github.com/nomad-holdover/holdover/internal/version"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// announce writes the node meta that jobs constrain on. Meta is part of the
// computed node class, so it holds nothing that differs between equal nodes, or
// that changes while the agent runs. Nomad leaves the mark out of it.
func (s Settings) announce(w *hclWriter, mark string) {
	limit := structs.NoStaleLimit
	if s.StaleLimit > 0 {
		// In seconds, because constraints compare numbers but not durations.
		limit = strconv.FormatFloat(math.Ceil(s.StaleLimit.Seconds()), 'f', 0, 64)
	}
	w.block("meta", func() {
		w.text(structs.NodeMetaVersion, version.String())
		w.text(structs.NodeMetaStaleOK, strconv.FormatBool(valueOr(s.StaleOK, false)))
		w.text(structs.NodeMetaStaleLimit, limit)
		if mark != "" {
			w.text(mark, "true")
		}
	})
}
