package allocs

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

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
	// Head is the state that Nomad left when it exited, if we saw it exit and have no mark.
	Head servicecache.Digest
	// Marks are those that Nomad's state may have: two while one replaces the other.
	// There are none if the state could not be written, or an earlier release ran.
	Marks []mark
}

// PresenceConfig is what a Presence is made from.
type PresenceConfig struct {
	File     *durable.File
	StateDir string
	// SparePath is a path on another file system, for when StateDir takes no writes.
	SparePath string
	// Forget is called if the cache may be behind.
	Forget func()
	// StandsIn, if set, reports whether File stands in for a cache that is still current,
	// but lacks its key. Nomad's state then keeps the mark which that cache names.
	StandsIn func() bool
	// StoodInFor says that File is such a cache, with its key back. Nomad has written
	// its state meanwhile, but behind the relays if the mark is still there.
	StoodInFor bool
	Log        hclog.Logger
}

// Presence notices that the cache may be behind what tasks have rendered, so that
// they would be restarted on older values.
//
// A wrong yes would empty the cache in an outage, and keep tasks from starting
// after a power cut, which can come just after any of Nomad's writes. So it takes
// proof, and any of these is enough:
//
//   - Nomad's state lacks the mark that the cache names. Nomad has run without us,
//     or with another copy of the cache.
//   - The last run left a flag, since its cache missed writes.
//   - Nomad wrote well after we were last alive or, if there is no mark, after we
//     saw it exit.
type Presence struct {
	PresenceConfig
	table  *durable.Table[sighting]
	state  stateFile
	missed missedWrites
	mark   mark // the one in Nomad's state, if any
}

// NewPresence must be called before Nomad starts.
func NewPresence(config PresenceConfig) *Presence {
	p := &Presence{
		PresenceConfig: config, table: durable.NewTable[sighting](config.File, durable.Presence),
		state: stateFileIn(config.StateDir), missed: missedWritesIn(config.StateDir, config.SparePath),
	}
	last, seen := p.table.Get("")
	var err error
	if p.mark, err = p.state.mark(); err != nil {
		p.Log.Warn("cannot read Nomad's state, to see whether it has run without Holdover", "error", err)
	}
	unmarked := len(last.Marks) > 0 && !slices.Contains(last.Marks, p.mark)
	excused := p.StoodInFor && p.mark != "" && len(last.Marks) > 0
	if unmarked || p.missed.flagged || seen && !excused && p.wroteSince(last) {
		p.Forget()
	}
	p.renewMark()
	p.missed.flag(!p.table.Sync())
	return p
}

// Mark returns the key of node meta that Nomad's configuration must set, or "".
func (p *Presence) Mark() string { return string(p.mark) }

func (p *Presence) wroteSince(last sighting) bool {
	var unknown servicecache.Digest
	head := p.state.head()
	return head != unknown && head != last.Head && (last.Head != unknown || time.Duration(p.state.written()-last.At) > unsure)
}

// renewMark makes every earlier copy of the cache out of date. The cache names
// both marks first, so that a power cut at any step leaves the two in agreement.
func (p *Presence) renewMark() {
	if p.StandsIn != nil && p.StandsIn() {
		p.table.Set("", p.now())
		return
	}
	next := newMark()
	p.table.Set("", sighting{At: time.Now().UnixNano(), Marks: []mark{p.mark, next}})
	p.table.Sync()
	if err := p.state.replaceMark(p.mark, next); err != nil {
		p.Log.Warn("cannot write to Nomad's state, so a short run without Holdover may go unnoticed", "error", err)
	} else {
		p.mark = next
	}
	p.table.Set("", p.now())
}

func (p *Presence) now() sighting {
	s := sighting{At: time.Now().UnixNano()}
	if p.mark != "" {
		s.Marks = []mark{p.mark}
	}
	return s
}

// Run keeps the sighting current. ctx must end only after Nomad has exited.
func (p *Presence) Run(ctx context.Context) {
	for last := time.Now(); p.followDisk(ctx); {
		now := time.Now()
		// After a step of the clock, Nomad's next write would look like a later run.
		if stepped := now.Round(0).Sub(last.Round(0)) - now.Sub(last); stepped > lookEvery {
			p.table.Set("", p.now())
			last = now
		} else if now.Sub(last) >= lookEvery {
			p.table.SetLater("", p.now())
			last = now
		}
	}
	p.renewMark()
	if p.mark == "" {
		p.table.Set("", sighting{At: time.Now().UnixNano(), Head: p.state.head()})
	}
	p.missed.flag(!p.table.Sync())
}

// followDisk sets the flag, and waits a moment or until it must change.
func (p *Presence) followDisk(ctx context.Context) (running bool) {
	changed := p.File.HealthChanged()
	p.missed.flag(p.File.Health().Problem != "")
	return wait.For(ctx, watchEvery, changed)
}
