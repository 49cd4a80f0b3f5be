package allocs

import (
	"context"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	lookEvery = 5 * time.Second
	// unsure is how long we may have outlived the last sighting on disk.
	unsure = 2 * clock.CheckpointEvery
)

// sighting is when Nomad was last known to be behind the relays.
type sighting struct {
	At int64 // by the wall clock, as the state file's time is
	// Head is the state that Nomad left when it exited. It is zero if we did not see it exit.
	Head servicecache.Digest
}

// Presence notices that Nomad has run without Holdover. Its tasks may then have
// rendered newer values than the cache has, and would be restarted on the old.
//
// A wrong yes would empty the cache in an outage, and keep tasks from starting
// after a power cut, which can come just after any of Nomad's writes. So it takes
// proof: a write after we saw Nomad exit, or well after we were last alive.
type Presence struct {
	table *durable.Table[sighting]
	state stateFile
}

// NewPresence must be called before Nomad starts. It calls forget if Nomad has
// run without Holdover since Holdover last did.
func NewPresence(file *durable.File, stateDir string, forget func()) *Presence {
	p := &Presence{durable.NewTable[sighting](file, durable.Presence), stateFileIn(stateDir)}
	var unknown servicecache.Digest
	last, ok := p.table.Get("")
	if head := p.state.head(); ok && head != unknown && head != last.Head &&
		(last.Head != unknown || time.Duration(p.state.written()-last.At) > unsure) {
		forget()
	}
	p.table.Set("", sighting{At: time.Now().UnixNano()})
	p.table.Sync()
	return p
}

// Run keeps the sighting current. ctx must end only after Nomad has exited.
func (p *Presence) Run(ctx context.Context) {
	for last := time.Now(); wait.For(ctx, lookEvery); last = time.Now() {
		now := time.Now()
		p.table.SetLater("", sighting{At: now.UnixNano()})
		// After a step of the clock, Nomad's next write would look like a later run.
		if stepped := now.Round(0).Sub(last.Round(0)) - now.Sub(last); stepped > lookEvery {
			p.table.Set("", sighting{At: now.UnixNano()})
		}
	}
	p.table.Set("", sighting{At: time.Now().UnixNano(), Head: p.state.head()})
}
