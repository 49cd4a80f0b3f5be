package allocs

import (
	"context"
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
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// ReplayedIndex is the index of a replayed list, and of each allocation in it. It is
// the lowest that the client accepts, so nothing looks changed, and the first
// real list wins.
const ReplayedIndex = 1

const (
	// Nomad writes to its state file at every start. A write that we did not see
	// therefore means that it ran without us. We look every watchEvery; a power
	// cut can hide the end of a burst of writes, for which there is writeSlack.
	watchEvery = 200 * time.Millisecond
	writeSlack = 2 * time.Second
)

// record is the last list that the client was given.
type record struct {
	IDs     []string
	Written int64 // when Nomad last wrote its state, in Unix nanoseconds
	Final   bool  // Written was taken after Nomad had exited
	// Head stands for the content of that state. Nomad syncs its data but not
	// the file's time, which a power cut can therefore set back.
	Head servicecache.Digest
	// Dropped had a directory although the list lacked them. Nomad has been
	// told to destroy them already, and one that it fails to remove stays for good.
	Dropped []string
}

// ReplayConfig is what a Replay is made from.
type ReplayConfig struct {
	Enabled  bool // stale_reboot
	Policy   policy.Policy
	StateDir string
	Tasks    *allocrunner.Registry
	File     *durable.File
	Clock    *clock.Clock
	Log      hclog.Logger
}

// Replay lets the client start its tasks after a reboot with no servers.
//
// Nomad starts a task that died with the machine only once it has had a list of
// its allocations, so the last list is replayed. Nomad destroys every
// allocation that a list lacks, with its data. A list is therefore replayed
// only if it is known to be the last that Nomad saw, and only if it names every
// allocation on disk that the servers have not dropped themselves.
type Replay struct {
	ReplayConfig
	table *durable.Table[record]
	state stateFile

	mu       sync.Mutex
	missing  string          // why there is no record
	withheld string          // why the client waits for a list
	gone     map[string]bool // listed, but the client has collected them
}

// NewReplay returns a Replay. It must be called before Nomad starts.
func NewReplay(config ReplayConfig) *Replay {
	r := &Replay{ReplayConfig: config, table: durable.NewTable[record](config.File, durable.Reboot), state: stateFileIn(config.StateDir), gone: map[string]bool{}}
	r.missing = "no list of allocations is stored"
	last, ok := r.table.Get("")
	switch {
	case !r.Enabled:
		r.missing = "stale_reboot is not set"
	case ok && r.ranUnseen(last):
		r.missing = "Nomad has run without Holdover since the list of allocations was stored"
	case ok:
		last.Final = false
		r.table.Set("", last)
		return r
	}
	r.table.Delete("")
	return r
}

func (r *Replay) ranUnseen(last record) bool {
	if head := r.state.head(); head == last.Head && head != (servicecache.Digest{}) {
		return false
	}
	unseen := time.Duration(r.state.written() - last.Written).Abs()
	return unseen > writeSlack || last.Final && unseen != 0
}

// Save stores a list from the servers. The caller syncs before passing it on.
func (r *Replay) Save(listed map[string]uint64) {
	r.Tasks.SetReplaying(false)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.withheld = ""
	if !r.Enabled {
		return
	}
	ids := slices.Sorted(maps.Keys(listed))
	onDisk, _ := r.Tasks.OnDisk() // if it stays unreadable, there is no replay
	dropped := slices.DeleteFunc(onDisk, func(id string) bool { return slices.Contains(ids, id) })
	if last, ok := r.table.Get(""); !ok || !slices.Equal(last.IDs, ids) || !slices.Equal(last.Dropped, dropped) {
		r.table.Set("", record{IDs: ids, Dropped: dropped, Written: r.state.written(), Head: r.state.head()})
	}
}

// List returns a reply to the client's first Node.GetClientAllocs, or nil if
// none may be given.
func (r *Replay) List(servers upstream.View) rpcwire.Value {
	r.mu.Lock()
	defer r.mu.Unlock()
	last, ok := r.table.Get("")
	r.withheld = r.missing
	if ok {
		r.withheld = r.objection(last, servers)
	}
	if r.withheld != "" {
		return nil
	}

	if !r.Tasks.Replaying() {
		r.Log.Warn("the servers are away; starting the allocations that were running (stale_reboot)")
		r.Tasks.SetReplaying(true)
	}
	allocs := rpcwire.Map{}
	for _, id := range last.IDs {
		if !r.gone[id] {
			allocs[id] = rpcwire.Uint(ReplayedIndex)
		}
	}
	return rpcwire.Map{"Allocs": allocs.Value(), "Index": rpcwire.Uint(ReplayedIndex)}.Value()
}

func (r *Replay) objection(last record, servers upstream.View) string {
	if age := r.Clock.Since(servers.Healthy); !r.Policy.Allows(age) {
		return fmt.Sprintf("the servers have been away for %s, which is past stale_limit", age.Round(time.Second))
	}
	present, err := r.Tasks.OnDisk()
	if err != nil {
		return "the allocation directory cannot be read"
	}
	for _, a := range r.Tasks.Allocs() {
		present = append(present, a.ID)
	}
	for _, id := range present {
		if !slices.Contains(last.IDs, id) && !slices.Contains(last.Dropped, id) {
			return fmt.Sprintf("the stored list lacks allocation %.8s, which Nomad would destroy", id)
		}
	}
	return ""
}

// Fetch returns a reply to an Alloc.GetAllocs that a replayed list has caused,
// or nil for any other. The client asks only for allocations that it does not
// have, so those are safe to leave out when it asks for the list again.
func (r *Replay) Fetch(request rpcwire.Value) rpcwire.Value {
	if !r.Tasks.Replaying() {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for id := range request.Get("AllocIDs").Items() {
		r.gone[id.Text()] = true
	}
	return rpcwire.Map{"Allocs": rpcwire.Array(), "Index": rpcwire.Uint(ReplayedIndex)}.Value()
}

// Withheld says why tasks that died with the machine are not being started. It
// is empty unless the client waits for its first list.
func (r *Replay) Withheld() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.withheld
}

// Run follows Nomad's writes. ctx must end only after Nomad has exited.
func (r *Replay) Run(ctx context.Context) {
	var read servicecache.Digest
	for running := true; running; {
		running = wait.For(ctx, watchEvery)
		if r.Enabled {
			r.noteWrites(!running)
		}
		if r.Withheld() == "" {
			continue
		}
		if head := r.state.head(); head != read {
			read = head
			r.noteProgress()
		}
	}
}

func (r *Replay) noteWrites(final bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	written, head := r.state.written(), r.state.head()
	if last, ok := r.table.Get(""); ok && (last.Written != written || last.Head != head || final) {
		last.Written, last.Head, last.Final = written, head, final
		r.table.Set("", last)
	}
}

// noteProgress tells the registry what the client would, if it had a list.
func (r *Replay) noteProgress() {
	tasks, err := r.state.progress()
	if err != nil {
		r.Log.Debug("cannot read Nomad's state, to see which tasks wait for the servers", "error", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.withheld == "" {
		return // by now the client may have said something newer
	}
	for owner, progress := range tasks {
		r.Tasks.Report(owner.AllocID, map[string]allocrunner.Progress{owner.Task: progress})
	}
}
