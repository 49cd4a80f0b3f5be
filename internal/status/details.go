package status

import (
	"time"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// details returns what an event says to programs, as keys and values in turn.
func (t Task) details() []string {
	at := func(offset int64) string {
		return t.readAt.Add(time.Duration(offset) * time.Second).UTC().Format(time.RFC3339)
	}
	if t.State != structs.StateStale {
		return []string{structs.DetailSince, at(0)}
	}
	details := []string{structs.DetailSince, at(-t.AgeSeconds)}
	if t.RemainingSeconds != nil {
		details = append(details, structs.DetailLimitAt, at(*t.RemainingSeconds))
	}
	return details
}
