package control

import (
	"errors"
	"fmt"
	"time"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/plaintext"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Freeze implements api.Controls. It replaces the end of a freeze that is in force.
func (c *Controls) Freeze(d time.Duration, by string) (api.ControlResult, error) {
	if c.Limit != 0 && d > c.Limit {
		return api.ControlResult{}, fmt.Errorf("a freeze lasts at most the stale limit, which is %s on this node", plaintext.Duration(c.Limit))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var notes []string
	for _, a := range c.Tasks.Allocs() {
		for _, t := range a.Tasks {
			if !t.Policy.StaleOK && !t.Dead() && (t.Templates.Opaque || len(t.Templates.Calls) > 0) {
				notes = append(notes, fmt.Sprintf("Task %q of job %q (%.8s) is not protected, so it is not frozen.", t.Name, a.JobID, a.ID))
			}
		}
	}
	c.Gate.SetFreeze(d, by)
	return c.done(c.describeFreeze(c.Gate.Frozen()), notes...), nil
}

// Thaw implements api.Controls.
func (c *Controls) Thaw(by string) (api.ControlResult, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f, left := c.Gate.Frozen()
	if left == 0 {
		return api.ControlResult{}, errors.New("this node is not frozen")
	}
	control := c.describeFreeze(f, left)
	c.Gate.SetFreeze(0, by)
	c.recordEnd(idOf(structs.ControlFreeze, f.At, ""), control, by, "")
	return c.done(control), nil
}

func (c *Controls) describeFreeze(f gate.Freeze, left time.Duration) structs.Control {
	return structs.Control{
		Kind: structs.ControlFreeze, Since: c.wall(f.At), By: f.By,
		Until: c.wall(c.Clock.Now().Add(left)), ChangesWaiting: c.Gate.ChangesWaiting(),
	}
}
