package gate

import (
	"context"
	"slices"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/upstream"
)

// fetch starts a try. It ends at the latest with a drill, or with its Monitor's Run.
func (g *Gate) fetch(r *record, f query.Fetch) {
	request := r.request
	if w, ok := r.waiters.get(f.For); ok {
		request = w.fetch
	}
	t := &attempt{
		Try:    Try{Mode: f.Try.Mode, Index: f.Try.Index, Given: r.Given != servicecache.Digest{}, Stale: r.StaleSince != 0, Denied: r.Outage.Denied},
		id:     f.Try.ID,
		record: r, request: request,
	}
	if t.Mode == query.Block && r.Shape.Common {
		t.shared, t.leads = g.joinWatch(r, f.Try)
	}
	if r.attempts.put(t.id, t); t.shared != nil && !t.leads {
		t.shared.followers = append(t.shared.followers, t)
	} else {
		g.start(t)
	}
}

// attempt is a try that has not ended.
type attempt struct {
	Try
	id      query.ID
	record  *record
	request fetcher
	shared  *watch
	leads   bool
	cancel  context.CancelFunc // nil while it waits for another's watch
}

func (g *Gate) start(t *attempt) {
	r := t.record
	ctx, cancel := context.WithCancel(r.source.View().Uncut())
	t.cancel = cancel
	go func() {
		defer cancel()
		t.Last = g.last(r.key)
		t.Unchanged = t.Unchanged && t.Last.Index == t.Index
		reply, result := t.request(ctx, t.Try)
		if t.leads {
			g.endWatch(t.shared, &result)
		}
		g.replied(r, t.id, reply, &result, result.Verdict == query.Denied && !t.Denied && trusted(ctx, r.source.Monitor))
	}()
}

func (t *attempt) stop() {
	if t.cancel != nil {
		t.cancel()
	} else {
		t.shared.followers = slices.DeleteFunc(t.shared.followers, func(other *attempt) bool { return other == t })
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
		if _, wanted := r.attempts.take(id); !wanted {
			return
		}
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
