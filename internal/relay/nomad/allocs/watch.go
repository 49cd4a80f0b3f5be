package allocs

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/durable"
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

	adoptionWait = 5 * time.Second
)

// Watch follows which allocations the servers give this node, and
// tells the task registry. It also adopts those that ran before Holdover did,
// which the client has no reason to fetch again.
type Watch struct {
	link   *nomadlink.Link
	tasks  *allocrunner.Registry
	replay *Replay
	stored *durable.Table[rpcwire.Value]
	wanted wait.Signal

	mu       sync.Mutex
	outdated []string
}

// NewWatch returns a Watch.
func NewWatch(link *nomadlink.Link, tasks *allocrunner.Registry, replay *Replay) *Watch {
	w := &Watch{link: link, tasks: tasks, replay: replay, stored: durable.NewTable[rpcwire.Value](link.File, durable.AllocBodies)}
	tasks.OnRetire(func() {
		w.stored.Keep(func(id string, _ rpcwire.Value) bool { return tasks.Alloc(id) != nil })
	})
	return w
}

// List handles Node.GetClientAllocs.
func (w *Watch) List(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
	after, replayed := request.Get("MinQueryIndex").Uint(), false
	reply, err := w.link.Insist(ctx, "Node.GetClientAllocs", func(view upstream.View) (_, reply rpcwire.Value) {
		if view.Down() && after == 0 {
			reply = w.replay.List(view)
			replayed = reply != nil
		}
		ask := request
		if after <= ReplayedIndex || !view.Up() {
			// The client would take any list now, and it destroys what a list
			// lacks. Only the leader's is sure to be whole.
			ask = ask.Without("AllowStale")
		}
		if view.Recovering() && w.link.Clock.Since(view.Since) < wakeFor {
			ask = ask.With("MaxQueryTime", rpcwire.Uint(uint64(wakeEvery)))
		}
		return ask, reply
	})
	if err != nil || replayed || reply.Get("Index").Uint() <= after {
		return reply, err // the client ignores a list that is not newer
	}

	listed := map[string]uint64{}
	for id, index := range reply.Get("Allocs").Fields() {
		listed[id] = index.Uint()
	}
	w.replay.Save(listed)
	w.tasks.Assign(listed)
	if after <= ReplayedIndex {
		w.noteOutdated(listed)
	}
	w.tasks.Sync()
	return reply, nil
}

// Fetch handles Alloc.GetAllocs.
func (w *Watch) Fetch(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
	reply, err := w.link.Insist(ctx, "Alloc.GetAllocs", func(upstream.View) (_, reply rpcwire.Value) {
		return request, w.replay.Fetch(request)
	})
	for alloc := range reply.Get("Allocs").Items() {
		w.learn(alloc)
	}
	w.tasks.Sync()
	return withEarlyReconnects(reply), err
}

// withEarlyReconnects dates each allocation that is "unknown" one index back.
//
// The client takes such an allocation for a reconnect, and stores it without its
// job. Until it is stored again, a power cut makes the client forget it for good.
// Being one index behind, the client fetches it again with the next list, which
// its own report brings about. Two changes to an allocation never have adjacent
// indexes, so this one is still news.
func withEarlyReconnects(reply rpcwire.Value) rpcwire.Value {
	allocs, changed := slices.Collect(reply.Get("Allocs").Items()), false
	for i, alloc := range allocs {
		if index := alloc.Get("AllocModifyIndex").Uint(); index > 0 && alloc.Get("ClientStatus").Text() == "unknown" {
			allocs[i], changed = alloc.With("AllocModifyIndex", rpcwire.Uint(index-1)), true
		}
	}
	if !changed {
		return reply
	}
	return reply.With("Allocs", rpcwire.Array(allocs...))
}

// Stored returns each allocation as the servers last sent it, by ID.
func (w *Watch) Stored() map[string]rpcwire.Value { return w.stored.All() }

func (w *Watch) learn(body rpcwire.Value) {
	id := body.Get("ID").Text()
	if id == "" {
		return
	}
	if nomadlink.Finished(body) {
		w.tasks.End(id, body.Get("ClientStatus").Text() == "failed")
		return
	}
	w.tasks.Learn(readAlloc(body))
	w.stored.Set(id, body.Without("SignedIdentities"))
}

// noteOutdated finds allocations that changed while Nomad ran without us.
func (w *Watch) noteOutdated(listed map[string]uint64) {
	defer w.wanted.Broadcast()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, a := range w.tasks.Allocs() {
		if listed[a.ID] > a.ModifyIndex || !a.Started() {
			w.outdated = append(w.outdated, a.ID)
		}
	}
}

// Run adopts allocations until ctx ends.
func (w *Watch) Run(ctx context.Context) {
	var todo []string
	for ctx.Err() == nil {
		wanted, node, view := w.wanted.Next(), w.link.Node.Changed(), w.link.View()
		w.mu.Lock()
		todo, w.outdated = slices.Concat(todo, w.outdated, w.tasks.Strangers()), nil
		w.mu.Unlock()
		slices.Sort(todo)

		todo = slices.DeleteFunc(slices.Compact(todo), func(id string) (done bool) {
			if w.link.Node.ID() == "" {
				return false
			}
			alloc, err := w.link.FetchAlloc(ctx, id)
			if alloc.Get("NodeID").Text() == w.link.Node.ID() {
				w.learn(alloc)
			}
			return err == nil
		})
		var again <-chan time.Time
		if len(todo) > 0 && !view.Down() {
			again = time.After(2 * time.Second)
		}
		select {
		case <-wanted:
		case <-node:
		case <-view.Changed:
		case <-again:
		case <-ctx.Done():
		}
	}
}

// Adopted waits, for a moment at most, until no allocation on disk is unknown.
// A restored task asks for its data at once, and some of it never again.
func (w *Watch) Adopted(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, adoptionWait)
	defer cancel()
	for ctx.Err() == nil {
		changed, view := w.tasks.Changed(), w.link.View()
		if view.Down() || len(w.tasks.Strangers()) == 0 {
			return
		}
		select {
		case <-changed:
		case <-view.Changed:
		case <-ctx.Done():
		}
	}
}
