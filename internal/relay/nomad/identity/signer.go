// Package identity carries workload identities through an outage of the servers.
//
// A signing that cannot reach them is held, never failed. The one exception is
// the signing with which the client restores an allocation: until that is
// answered its tasks are not supervised, so it gets the last identities again,
// expired or not.
package identity

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/allocs"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const method = "Alloc.SignIdentities"

// earliestRenewal is how long Nomad waits, at least, between restoring an
// allocation and renewing its identities.
const earliestRenewal = 10 * time.Second

// Signer is safe for concurrent use.
type Signer struct {
	link     *nomadlink.Link
	tasks    *allocrunner.Registry
	watch    *allocs.Watch
	gate     *gate.Gate
	table    *durable.Table[record]
	stopping context.Context

	// Admissions can each hold the first signing of an allocation that has never
	// started. They are set before the agent starts.
	Admissions []func(ctx context.Context, allocID string)

	mu    sync.Mutex
	asked map[string]bool // allocations, since the agent started; false again for a revival
}

// New returns a Signer. stopping ends when Nomad has been told to stop.
func New(stopping context.Context, link *nomadlink.Link, tasks *allocrunner.Registry, watch *allocs.Watch, g *gate.Gate) *Signer {
	s := &Signer{
		link: link, tasks: tasks, watch: watch, gate: g, stopping: stopping,
		table: durable.NewTable[record](link.File, durable.Identities),
		asked: map[string]bool{},
	}
	tasks.OnForget(s.forget)
	return s
}

// Sign handles the client's Alloc.SignIdentities.
func (s *Signer) Sign(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
	wanted := slices.Collect(request.Get("Identities").Items())
	if len(wanted) == 0 {
		return s.link.Call(ctx, method, request)
	}
	id := wanted[0].Get("AllocID").Text()
	s.mu.Lock()
	asked, known := s.asked[id]
	first, revived := !asked, known && !asked
	s.asked[id] = true
	s.mu.Unlock()

	alloc := s.tasks.Alloc(id)
	stranger := alloc == nil && s.tasks.Protects(servicecache.Owner{})
	if !alloc.Protected() && !stranger {
		return s.link.Call(ctx, method, request)
	}

	early := false
	if first && !stranger && !alloc.Started() {
		early = s.admit(ctx, id)
		// A held signing keeps the agent from exiting. Failing it would kill
		// running tasks, but here there are none.
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.stopping, func() {
			if s.link.Confirm(ctx).Down() {
				cancel()
			}
		})()
	}

	call := nomadlink.Insistence{Method: method, Request: func(upstream.View) rpcwire.Value { return request }}
	if first && alloc.Started() {
		restoring := revived || s.restoring(id, wanted)
		call.StandIn = func(view upstream.View) rpcwire.Value {
			if !restoring || !s.gate.ServesAlloc(id, "identities", view.Healthy) {
				return nil
			}
			return s.replay(id, wanted)
		}
	}
	reply, replayed, err := s.link.Insist(ctx, call)
	if err != nil {
		return nil, err
	}
	s.remember(id, reply, handOver{fresh: !replayed, toClient: true, first: first && !alloc.Started() && !stranger})
	if early {
		reply = expired(reply)
	}
	return reply, nil
}

// admit waits for the Admissions, and reports whether it let go because the
// agent is stopping.
func (s *Signer) admit(ctx context.Context, id string) (stopping bool) {
	ctx, cancel := wait.Within(ctx, s.stopping)
	defer cancel()
	for _, admission := range s.Admissions {
		admission(ctx, id)
	}
	return s.stopping.Err() != nil
}

// restoring tells a restore from a renewal. Replaying for that would fire the
// identities' change_mode for nothing.
func (s *Signer) restoring(id string, wanted []rpcwire.Value) bool {
	stored, _ := s.table.Get(id)
	contact := s.link.Node.FirstContact()
	return time.Since(contact) < earliestRenewal || slices.ContainsFunc(wanted, func(want rpcwire.Value) bool {
		last := stored.Latest[handleOf(want)]
		return last.Expiration != 0 && time.Unix(last.Expiration, 0).Before(contact)
	})
}

// replay assembles a reply from the stored identities, or returns nil.
func (s *Signer) replay(id string, wanted []rpcwire.Value) rpcwire.Value {
	stored, _ := s.table.Get(id)
	var signed []rpcwire.Value
	for _, want := range wanted {
		last, ok := stored.Latest[handleOf(want)]
		if !ok {
			return nil
		}
		signed = append(signed, want.With("JWT", rpcwire.Text(last.JWT)).With("Expiration", last.expiration()))
	}
	return rpcwire.Map{"SignedIdentities": rpcwire.Array(signed...), "Index": rpcwire.Uint(1)}.Value()
}

// forget is the Signer's allocrunner.Forgetter. Identities that are purged are signed
// again as for a stranger, once the servers are there.
func (s *Signer) forget(allocID string, why allocrunner.Why) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, r := range s.table.All() {
		if !s.tasks.Alloc(id).Protected() {
			s.table.Delete(id)
		} else if why == allocrunner.Purged && allocrunner.Picks(allocID, id) {
			r.Latest, r.Whole = nil, false
			s.table.Set(id, r)
		}
	}
	maps.DeleteFunc(s.asked, func(id string, _ bool) bool { a := s.tasks.Alloc(id); return a != nil && a.Ended })
	if why == allocrunner.Revived {
		s.asked[allocID] = false
	}
}

// expired backdates a reply, so that the client asks again at its next start
// and is held again. With stored identities it would go straight to its login.
func expired(reply rpcwire.Value) rpcwire.Value {
	var signed []rpcwire.Value
	for identity := range reply.Get("SignedIdentities").Items() {
		signed = append(signed, identity.With("Expiration", rpcwire.Time(time.Unix(1, 0))))
	}
	return reply.With("SignedIdentities", rpcwire.Array(signed...))
}

// SignOnce gets the identities of an allocation that started before Holdover
// did, so that there is something to replay. It is a step of adoption.
func (s *Signer) SignOnce(ctx context.Context, id string) (done bool) {
	if !s.link.Node.Joined() {
		return true
	}
	// The default identities come with the allocation itself.
	if !s.watch.Workload(id).Identified && !s.watch.Describe(ctx, id) {
		return false
	}
	if stored, _ := s.table.Get(id); stored.Whole {
		return true
	}
	alloc := s.watch.Stored(id)
	if alloc == nil {
		return false
	}
	var reply rpcwire.Value
	if wanted := allocs.Identities(alloc); len(wanted) > 0 {
		ctx, cancel := s.link.Bounded(ctx)
		defer cancel()
		var err error
		if reply, err = s.link.CallAsNode(ctx, method, rpcwire.Map{"Identities": rpcwire.Array(wanted...)}.Value()); err != nil {
			return false
		}
	}
	s.remember(id, reply, handOver{fresh: true})
	return true
}
