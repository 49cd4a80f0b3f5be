package gate

import (
	"context"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/upstream"
)

// fetch starts a try. It ends at the latest with a drill, or with its Monitor's Run.
func (g *Gate) fetch(r *record, f query.Fetch) {
	request, id := r.request, f.Try.ID
	if w := r.waiters[f.For]; w != nil {
		request = w.fetch
	}
	if r.cancels == nil {
		r.cancels = map[query.ID]context.CancelFunc{}
	}
	try := &Try{Mode: f.Try.Mode, Index: f.Try.Index, Given: r.Given != servicecache.Digest{}, Stale: r.StaleSince != 0, Denied: r.Outage.Denied}
	var shared *watch
	leads := false
	if try.Mode == query.Block && r.Shape.Common {
		shared, leads = g.joinWatch(r, f.Try)
	}
	ctx, cancel := context.WithCancel(r.source.View().Uncut())
	run := func() {
		defer cancel()
		if try.Last = g.last(r.key); shared != nil && !leads {
			shared.follow(try)
		}
		reply, result := request(ctx, *try)
		if leads {
			g.endWatch(shared, &result)
		}
		g.replied(r, id, reply, &result, result.Verdict == query.Denied && !try.Denied && trusted(ctx, r.source.Monitor))
	}
	if shared == nil || leads {
		r.cancels[id] = cancel
		go run()
		return
	}
	stop := context.AfterFunc(shared.ended, run)
	r.cancels[id] = func() {
		stop()
		cancel()
	}
}

func (g *Gate) last(key servicecache.Key) *servicecache.Entry {
	e, _ := g.Cache.Get(key)
	return &e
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
