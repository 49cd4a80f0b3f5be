// Package control is an operator's emergency controls: overrides, the freeze, and
// stopping an allocation without the servers.
//
// The gate and the Nomad relay store and enforce them. This package checks what an
// operator asks for, and sees that nothing in force can be forgotten.
package control

import (
	"cmp"
	"context"
	"encoding/hex"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/allocs"
	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Relay is one relay's part in an override.
type Relay struct {
	// Override makes the answer from the query's last one. See gate.LayOver for added.
	Override func(last servicecache.Entry, value gate.Value) (_ servicecache.Answer, added bool, _ error)
	// PollsLate, if set, reports whether a task is out of an override's quick reach.
	PollsLate func(servicecache.Owner) bool
}

// Config is what Controls are made from.
type Config struct {
	Gate    *gate.Gate
	Tasks   *allocrunner.Registry
	Watch   *allocs.Watch
	Updates *allocs.Updates
	Journal *status.Journal
	Relays  map[string]Relay // by upstream
	// Servers probes the Nomad servers, and returns their health.
	Servers func(context.Context) upstream.View
	Limit   time.Duration // the node's stale limit, or zero
	Clock   *clock.Clock
	Log     hclog.Logger
	// OnChange is called when an operator has set or ended a control.
	OnChange func()
}

// Controls is the api.Controls. It is safe for concurrent use.
type Controls struct {
	Config
	changed wait.Signal

	// mu is held from a change until it is in the journal.
	mu sync.Mutex
	// recorded has the controls that are in force by the journal, by ID.
	recorded map[string]structs.Control
}

// New returns Controls that go on where the journal ends.
func New(config Config) *Controls {
	c := &Controls{Config: config, recorded: map[string]structs.Control{}}
	for _, r := range c.Journal.ControlChanges() {
		if c.recorded[r.ID] = r.Change.Control; r.Change.Ended {
			delete(c.recorded, r.ID)
		}
	}
	return c
}

// idOf names a control in the journal. One that is set anew gets another ID.
func idOf(kind structs.ControlKind, at clock.Instant, name string) string {
	sum := servicecache.Sum(string(kind), strconv.FormatInt(int64(at), 10), name)
	return hex.EncodeToString(sum[:8])
}

// current returns the controls in force, by ID.
func (c *Controls) current() map[string]structs.Control {
	all := map[string]structs.Control{}
	for _, o := range c.Gate.Overrides() {
		all[idOf(structs.ControlOverride, o.At, o.Key.Row())] = c.describeOverride(o)
	}
	if f, left := c.Gate.Frozen(); left > 0 {
		all[idOf(structs.ControlFreeze, f.At, "")] = c.describeFreeze(f, left)
	}
	for id, stop := range c.Watch.Stops() {
		if !stop.Reported {
			all[idOf(structs.ControlStop, stop.At, id)] = c.describeStop(id, stop)
		}
	}
	return all
}

// InForce implements api.Controls.
func (c *Controls) InForce() []structs.Control {
	return slices.SortedFunc(maps.Values(c.current()), func(a, b structs.Control) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.AllocID, b.AllocID), cmp.Compare(a.Task, b.Task), cmp.Compare(a.Query, b.Query))
	})
}

// Changes implements api.Controls.
func (c *Controls) Changes() (changes []structs.ControlChange) {
	for _, r := range c.Journal.ControlChanges() {
		changes = append(changes, r.Change)
	}
	return changes
}

// wall is to the second, as the journal's other times are.
func (c *Controls) wall(at clock.Instant) time.Time {
	return c.Clock.Wall(at).UTC().Truncate(time.Second)
}

// done ends a change of an operator's. The caller holds mu.
func (c *Controls) done(control structs.Control, notes ...string) api.ControlResult {
	c.OnChange()
	c.announce()
	c.changed.Broadcast()
	return api.ControlResult{Control: control, Notes: notes, Durable: c.Gate.File.Sync()}
}
