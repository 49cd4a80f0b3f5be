package nomadconfig

import (
	"math"
	"strconv"

	"github.com/nomad-holdover/holdover/internal/version"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// announce writes the node meta that jobs constrain on. Meta is part of the
// computed node class, so it holds nothing that differs between equal nodes, or
// that changes while the agent runs.
func (s Settings) announce(w *hclWriter) {
	limit := structs.NoStaleLimit
	if s.StaleLimit > 0 {
		// In seconds, because constraints compare numbers but not durations.
		limit = strconv.FormatFloat(math.Ceil(s.StaleLimit.Seconds()), 'f', 0, 64)
	}
	w.block("meta", func() {
		w.text(structs.NodeMetaVersion, version.String())
		w.text(structs.NodeMetaStaleOK, strconv.FormatBool(valueOr(s.StaleOK, false)))
		w.text(structs.NodeMetaStaleLimit, limit)
	})
}
