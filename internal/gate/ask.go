package gate

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/upstream"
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
	Last         servicecache.Entry
	Given, Stale bool
	// Denied says that the query already is.
	Denied bool
}

// Result is a relay's reading of a reply. It is kept small, since the stack of every
// parked Fetch has room for several.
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

// waiter is a call of Ask.
type waiter struct {
	fetch fetcher
	got   chan outcome
}

// outcome is a query.Reply, with what it is made from.
type outcome struct {
	query.Reply
	reply  any
	answer *servicecache.Answer
	// content is that of the answer which the record has, even if its body is gone.
	content servicecache.Digest
	// served counts the answer if it proves usable. It is nil outside an outage.
	served *atomic.Uint64
}

// Ask runs a request until there is a reply to send, or ctx ends.
func Ask[R any](ctx context.Context, g *Gate, request Request[R]) R {
	spec := request.Describe()
	asked := query.Asked{Shape: spec.Shape, Index: spec.Index, Patience: spec.Patience}
	fetch := func(ctx context.Context, try Try) (any, Result) { return request.Fetch(ctx, try) }
	for {
		o, ok := g.await(ctx, &spec, &asked, fetch)
		if !ok {
			return request.Unavailable()
		}
		if o.News && o.With != query.Error {
			g.passChange(ctx, &spec, o.Kind)
		}
		switch {
		case o.With == query.Direct:
			try := Try{Direct: true, Index: spec.Index}
			if spec.Index > 0 && spec.Index < query.OwnIndex {
				try.Mode = query.Block
			}
			reply, _ := request.Fetch(ctx, try)
			return reply
		case o.reply != nil:
			return o.reply.(R)
		case o.With == query.Error:
			return request.Unavailable()
		case o.answer != nil:
			if reply, usable := request.FromCache(*o.answer); usable {
				if o.served != nil {
					o.served.Add(1)
				}
				return reply
			}
		}
		asked.Refuses, asked.First = o.content, o.Kind == query.FirstRead
	}
}

// await enters a request in its query's record, and waits for what comes of it.
func (g *Gate) await(ctx context.Context, spec *Spec, asked *query.Asked, fetch fetcher) (_ *outcome, ok bool) {
	w := &waiter{fetch, make(chan outcome, 1)}
	var r *record
	g.update(func(b *batch) {
		if g.waiting >= maxWaiting || !g.Tasks.Standing(spec.Key.Owner, spec.Label).Protected() {
			w.got <- outcome{Reply: query.Reply{With: query.Direct}}
			return
		}
		if g.find(spec.Key) == nil && spec.Index == 0 {
			g.planRollCall(spec.Key.Owner)
		}
		r = g.recordOf(spec.Key, spec.Label)
		g.lastID++
		asked.ID, asked.First = g.lastID, asked.First || g.followPrelude(r, spec.After)
		if r.waiters == nil {
			r.waiters = map[query.ID]*waiter{}
		}
		r.request, r.waiters[asked.ID] = fetch, w
		g.waiting++
		b.step(r, *asked)
	})
	select {
	case o := <-w.got:
		return &o, true
	case <-ctx.Done():
	}
	g.update(func(b *batch) {
		if r != nil && r.waiters[asked.ID] != nil {
			delete(r.waiters, asked.ID)
			g.waiting--
			b.step(r, query.Left{ID: asked.ID})
		}
	})
	return nil, false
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

// fetch starts a try. It ends at the latest with a drill, or with its Monitor's Run.
func (g *Gate) fetch(r *record, f query.Fetch) {
	request := r.request
	if w := r.waiters[f.For]; w != nil {
		request = w.fetch
	}
	try := &Try{Mode: f.Try.Mode, Index: f.Try.Index, Given: r.Given != servicecache.Digest{}, Stale: r.StaleSince != 0, Denied: r.Outage.Denied}
	try.Last, _ = g.Cache.Get(r.key)
	ctx, cancel := context.WithCancel(r.source.View().Uncut())
	if r.cancels == nil {
		r.cancels = map[query.ID]context.CancelFunc{}
	}
	r.cancels[f.Try.ID] = cancel
	go func() {
		defer cancel()
		reply, result := request(ctx, *try)
		g.replied(r, f.Try.ID, reply, &result, result.Verdict == query.Denied && !try.Denied && trusted(ctx, r.source.Monitor))
	}()
}

// trusted reports whether an upstream that has just refused something is healthy.
func trusted(ctx context.Context, m *upstream.Monitor) bool {
	return m.Confirm(ctx).Up() && ctx.Err() == nil
}

func (g *Gate) replied(r *record, id query.ID, reply any, result *Result, trusted bool) {
	g.update(func(b *batch) {
		if r.cancels[id] == nil {
			return
		}
		delete(r.cancels, id)
		e := query.Replied{Try: id, Verdict: result.Verdict, Cause: result.Cause, Trusted: trusted}
		if r.lastError = nil; result.Verdict == query.Failed || result.Verdict == query.Denied {
			r.lastError = reply
		}
		if result.Answer != nil {
			b.entry = servicecache.Entry{Key: r.key, Label: r.label, Answer: *result.Answer}
			b.entry.TooLarge = !result.Private && !b.makeRoom(r, len(result.Answer.Body))
			b.entry.Private = result.Private || b.entry.TooLarge
			e.Answer = query.Summarize(b.entry)
		}
		b.live = reply
		b.step(r, e)
	})
}
