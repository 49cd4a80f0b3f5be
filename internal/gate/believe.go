package gate

import (
	"context"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream"
)

// attempt is one try of a query.
type attempt[R any] struct {
	Result
	reply R
	view  <-chan struct{} // stands for the upstream's View when it began
	began time.Time       // zero for a blocking query, whose wait is no failure
	// unconfirmed marks a refusal from an upstream that is not yet trusted.
	unconfirmed bool
}

func (r *resolution[R]) start(view upstream.View, mode Mode) *upstream.Call[*attempt[R]] {
	return upstream.Start(r.Upstream, func(ctx context.Context) *attempt[R] {
		a := &attempt[R]{view: view.Changed}
		if mode != AsAsked || r.MinIndex == 0 {
			a.began = time.Now()
		}
		if mode == AsAsked {
			r.refill(ctx)
		}
		a.reply, a.Result = r.Fetch(ctx, mode)
		r.confirm(ctx, a)
		return a
	})
}

// refill gets the answer that a blocking query's asker has and we lack, as after
// a purge. The query itself might not return for minutes.
func (r *resolution[R]) refill(ctx context.Context) {
	if r.MinIndex == 0 || !r.tasks.Protects(r.Owner) || r.Has(r.key) {
		return
	}
	if _, result := r.Fetch(ctx, Immediate); result.Verdict == Answered && result.Answer.Index >= r.MinIndex {
		r.store(result.Answer)
	}
}

// confirm checks bad news, since a server that is starting up or catching up
// denies valid tokens and knows of nothing.
func (r *resolution[R]) confirm(ctx context.Context, a *attempt[R]) {
	entry, cached := r.cache.Get(r.key)
	if cached && r.HasLeader && (a.Verdict == Denied || a.Verdict == Answered && takesBack(a.Answer, &entry)) {
		a.reply, a.Result = r.Fetch(ctx, FromLeader)
	}
	switch a.Verdict {
	case Denied, Rejected:
		a.unconfirmed = !r.Upstream.Confirm(ctx).Up() || ctx.Err() != nil
	case Answered:
		a.unconfirmed = cached && a.Answer.Empty && !entry.Empty && !r.Upstream.View().Up()
	}
}

// takesBack reports whether an answer empties the cached one, or is older.
func takesBack(fresh *servicecache.Answer, entry *servicecache.Entry) bool {
	return fresh.Content != entry.Content && (fresh.Empty && !entry.Empty || fresh.Index < entry.Index)
}

// believe brings the cache in line with a try, and reports whether its reply
// goes to the asker.
func (r *resolution[R]) believe(a *attempt[R]) (send bool) {
	key := r.key
	switch {
	case a.unconfirmed:
		a.Cause = "an answer that takes back the last, while recovering"
		fallthrough
	case a.Verdict == Failed || a.Verdict == Withheld:
		r.fail(a)
		return false
	case a.Verdict == Leaderless:
		return r.believeLeaderless(a)
	case a.Verdict == Answered:
		r.store(a.Answer)
	case a.Verdict == Denied || a.Verdict == Unstorable:
		r.cache.Evict(key)
	}
	r.noteAnswer(key)
	if r.first != nil && r.parked && a.Verdict == Answered && a.Answer.Index == r.MinIndex {
		r.failed = nil // nothing has changed, so the watch that is parked stays
		r.release(&r.seat)
		return false
	}
	return true
}

// believeLeaderless passes on what stock Nomad would render, unless it takes
// back what is cached. Either way the answer is stale.
func (r *resolution[R]) believeLeaderless(a *attempt[R]) (send bool) {
	key, now := r.key, r.clock.Now()
	a.Cause = "no leader"
	r.fail(a)
	entry, cached := r.cache.Get(key)
	if cached && takesBack(a.Answer, &entry) || r.MinIndex > 0 && a.Answer.Index <= r.MinIndex {
		return false
	}
	healthy := now.Add(-entry.Age(now, r.Upstream.View().Healthy))
	r.store(a.Answer)
	r.cache.MarkStale(key, healthy, true)
	return true
}

// store keeps an answer, unless its owner has ended or opted out meanwhile.
func (r *resolution[R]) store(answer *servicecache.Answer) {
	if r.tasks.Protects(r.Owner) {
		r.cache.Put(r.key, r.Label, *answer)
	}
	if !r.tasks.Protects(r.Owner) {
		r.cache.Evict(r.key)
	}
}
