package gate

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/query"
)

const (
	// maxWaiting bounds the requests in the Gate. Later ones go straight to their upstream.
	maxWaiting = 50_000
	// rollCallAfter lets a template that asks for something new finish doing so.
	rollCallAfter = time.Second
)

// Request is one request from a template. R is its relay's type of reply.
type Request[R any] interface {
	Describe() Spec
	// Fetch asks the upstream, and judges the reply. It runs in a goroutine of its own,
	// also for other requests of the same query, and can outlast Ask.
	Fetch(context.Context, Try) (R, Result)
	// FromCache turns a stored answer into a reply, unless it would be of no use.
	FromCache(servicecache.Answer) (_ R, usable bool)
	// Unavailable makes the reply for when the upstream has given none.
	Unavailable() R
}

// Spec names a request's query.
type Spec struct {
	Key   servicecache.Key
	Label servicecache.Label
	Shape query.Shape
	// Index is that of the answer which a watch has.
	Index uint64
	// After names the prelude that a template sends before its first read, if any.
	After servicecache.Digest
	// Patience delays the error for a first render.
	Patience time.Duration
	// Delicate says that a change which a first read brings must wait, as others do,
	// while its task starts.
	Delicate bool
}

// Try says how to fetch.
type Try struct {
	Mode  query.Mode
	Index uint64 // for query.Block
	// Direct says that the reply goes to the asker whatever it is, and is not kept.
	Direct bool
	// Last is the last answer, if its Content is set. Given says that a template has had
	// it since the agent started, and Stale that it has not been confirmed since it failed.
	Last         *servicecache.Entry
	Given, Stale bool
	// Unchanged says that another's watch has shown Last to be current, so nothing need be sent.
	Unchanged bool
	// Denied says that the query already is.
	Denied bool
}

// Result is a relay's reading of a reply. It is kept small, since the stack of every
// blocked Fetch has room for several.
type Result struct {
	Verdict query.Verdict
	Answer  *servicecache.Answer // if Answered or Leaderless
	// Private says that the answer must never be on the disk.
	Private bool
	// Cause says in a few words, with no secret, why it Failed or was Denied.
	Cause string
}

// fetcher is a Request, whatever its type of reply.
type fetcher func(context.Context, Try) (any, Result)

// waiter is a request in a record.
type waiter struct {
	fetch fetcher
	// resume goes on with the outcome, which is nil if the caller has gone.
	resume func(*outcome)
	stop   func() bool // watching for that
}

// outcome is a query.Reply, with what it is made from.
type outcome struct {
	query.Reply
	reply  any
	answer *servicecache.Answer
	// content is that of the answer which the record has, even if its body is gone.
	content servicecache.Digest
	// given is the content of the reply, whatever it is made from.
	given servicecache.Digest
	// served counts the answer if it proves usable. It is nil outside an outage.
	served *atomic.Uint64
}

// Ask runs a request until there is a reply to send, or ctx ends.
func Ask[R any](ctx context.Context, g *Gate, request Request[R]) R {
	replies := make(chan R, 1)
	Park(ctx, g, request, func(reply R) { replies <- reply })
	return <-replies
}

// Park is Ask for a caller that returns meanwhile. Thousands of requests wait here for
// minutes, and a goroutine for each would take more memory than all else. send is
// called once, in a goroutine of its own.
func Park[R any](ctx context.Context, g *Gate, request Request[R], send func(R)) {
	if g.Before != nil {
		g.Before(ctx, request.Describe().Key.Owner)
	}
	park(ctx, g, request, send, query.Asked{})
}

func park[R any](ctx context.Context, g *Gate, request Request[R], send func(R), asked query.Asked) {
	g.enter(ctx, request.Describe(), asked, waiter{
		fetch: func(ctx context.Context, try Try) (any, Result) { return request.Fetch(ctx, try) },
		resume: func(o *outcome) {
			if o == nil {
				send(request.Unavailable())
			} else if reply, ok := replyTo(ctx, g, request, o); ok {
				send(reply)
			} else {
				park(ctx, g, request, send, query.Asked{Refuses: o.content, First: o.Kind == query.FirstRead})
			}
		},
	})
}

// replyTo makes the reply for an outcome. If there is none, the waiter must ask again.
func replyTo[R any](ctx context.Context, g *Gate, request Request[R], o *outcome) (reply R, ok bool) {
	spec := request.Describe()
	if o.News && o.With != query.Error {
		g.passChange(ctx, &spec, o)
	}
	switch {
	case o.With == query.Direct:
		try := Try{Direct: true, Index: spec.Index, Last: &noAnswer}
		if try.Index > 0 && try.Index < query.OwnIndex {
			try.Mode = query.Block
		}
		reply, _ = request.Fetch(ctx, try)
		return reply, true
	case o.reply != nil:
		return o.reply.(R), true
	case o.With == query.Error:
		return request.Unavailable(), true
	case o.answer != nil:
		if reply, ok = request.FromCache(*o.answer); ok && o.served != nil {
			o.served.Add(1)
		}
	}
	return reply, ok
}

var noAnswer servicecache.Entry

// enter puts a request in its query's record, until it has an outcome or ctx ends.
func (g *Gate) enter(ctx context.Context, spec Spec, asked query.Asked, w waiter) {
	g.update(func(b *batch) {
		if g.waiting >= maxWaiting || !g.Tasks.Standing(spec.Key.Owner, spec.Label).Protected() {
			b.replies = append(b.replies, delivery{w, &outcome{Reply: query.Reply{With: query.Direct}}})
			return
		}
		if g.find(spec.Key) == nil && spec.Index == 0 {
			g.planRollCall(spec.Key.Owner)
		}
		g.lastID++
		r, id := g.recordOf(spec.Key, spec.Label), g.lastID
		asked.ID, asked.Shape, asked.Index, asked.Patience = id, spec.Shape, spec.Index, spec.Patience
		asked.First = asked.First || g.followPrelude(r, spec.After)
		w.stop = context.AfterFunc(ctx, func() { g.leave(r, id) })
		r.request = w.fetch
		r.waiters.put(id, w)
		g.waiting++
		b.step(r, asked)
	})
}

// leave takes out a request whose caller has gone.
func (g *Gate) leave(r *record, id query.ID) {
	g.update(func(b *batch) {
		if b.deliver(r, id, nil) {
			b.step(r, query.Left{ID: id})
		}
	})
}

// followPrelude ties a query to its prelude, and reports whether that has announced a first read.
func (g *Gate) followPrelude(r *record, after servicecache.Digest) (first bool) {
	key := r.key
	key.Query = after
	prelude := g.find(key)
	if prelude == nil || after == (servicecache.Digest{}) {
		return false
	}
	if r.after != prelude {
		r.leavePrelude()
		r.after = prelude
		prelude.followers++
	}
	if first = prelude.announced > 0; first {
		prelude.announced--
	}
	return first
}

func (r *record) leavePrelude() {
	if r.after != nil {
		r.after.followers--
		r.after = nil
	}
}

// planRollCall finds out, in a moment, which of an owner's queries its new one replaces.
func (g *Gate) planRollCall(owner servicecache.Owner) {
	_, planned := g.rollCalls[owner]
	if len(g.records[owner]) == 0 {
		return
	}
	if g.rollCalls[owner] = g.Clock.Now(); planned {
		return
	}
	time.AfterFunc(rollCallAfter, func() {
		g.update(func(b *batch) {
			call := query.RollCall{Before: g.rollCalls[owner]}
			delete(g.rollCalls, owner)
			for _, r := range g.records[owner] {
				if len(r.Waiters) > 0 {
					b.step(r, call)
				}
			}
		})
	})
}
