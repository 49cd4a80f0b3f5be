package allocs

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/gate/adopt"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/workload"
)

const (
	// After an outage the client sleeps for up to 30 s between heartbeats, but
	// any successful call wakes it. Rejoining takes two heartbeats, so for a
	// moment its watch is made to return often.
	wakeFor   = 4 * time.Second
	wakeEvery = 400 * time.Millisecond
)

// Watch follows which allocations the servers give this node, and tells the task
// registry.
type Watch struct {
	// Reconnect, if set before use, is Updates.Reconnect.
	Reconnect func(fetched rpcwire.Value) rpcwire.Value

	link    *nomadlink.Link
	tasks   *allocrunner.Registry
	replay  *Replay
	stored  *durable.Table[rpcwire.Value]
	adopter *adopt.Adopter
	listed  atomic.Pointer[map[string]uint64] // the servers' last word in this run

	mu        sync.Mutex
	workloads map[string]workload.Workload // those that have been asked for
}

// NewWatch returns a Watch.
func NewWatch(link *nomadlink.Link, tasks *allocrunner.Registry, replay *Replay, adopter *adopt.Adopter) *Watch {
	w := &Watch{link: link, tasks: tasks, replay: replay, adopter: adopter, workloads: map[string]workload.Workload{}, stored: durable.NewTable[rpcwire.Value](link.File, durable.AllocBodies)}
	tasks.OnRetire(func() {
		w.stored.Keep(func(id string, _ rpcwire.Value) bool { return tasks.Alloc(id) != nil })
		w.mu.Lock()
		defer w.mu.Unlock()
		maps.DeleteFunc(w.workloads, func(id string, _ workload.Workload) bool { return tasks.Alloc(id) == nil })
	})
	return w
}

// List handles Node.GetClientAllocs.
func (w *Watch) List(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
	after := request.Get("MinQueryIndex").Uint()
	call := nomadlink.Insistence{Method: "Node.GetClientAllocs", Request: func(view upstream.View) rpcwire.Value {
		ask := request
		if after <= ReplayedIndex || !view.Up() {
			// The client would take any list now, and it destroys what a list
			// lacks. Only the leader's is sure to be whole.
			ask = ask.Without("AllowStale")
		}
		if view.Recovering() && view.Age() < wakeFor+2*view.RoundTrip {
			ask = ask.With("MaxQueryTime", rpcwire.Uint(uint64(wakeEvery)))
		}
		return ask
	}}
	if after == 0 {
		call.StandIn, call.Reconsider = w.replay.List, w.replay.Reconsider
	}
	reply, replayed, err := w.link.Insist(ctx, call)
	if err != nil || replayed || reply.Get("Index").Uint() <= after {
		return reply, err // the client ignores a list that is not newer
	}

	listed := map[string]uint64{}
	for id, index := range reply.Get("Allocs").Fields() {
		listed[id] = index.Uint()
	}
	w.listed.Store(&listed)
	w.replay.Save(listed)
	w.tasks.Assign(listed)
	if after <= ReplayedIndex {
		w.adopter.Compare(listed)
	}
	w.tasks.Sync()
	return reply, nil
}

// Fetch handles Alloc.GetAllocs.
func (w *Watch) Fetch(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
	if reply := w.replay.Fetch(request); reply != nil {
		return reply, nil
	}
	reply, _, err := w.link.Insist(ctx, nomadlink.Insistence{Method: "Alloc.GetAllocs", Request: func(upstream.View) rpcwire.Value { return request }})
	for alloc := range reply.Get("Allocs").Items() {
		w.learn(alloc)
	}
	if err == nil && w.Reconnect != nil {
		reply = w.Reconnect(reply)
	}
	w.tasks.Sync()
	return reply, err
}

// Unchanged reports whether the servers' list has an allocation as we last saw
// it. Whenever they stop it, or take it for lost, its index rises.
func (w *Watch) Unchanged(a *allocrunner.Alloc) bool {
	listed := w.listed.Load()
	return listed != nil && (*listed)[a.ID] == a.ModifyIndex
}

// Stored returns each allocation as the servers last sent it, by ID.
func (w *Watch) Stored() map[string]rpcwire.Value { return w.stored.All() }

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
		w.tasks.End(id, body.Get("ClientStatus").Text() == "failed")
		return
	}
	w.tasks.Learn(readAlloc(body))
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stored.Set(id, body.Without("SignedIdentities"))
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
