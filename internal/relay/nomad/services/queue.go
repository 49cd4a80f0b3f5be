// Package services acknowledges the service registrations that cannot reach
// the servers, and delivers them later.
//
// Nomad fails a restored allocation whose services it cannot register, and does
// not restart a crashed task until its services are removed. Only the last write
// to each service matters, so the queue keeps one for each, in order.
package services

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/allocs"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// The methods that the Queue handles.
const (
	MethodUpsert = "ServiceRegistration.Upsert"
	MethodDelete = "ServiceRegistration.DeleteByID"
)

const (
	maxWrites  = 10_000
	retryEvery = time.Second
	// leastWait lets busy servers remove a service before its task's shutdown_delay begins.
	leastWait = 10 * time.Second
)

var errFull = fmt.Errorf("holdover: Nomad servers unreachable, and %d service writes already wait for them", maxWrites)

// Write is the last thing that the client wanted for one service.
type Write struct {
	ID        string
	Namespace string
	AllocID   string
	Service   rpcwire.Value // nil to delete
}

// Queue is safe for concurrent use.
type Queue struct {
	link    *nomadlink.Link
	tasks   *allocrunner.Registry
	log     *durable.Log[Write]
	added   wait.Signal
	records Records

	repeats map[string]repeat // by service ID; only Run uses it

	mu        sync.Mutex
	positions map[string]uint64 // by service ID
	flights   []*flight
}

// New returns the Queue that log holds.
func New(link *nomadlink.Link, tasks *allocrunner.Registry, log *durable.Log[Write], records Records) *Queue {
	q := &Queue{link: link, tasks: tasks, log: log, records: records, repeats: map[string]repeat{}, positions: map[string]uint64{}}
	for _, e := range log.Entries() {
		q.supersede(e.Record.ID, e.Position)
		records.Waiting(q.record(e.Record, 0))
	}
	return q
}

// Upsert handles the client's ServiceRegistration.Upsert.
func (q *Queue) Upsert(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
	var writes []Write
	for s := range request.Get("Services").Items() {
		writes = append(writes, Write{s.Get("ID").Text(), s.Get("Namespace").Text(), s.Get("AllocID").Text(), s})
	}
	return q.handle(ctx, MethodUpsert, request, writes)
}

// A deletion names its allocation only within the service's ID.
var allocInID = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// Delete handles the client's ServiceRegistration.DeleteByID.
func (q *Queue) Delete(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
	id := request.Get("ID").Text()
	return q.handle(ctx, MethodDelete, request, []Write{{ID: id, Namespace: request.Get("Namespace").Text(), AllocID: allocInID.FindString(id)}})
}

func (q *Queue) handle(ctx context.Context, method string, request rpcwire.Value, writes []Write) (rpcwire.Value, error) {
	// A write must not overtake one for the same service that is queued or in flight.
	if !slices.ContainsFunc(writes, q.waiting) && !slices.ContainsFunc(writes, q.undoing()) {
		var reply rpcwire.Value
		var err error
		protected := slices.ContainsFunc(writes, q.protected)
		if protected {
			// A task's restart and the site's lists wait for this, and to call a slow link
			// down takes three times as long. The queue then sends it in this call's place.
			patient, cancel := context.WithTimeout(ctx, max(q.link.View().Patience(), leastWait))
			defer cancel()
			reply, err = q.link.Try(patient, func(ctx context.Context) (rpcwire.Value, error) { return q.send(ctx, method, request, writes...) })
		} else {
			reply, err = q.link.CallAsNode(ctx, method, request)
		}
		if !protected || !q.link.Inconclusive(ctx, err) {
			for _, w := range writes {
				if err == nil || absent(err) || q.deniedAsAbsent(ctx, w, err) {
					q.records.Wrote(q.record(w, q.indexOf(reply)))
				}
			}
			return reply, err
		}
	}
	if err := q.add(writes); err != nil {
		return nil, err
	}
	q.log.Sync()
	return rpcwire.Map{}.Value(), nil
}

func (q *Queue) protected(w Write) bool {
	a := q.tasks.Alloc(w.AllocID)
	if a == nil || a.Ended {
		return q.tasks.Protects(servicecache.Owner{}) || w.Service == nil
	}
	return a.Protected() || a.Stopping && w.Service == nil // a stop must not wait for the servers
}

func (q *Queue) waiting(w Write) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.positions[w.ID] != 0
}

func (q *Queue) add(writes []Write) error {
	defer q.added.Broadcast()
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, w := range writes {
		if q.positions[w.ID] == 0 && len(q.positions) >= maxWrites {
			return errFull
		}
		q.supersede(w.ID, q.log.Append(w))
		q.records.Wrote(q.record(w, 0))
	}
	return nil
}

func (q *Queue) supersede(id string, position uint64) {
	if old := q.positions[id]; old != 0 {
		q.log.Remove(old)
	}
	q.positions[id] = position
}

// Run delivers until ctx ends. A write leaves the queue only after its reply,
// and sending one twice does no harm, so being killed midway loses nothing.
func (q *Queue) Run(ctx context.Context) {
	wait.Loop(ctx, retryEvery, func(ctx context.Context) bool { return q.link.View().Down() || q.drain(ctx) }, q.added.Next, q.link.Changed)
}

func (q *Queue) drain(ctx context.Context) (done bool) {
	done = true
	for _, e := range q.log.Entries() {
		again := q.repeats[e.Record.ID]
		if again.position == e.Position && time.Now().Before(again.at) {
			done = false
			continue
		}
		mayBeUndone := q.undoing()
		sent, reply, err := q.deliver(ctx, e.Record)
		switch {
		case nomadlink.Unanswered(err) || nomadlink.Denied(err) && !q.link.Node.Joined():
			return false
		case nomadlink.Denied(err):
			// The node is accepted, so this may concern one write alone. It is
			// tried again, but must not keep the others back.
			done = false
			continue
		case err != nil && !absent(err):
			q.link.Log.Error("the servers rejected a queued service write", "service_id", e.Record.ID, "error", err)
			sent.Service = nil
		}
		final := !mayBeUndone(sent)
		if final {
			// It leaves the disk before newer writes may go directly, or after a
			// crash it could be sent again over one of them.
			delete(q.repeats, sent.ID)
			q.log.Remove(e.Position)
			q.log.Sync()
		} else {
			q.repeats[sent.ID], done = again.next(e.Position), false
		}
		q.mu.Lock()
		if q.positions[sent.ID] == e.Position {
			q.records.Wrote(q.record(sent, q.indexOf(reply)))
			if final {
				delete(q.positions, sent.ID)
			}
		}
		q.mu.Unlock()
	}
	return done
}

// deliver returns what it has sent, which may be a removal in place of a registration.
func (q *Queue) deliver(ctx context.Context, w Write) (sent Write, reply rpcwire.Value, err error) {
	ctx, cancel := q.link.Bounded(ctx)
	defer cancel()
	if w.Service != nil {
		// The servers would register a service of a finished allocation, and
		// nothing would ever remove it.
		alloc, err := q.link.FetchAlloc(ctx, w.AllocID)
		if err != nil {
			return w, nil, err
		}
		if known := q.tasks.Alloc(w.AllocID); alloc != nil && !allocs.Finished(alloc) && (known == nil || !known.Ended) {
			reply, err = q.send(ctx, MethodUpsert, rpcwire.Map{"Services": rpcwire.Array(w.Service)}.Value(), w)
			return w, reply, err
		}
	}
	w.Service = nil
	reply, err = q.send(ctx, MethodDelete, rpcwire.Map{"ID": rpcwire.Text(w.ID), "Namespace": rpcwire.Text(w.Namespace)}.Value(), w)
	if q.deniedAsAbsent(ctx, w, err) {
		err = nil
	}
	return w, reply, err
}

// absent reports whether a removal has failed for being done already.
func absent(err error) bool { return nomadlink.Says(err, "service registration not found") }

// deniedAsAbsent is absent from Nomad 2.0.1 with ACLs, which says only "Permission
// denied". That is believed of servers that are up, and accept the node.
func (q *Queue) deniedAsAbsent(ctx context.Context, w Write, err error) bool {
	return w.Service == nil && nomadlink.Denied(err) && !q.link.Inconclusive(ctx, err) && q.link.Node.Joined()
}

// indexOf is that of a write. One that changed nothing holds from about now.
func (q *Queue) indexOf(reply rpcwire.Value) uint64 {
	return cmp.Or(reply.Get("Index").Uint(), q.link.Index(), 1)
}
