// Package revive starts a failed allocation again while the servers are away.
//
// Nomad never reruns a failed allocation, but it destroys one that its list
// lacks, and runs one that is new to it. So the allocation is left out of a list
// and then listed again, under the same ID. Its directory is out of Nomad's reach
// meanwhile. Each step is on disk before it is taken, and can be taken twice:
//
//	idle ──▶ decided ──▶ dropping ──▶ listing ──▶ idle
//	     delay     keep files   Nomad has      Nomad has
//	     is over   aside        destroyed it;  stored it
//	                            put them back
//
// From decided on, the servers are not told of the failure, and the revival is
// finished whether or not they return. But a step that fails is not waited for
// once they have, since they could then be rescheduling.
package revive

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/internal/workload"
)

const (
	stepEvery = 250 * time.Millisecond
	// stuckAfter is how long Nomad gets to destroy an allocation.
	stuckAfter = 2 * time.Minute
)

type phase int

const (
	idle phase = iota
	decided
	dropping
	listing
)

// doing is each phase in the log.
var doing = map[phase]string{
	decided:  "setting its files aside",
	dropping: "waiting for Nomad to forget its failure",
	listing:  "giving it back to Nomad to start",
}

func (p phase) String() string { return [...]string{"idle", "decided", "dropping", "listing"}[p] }

// record is one allocation's revivals.
type record struct {
	Phase    phase
	FailedAt clock.Instant // when its present failure was first seen, or zero
	ByHand   bool          // an operator has asked for this one
	Cause    string        // of the failure that it was last revived from
	// Restarts is the least sum of its tasks' restarts since it was last revived.
	// A report with fewer is of an earlier life.
	Restarts uint64
	Attempts []attempt
}

// Holding is how much of an allocation Nomad has stored.
type Holding int

// Nomad restores an allocation only if it has stored a task of it.
const (
	Nothing Holding = iota
	Body
	Tasks
	Failure // tasks, of which one has failed
)

// ErrBusy is an error of Holds that only means asking again.
var ErrBusy = errors.New("the client's state changed while it was read")

// Client is the Nomad client, as far as a revival depends on it.
type Client interface {
	Holds(allocID string) (Holding, error)
	Healthy(driver string) bool
	// MayRelist reports whether a list of our own would start nothing else.
	MayRelist() bool
	// Quietly calls do, unless a report of the allocation's end is on its way to the
	// servers. None sets out meanwhile.
	Quietly(allocID string, do func())
}

// Config is what a Reviver is made from.
type Config struct {
	Client    Client
	Servers   func() upstream.View
	Tasks     *allocrunner.Registry
	Workloads workload.Source
	// Lacks returns what a task would need in order to start, and can get neither
	// from an upstream nor from the cache.
	Lacks func(allocID string, t allocrunner.Task) []string
	// StopWaits, if set, reports whether an operator's stop needs the client to take a list too.
	StopWaits func() bool
	AllocDir  string
	File      *durable.File
	Clock     *clock.Clock
	Log       hclog.Logger
}

// Reviver is safe for concurrent use.
type Reviver struct {
	Config

	table   *durable.Table[record]
	due     wait.Signal
	asked   wait.Signal
	writing sync.Mutex // held from reading a record to writing it

	mu      sync.Mutex
	dropped map[string]time.Time // when the client took a list without it
	fetched map[string]bool      // it has fetched the allocation in this phase
	trouble map[string]string    // why the last step failed
}

// New returns a Reviver that goes on where the last one stopped. It must be
// called before Nomad starts.
func New(config Config) *Reviver {
	r := &Reviver{
		Config: config, table: durable.NewTable[record](config.File, durable.Revivals),
		dropped: map[string]time.Time{}, fetched: map[string]bool{}, trouble: map[string]string{},
	}
	for id, rec := range r.table.All() {
		if rec.Phase != decided && rec.Phase != dropping {
			continue
		}
		if held, _ := r.Client.Holds(id); held == Tasks {
			r.Log.Warn("Nomad has run an allocation since its revival began, so that is given up", "alloc_id", id, "files", r.filesOf(id, rec).aside)
			r.enter(id, record{Attempts: rec.Attempts})
		}
	}
	return r
}

// Run revives until ctx ends.
func (r *Reviver) Run(ctx context.Context) {
	wait.Loop(ctx, stepEvery, r.advance, r.Tasks.Changed, r.asked.Next)
}

// advance takes the next step for each allocation, and reports whether none has failed.
func (r *Reviver) advance(context.Context) (done bool) {
	ids := slices.Collect(maps.Keys(r.table.All()))
	for _, a := range r.Tasks.Allocs() {
		if a.Failing() && !slices.Contains(ids, a.ID) {
			ids = append(ids, a.ID)
		}
	}
	done = true
	for _, id := range ids {
		r.noteTrouble(id, r.step(id))
		if rec, _ := r.table.Get(id); rec.Phase != idle || rec.FailedAt != 0 && r.Tasks.Alloc(id).Failing() {
			done = false
		}
	}
	if r.WantsList() {
		r.due.Broadcast()
		done = false
	}
	return done
}

func (r *Reviver) noteTrouble(id string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil || errors.Is(err, ErrBusy) {
		delete(r.trouble, id)
	} else if r.trouble[id] != err.Error() {
		r.trouble[id] = err.Error()
		r.Log.Error("cannot go on with a revival; trying again", "alloc_id", id, "error", err)
	}
}
