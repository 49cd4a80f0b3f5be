package allocs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/revive"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// ReplayedIndex is the index of a replayed list, and of each allocation in it. It is
// the lowest that the client accepts, so nothing looks changed, and the first
// real list wins.
const ReplayedIndex = 1

// watchEvery is how often Nomad's state is looked at while it waits for a list.
const watchEvery = 200 * time.Millisecond

// addTime is far longer than the client takes to add what it has fetched.
const addTime = 30 * time.Second

// record is the last list that the client was given.
type record struct {
	IDs []string
	// Dropped had a directory although the list lacked them. Nomad has been
	// told to destroy them already, and one that it fails to remove stays for good.
	Dropped []string
	// Outdated is set once Nomad has run without us, and may have had a newer list.
	Outdated bool
}

// ReplayConfig is what a Replay is made from.
type ReplayConfig struct {
	Enabled  bool // stale_reboot
	Policy   policy.Policy
	StateDir string
	AllocDir string
	Tasks    *allocrunner.Registry
	Host     *Host
	File     *durable.File
	Clock    *clock.Clock
	Log      hclog.Logger
}

// Replay lets the client start its tasks after a reboot with no servers.
//
// Nomad starts a task that died with the machine only once it has had a list of
// its allocations, so the last list is replayed. Nomad destroys every
// allocation that a list lacks, with its data. A list is therefore replayed
// only if it names every allocation on disk that the servers have not dropped
// themselves, and not if Nomad is known to have run without us since.
type Replay struct {
	ReplayConfig
	table *durable.Table[record]
	state stateFile
	began time.Time

	mu       sync.Mutex
	withheld string               // why the client waits for a list
	releases bool                 // its first list would start tasks, as far as we know
	local    bool                 // its last list was ours
	gone     map[string]bool      // listed, but the client has collected them
	handed   map[string]time.Time // when the client last fetched each
}

// NewReplay returns a Replay. It must be called before Nomad starts.
func NewReplay(config ReplayConfig) *Replay {
	r := &Replay{
		ReplayConfig: config, table: durable.NewTable[record](config.File, durable.Reboot),
		state: stateFileIn(config.StateDir), began: time.Now(), releases: true, gone: map[string]bool{}, handed: map[string]time.Time{},
	}
	if !r.Enabled {
		r.table.Delete("")
	}
	if err := r.state.noteStarts(r.Tasks); err != nil {
		r.Log.Debug("cannot read Nomad's state, to see which tasks have started", "error", err)
	}
	return r
}

// Outdate is for when Nomad has run without Holdover; see Presence.
func (r *Replay) Outdate() {
	if last, ok := r.table.Get(""); ok {
		last.Outdated = true
		r.table.Set("", last)
	}
}

// Save stores a list from the servers. The caller syncs before passing it on.
func (r *Replay) Save(listed map[string]uint64) {
	r.Tasks.SetReplaying(false)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.withheld, r.releases, r.local = "", false, false
	clear(r.gone)
	maps.DeleteFunc(r.handed, func(id string, _ time.Time) bool { return listed[id] == 0 })
	if !r.Enabled {
		return
	}
	ids := slices.Sorted(maps.Keys(listed))
	onDisk, _ := r.Tasks.OnDisk() // if it stays unreadable, there is no replay
	dropped := slices.DeleteFunc(onDisk, func(id string) bool { return slices.Contains(ids, id) })
	if last, ok := r.table.Get(""); !ok || last.Outdated || !slices.Equal(last.IDs, ids) || !slices.Equal(last.Dropped, dropped) {
		r.table.Set("", record{IDs: ids, Dropped: dropped})
	}
}

// List returns a reply to the client's first Node.GetClientAllocs, or nil if
// none may be given.
func (r *Replay) List(servers upstream.View) rpcwire.Value {
	r.mu.Lock()
	defer r.mu.Unlock()
	last, _ := r.table.Get("")
	r.withheld = cmp.Or(r.Objection(servers), r.driverObjection())
	if r.withheld != "" {
		return nil
	}

	if !r.Tasks.Replaying() {
		r.Log.Warn("the servers are away; starting the allocations that were running (stale_reboot)")
		r.Tasks.SetReplaying(true)
	}
	return r.listOf(last.IDs)
}

// MayRelist reports whether a Relist would start no task that died with the machine.
func (r *Replay) MayRelist() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.releases
}

// Relist returns a list that changes nothing, for a revival to edit. It names
// these too, of which the client may have a runner and no directory.
func (r *Replay) Relist(known []string) (rpcwire.Value, error) {
	ids, err := r.present()
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.listOf(append(ids, known...)), nil
}

// present returns every allocation that the client may have.
func (r *Replay) present() ([]string, error) {
	ids, err := r.Tasks.OnDisk()
	for _, a := range r.Tasks.Allocs() {
		ids = append(ids, a.ID)
	}
	return ids, err
}

func (r *Replay) listOf(ids []string) rpcwire.Value {
	r.withheld, r.releases, r.local = "", false, true
	allocs := rpcwire.Map{}
	for _, id := range ids {
		if !r.gone[id] {
			allocs[id] = rpcwire.Uint(ReplayedIndex)
		}
	}
	return rpcwire.Map{"Allocs": allocs.Value(), "Index": rpcwire.Uint(ReplayedIndex)}.Value()
}

// Objection says why the stored list could not be replayed, or is empty.
func (r *Replay) Objection(servers upstream.View) string {
	last, stored := r.table.Get("")
	switch age := r.Clock.Since(servers.Healthy); {
	case !r.Enabled:
		return "stale_reboot is not set"
	case !stored:
		return "no list of allocations is stored"
	case !r.Policy.Allows(age):
		return fmt.Sprintf("the servers have been away for %s, which is past stale_limit", age.Round(time.Second))
	}
	present, err := r.present()
	if err != nil {
		return "the allocation directory cannot be read"
	}
	for _, id := range present {
		if !slices.Contains(last.IDs, id) && !slices.Contains(last.Dropped, id) {
			return fmt.Sprintf("the stored list lacks allocation %.8s, which Nomad would destroy", id)
		}
	}
	if last.Outdated {
		return "Nomad has run without Holdover since the list of allocations was stored"
	}
	return ""
}

// Reconsider returns a channel that is closed when List may answer otherwise.
// In an outage registrations go on, so that is soon after driverWait too.
func (r *Replay) Reconsider() <-chan struct{} { return r.Host.Changed() }

// Local reports whether the client's last list was ours.
func (r *Replay) Local() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.local
}

// Lacks takes an allocation that the client has asked for after a list of ours.
// It asks only for what it does not have. So unless it is given the allocation,
// that is safe to leave out when it asks for the list again. One that it has just
// fetched is not: it asks for the next list while it is still adding those.
func (r *Replay) Lacks(id string, given bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gone[id] = !given && time.Since(r.handed[id]) > addTime
}

// Handed takes an allocation that the client is being given.
func (r *Replay) Handed(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.handed[id] = time.Now()
}

// Rebooted returns the allocations whose tasks Nomad found dead at this start.
func (r *Replay) Rebooted() []string {
	ids, _ := patiently(func() ([]string, error) { return r.state.rebooted(r.began) })
	return ids
}

// Withheld says why tasks that died with the machine are not being started. It
// is empty unless the client waits for its first list.
func (r *Replay) Withheld() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.withheld
}

// Run follows Nomad's state while it waits for a list, until ctx ends.
func (r *Replay) Run(ctx context.Context) {
	var read servicecache.Digest
	for wait.For(ctx, watchEvery) {
		if r.Withheld() == "" {
			continue
		}
		if head := r.state.head(); head != read {
			if r.noteProgress() {
				read = head
			}
		}
	}
}

// noteProgress tells the registry what the client would, if it had a list.
func (r *Replay) noteProgress() (read bool) {
	tasks, err := r.state.progress()
	if err != nil {
		r.Log.Debug("cannot read Nomad's state, to see which tasks wait for the servers", "error", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.withheld == "" {
		return true // by now the client may have said something newer
	}
	r.releases = err != nil
	for owner, progress := range tasks {
		r.releases = r.releases || progress.State == "pending"
		r.Tasks.Report(owner.AllocID, map[string]allocrunner.Progress{owner.Task: progress})
	}
	return !errors.Is(err, revive.ErrBusy)
}
