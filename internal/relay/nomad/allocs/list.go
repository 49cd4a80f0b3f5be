package allocs

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	// After an outage the client sleeps for up to 30 s between heartbeats, but
	// any successful call wakes it. Rejoining takes two heartbeats, so for a
	// moment its watch is made to return often.
	wakeFor   = 4 * time.Second
	wakeEvery = 400 * time.Millisecond
)

// fetchAgain is an index in a list that has the client fetch an allocation whatever it has.
const fetchAgain = math.MaxInt64

// given is a list that the client was given. It takes only one with a higher
// index than its last, so lists of our own put its index ahead of the servers'.
type given struct {
	index   uint64 // as the client has it
	servers uint64 // what that stands for; ReplayedIndex for a list of our own
	omitted []string
}

// List handles Node.GetClientAllocs.
func (w *Watch) List(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
	last := w.taken(request.Get("MinQueryIndex").Uint())
	var relisting sync.WaitGroup
	defer relisting.Wait()
	asking, interrupt := context.WithCancel(ctx)
	defer interrupt()
	relisting.Go(func() {
		for wait.For(asking, wait.Forever, w.Reviver.Due()) {
			if w.replay.MayRelist() {
				interrupt()
			}
		}
	})

	reply, replayed, err := w.askForList(asking, request, last)
	if err != nil && asking.Err() != nil && ctx.Err() == nil {
		reply, err = w.replay.Relist(w.assigned())
		replayed = true
	}
	index := reply.Get("Index").Uint()
	if err != nil || !replayed && index <= last.servers {
		return reply, err // the client ignores a list that is not newer
	}
	if !replayed {
		w.believe(reply, last.servers <= ReplayedIndex)
	}

	edits := w.Reviver.Edits()
	allocs := reply.Get("Allocs").Without(edits.Omit...)
	if replayed {
		for _, id := range edits.Offer {
			allocs = allocs.With(id, rpcwire.Uint(ReplayedIndex))
		}
		for _, id := range edits.Update {
			allocs = allocs.With(id, rpcwire.Uint(fetchAgain))
		}
	}
	// Also in the servers' list, which after a power cut would start the tasks again.
	for _, id := range w.updates.stops.allDue() {
		if allocs.Get(id) != nil {
			allocs = allocs.With(id, rpcwire.Uint(fetchAgain))
		}
	}
	next := given{max(index, last.index+1), index, edits.Omit}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.given = [2]given{last, next}
	return reply.With("Allocs", allocs).With("Index", rpcwire.Uint(next.index)), nil
}

// assigned includes the allocations that have ended. Were one left out of a list,
// the client would fetch it anew from servers that may not know of its end.
func (w *Watch) assigned() []string {
	if listed := w.listed.Load(); listed != nil {
		return slices.Collect(maps.Keys(*listed))
	}
	return slices.Collect(maps.Keys(w.stored.All()))
}

// taken returns the list that the client has, by the index that it waits to see passed.
func (w *Watch) taken(index uint64) given {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, list := range w.given {
		if list.index == index {
			w.Reviver.Dropped(list.omitted)
			list.omitted = nil
			return list
		}
	}
	return given{index: index, servers: index}
}

func (w *Watch) askForList(ctx context.Context, request rpcwire.Value, last given) (_ rpcwire.Value, replayed bool, _ error) {
	call := nomadlink.Insistence{Method: "Node.GetClientAllocs", Request: func(view upstream.View) rpcwire.Value {
		ask := request.With("MinQueryIndex", rpcwire.Uint(last.servers))
		if last.servers <= ReplayedIndex || !view.Up() {
			// The client would take any list now, and it destroys what a list
			// lacks. Only the leader's is sure to be whole.
			ask = ask.Without("AllowStale")
		}
		if view.Recovering() && view.Age() < wakeFor+2*view.RoundTrip {
			ask = ask.With("MaxQueryTime", rpcwire.Uint(uint64(wakeEvery)))
		}
		return ask
	}}
	if last.index == 0 {
		call.StandIn, call.Reconsider = w.replay.List, w.replay.Reconsider
	}
	return w.link.Insist(ctx, call)
}

// believe records a list from the servers, before the client acts on it.
func (w *Watch) believe(list rpcwire.Value, first bool) {
	listed := map[string]uint64{}
	for id, index := range list.Get("Allocs").Fields() {
		listed[id] = index.Uint()
	}
	w.listed.Store(&listed)
	w.replay.Save(listed)
	w.tasks.Assign(listed)
	if first {
		w.adopter.Compare(listed)
	}
	w.tasks.Sync()
}
