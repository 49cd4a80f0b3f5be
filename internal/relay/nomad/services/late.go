package services

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// A server may apply a write after we have gone on from it. One that has no leader holds
// it, and passes it on even if its connection has ended. A removal can so land after the
// registration that followed it. That is therefore repeated until the risk has passed.

// lateFor outlasts the 30 s for which a server may queue a write.
const lateFor = time.Minute

// A flight is a write that has had no reply.
type flight struct {
	Write
	lost time.Time // zero while its call lasts
}

// undoes reports whether the flight would undo a write, if it landed after it.
func (f *flight) undoes(w Write) bool { return f.ID == w.ID && !bytes.Equal(f.Service, w.Service) }

// send makes the call for some writes, which are in flight until its reply.
func (q *Queue) send(ctx context.Context, method string, request rpcwire.Value, writes ...Write) (rpcwire.Value, error) {
	var own []*flight
	for _, w := range writes {
		own = append(own, &flight{Write: w})
	}
	q.mu.Lock()
	q.flights = append(q.flights, own...)
	q.mu.Unlock()

	reply, err := q.link.CallAsNode(ctx, method, request)

	q.mu.Lock()
	defer q.mu.Unlock()
	for _, f := range own {
		f.lost = time.Now()
	}
	if !nomadlink.Lost(err) {
		q.flights = slices.DeleteFunc(q.flights, func(f *flight) bool { return slices.Contains(own, f) })
	}
	return reply, err
}

// undoing returns a test of whether a write could be undone by one that is now in flight.
func (q *Queue) undoing() func(Write) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.flights = slices.DeleteFunc(q.flights, func(f *flight) bool { return !f.lost.IsZero() && time.Since(f.lost) > lateFor })
	flights := slices.Clone(q.flights)
	return func(w Write) bool {
		return slices.ContainsFunc(flights, func(f *flight) bool { return f.undoes(w) })
	}
}

// A repeat is when a delivered write is next sent. The pauses double, since a late write
// mostly lands within seconds.
type repeat struct {
	position  uint64
	first, at time.Time
}

func (r repeat) next(position uint64) repeat {
	if r.position != position {
		r = repeat{position: position, first: time.Now()}
	}
	r.at = time.Now().Add(max(time.Since(r.first), retryEvery))
	return r
}
