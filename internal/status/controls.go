package status

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// The warnings about emergency controls.
var (
	overridden = Warning{"overridden", "%s is overridden for %s, by %s since %s.",
		"Correct the value at its source, or run `holdover override clear`."}
	frozen = Warning{"frozen", "Running tasks' templates are frozen until %s, by %s. Changes held back so far: %d.",
		"Run `holdover thaw` to apply the changes. Tasks may then restart."}
	stopped = Warning{"stopped", "Allocation %.8s of job %q was stopped on this node by %s at %s. The servers replace it when they learn of that.",
		"Stop its job too, if it must not come back."}
)

// ControlWarning returns the warning for a control that is in force.
func ControlWarning(c structs.Control) (w structs.Warning) {
	since := c.Since.UTC().Format(time.RFC3339)
	switch {
	case c.Kind == structs.ControlFreeze:
		w = frozen.With(c.Until.UTC().Format(time.RFC3339), c.By, c.ChangesWaiting)
	case c.Kind == structs.ControlStop:
		w = stopped.With(c.AllocID, c.JobID, c.By, since)
	case c.Shared:
		w = overridden.With(c.Query, "every reader on this node", c.By, since)
	default:
		w = overridden.With(c.Query, fmt.Sprintf("task %q of job %q", c.Task, c.JobID), c.By, since)
	}
	w.AllocID = c.AllocID
	return w
}

// maxControlChanges is apart from maxOutages, so that neither kind pushes the other out.
const maxControlChanges = 1000

// ControlRecord is a change of a control in the journal. All changes of one
// control have the same ID.
type ControlRecord struct {
	ID     string
	Change structs.ControlChange
}

// Changed records the beginning or the end of a control.
func (j *Journal) Changed(r ControlRecord) {
	defer j.log.Sync()
	j.mu.Lock()
	defer j.mu.Unlock()
	j.log.Append(Record{Control: &r})
	if entries := j.controlEntries(); len(entries) > maxControlChanges {
		j.log.Remove(entries[0].Position)
	}
}

// ControlChanges returns what Changed was given, oldest first.
func (j *Journal) ControlChanges() (records []ControlRecord) {
	for _, e := range j.controlEntries() {
		records = append(records, *e.Record.Control)
	}
	return records
}

func (j *Journal) controlEntries() []durable.Entry[Record] {
	return slices.DeleteFunc(j.log.Entries(), func(e durable.Entry[Record]) bool { return e.Record.Control == nil })
}
