package allocs

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/gate/adopt"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/revive"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/workload"
)

// identities is the field of an allocation with its tasks' default tokens. It is
// stored for a revival, and so only while the allocation is protected.
const identities = "SignedIdentities"

// Watch follows which allocations the servers give this node, and tells the task
// registry.
type Watch struct {
	Reviver *revive.Reviver

	updates *Updates
	link    *nomadlink.Link
	tasks   *allocrunner.Registry
	replay  *Replay
	stored  *durable.Table[rpcwire.Value]
	adopter *adopt.Adopter
	listed  atomic.Pointer[map[string]uint64] // the servers' last word in this run

	mu        sync.Mutex
	given     [2]given                     // the last list that the client took, and the one after
	workloads map[string]workload.Workload // those that have been asked for
}

// NewWatch returns a Watch, and has it and updates work together.
func NewWatch(updates *Updates, replay *Replay, adopter *adopt.Adopter) *Watch {
	link, tasks := updates.link, updates.tasks
	w := &Watch{
		link: link, tasks: tasks, updates: updates, replay: replay, adopter: adopter,
		workloads: map[string]workload.Workload{}, stored: durable.NewTable[rpcwire.Value](link.File, durable.AllocBodies),
	}
	w.Reviver = revive.New(revive.Config{
		Client: client{replay, updates}, Servers: link.View, Tasks: tasks, Workloads: w.Workload,
		StopWaits: func() bool { return len(updates.stops.allDue()) > 0 },
		Lacks:     func(string, allocrunner.Task) []string { return nil }, AllocDir: replay.AllocDir, File: link.File, Clock: link.Clock, Log: link.Log,
	})
	updates.watch = w
	for _, body := range w.stored.All() {
		tasks.Restate(readAlloc(body))
	}
	tasks.OnForget(w.forget)
	return w
}

// Fetch handles Alloc.GetAllocs. Given fewer allocations than it asked for, the
// client asks for the list again in a few seconds.
func (w *Watch) Fetch(ctx context.Context, request rpcwire.Value) (_ rpcwire.Value, err error) {
	reply := rpcwire.Map{"Allocs": rpcwire.Array(), "Index": rpcwire.Uint(request.Get("MinQueryIndex").Uint() + 1)}.Value()
	var allocs []rpcwire.Value
	if w.replay.Local() {
		for id := range request.Get("AllocIDs").Items() {
			body, given := w.stored.Get(id.Text())
			if given = given && (w.Reviver.Offered(id.Text()) != "" || w.Reviver.Unwanted(id.Text()) != nil || w.updates.stops.due(id.Text())); given {
				allocs = append(allocs, body)
			}
			w.replay.Lacks(id.Text(), given)
		}
	} else if reply, err = w.fetchFromServers(ctx, request, reply); err != nil {
		return nil, err
	} else {
		allocs = slices.Collect(reply.Get("Allocs").Items())
	}

	var edited []string
	for i, body := range allocs {
		id := body.Get("ID").Text()
		w.replay.Handed(id)
		if stopped, ok := w.updates.stops.applyTo(body); ok {
			// The client takes only a body with a higher index than it has.
			allocs[i], edited = stopped.With("AllocModifyIndex", rpcwire.Uint(body.Get("AllocModifyIndex").Uint()+1)), append(edited, id)
		} else if reborn, ok := w.reborn(body); ok {
			allocs[i], edited = reborn, append(edited, id)
		} else if unwanted := w.Reviver.Unwanted(id); unwanted != nil {
			allocs[i], edited = withoutTasks(body, unwanted), append(edited, id)
		}
	}
	if len(edited) == 0 {
		return reply, nil
	}
	if len(allocs) == request.Get("AllocIDs").Len() {
		w.Reviver.Fetched(edited)
		w.updates.stops.handed(edited)
	}
	return reply.With("Allocs", rpcwire.Array(allocs...)), nil
}

// fetchFromServers returns none if a revival needs the client to ask for a list.
func (w *Watch) fetchFromServers(ctx context.Context, request, none rpcwire.Value) (rpcwire.Value, error) {
	// The servers would wait for an index of ours for ever. The leader has no need to wait.
	ourIndex := request.Get("MinQueryIndex").Uint() == fetchAgain-1
	if ourIndex {
		request = request.Without("MinQueryIndex", "AllowStale")
	}
	reply, _, err := w.link.Insist(ctx, nomadlink.Insistence{
		Method: "Alloc.GetAllocs", Request: func(upstream.View) rpcwire.Value { return request }, Reconsider: w.Reviver.Due,
		StandIn: func(upstream.View) rpcwire.Value {
			if w.Reviver.WantsList() {
				return none
			}
			return nil
		},
	})
	for alloc := range reply.Get("Allocs").Items() {
		w.learn(alloc)
	}
	if ourIndex && err == nil {
		reply = reply.With("Index", rpcwire.Uint(fetchAgain))
	}
	reply = w.updates.Reconnect(w.recallEnds(reply))
	w.tasks.Sync()
	return reply, err
}

// unchanged reports whether the servers' list has an allocation as we last saw
// it. Whenever they stop it, or take it for lost, its index rises.
func (w *Watch) unchanged(a *allocrunner.Alloc) bool {
	listed := w.listed.Load()
	return listed != nil && (*listed)[a.ID] == a.ModifyIndex
}

// Stored returns an allocation as the servers last sent it, less its secrets, or nil.
func (w *Watch) Stored(id string) rpcwire.Value {
	body, ok := w.stored.Get(id)
	if ok {
		body, _ = w.updates.stops.applyTo(body.Without(identities))
	}
	return body
}

// forget is the Watch's allocrunner.Forgetter. Adoption fetches identities that are purged again.
func (w *Watch) forget(allocID string, why allocrunner.Why) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for id, body := range w.stored.All() {
		switch a := w.tasks.Alloc(id); {
		case a == nil:
			w.stored.Delete(id)
			delete(w.workloads, id)
		case (!a.Protected() || why == allocrunner.Purged && allocrunner.Picks(allocID, id)) && body.Get(identities) != nil:
			w.stored.Set(id, body.Without(identities))
			delete(w.workloads, id)
		}
	}
}

// Workload is the workload.Source.
func (w *Watch) Workload(id string) workload.Workload {
	w.mu.Lock()
	defer w.mu.Unlock()
	known, ok := w.workloads[id]
	if body, stored := w.stored.Get(id); stored && !ok {
		known = readWorkload(body)
		w.workloads[id] = known
	}
	return known
}

func (w *Watch) learn(body rpcwire.Value) {
	id := body.Get("ID").Text()
	if id == "" {
		return
	}
	if Finished(body) {
		w.tasks.End(id, failed(body))
		return
	}
	wanted, _ := w.updates.stops.applyTo(body)
	w.tasks.Learn(readAlloc(wanted))
	w.tasks.Confirm(id, body.Get("AllocModifyIndex").Uint())
	kept := body.Without(identities)
	if w.tasks.Alloc(id).Protected() {
		tokens := rpcwire.Map(maps.Collect(body.Get(identities).Fields()))
		kept = kept.With(identities, tokens.Value())
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stored.Set(id, kept)
	delete(w.workloads, id)
}

// Describe records an allocation that the client will not fetch. It is a step
// of adoption.
func (w *Watch) Describe(ctx context.Context, id string) (done bool) {
	node := w.link.Node.ID()
	if node == "" {
		return false
	}
	ctx, cancel := w.link.Bounded(ctx)
	defer cancel()
	alloc, err := w.link.FetchAlloc(ctx, id)
	if alloc.Get("NodeID").Text() == node {
		w.learn(alloc)
	}
	return err == nil
}
