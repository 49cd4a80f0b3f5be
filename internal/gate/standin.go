package gate

import (
	"cmp"
	"fmt"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/upstream"
)

// standIn acts on the decision for a query in trouble: it serves, lets the error
// through, or has the query wait.
func (r *resolution[R]) standIn(view upstream.View, asker allocrunner.Standing) (reply R, done bool) {
	key, now, healthy := r.key, r.clock.Now(), view.Healthy
	if r.failed != nil && r.failed.Verdict == Withheld {
		healthy = min(healthy, r.failed.Since)
	}
	if r.failed != nil && !r.failed.began.IsZero() {
		healthy = min(healthy, now.Add(-time.Since(r.failed.began)))
	}
	if r.first != nil && !r.parked {
		healthy = min(healthy, now.Add(-time.Since(r.first.Began)))
	}
	entry, usable := r.cache.Get(key)
	if usable {
		reply, usable = r.Replay(entry.Answer)
	}
	age := entry.Age(now, healthy)
	act, reason := decide(asker, usable, age)

	// An instant reply with what the asker has would make a template spin, or
	// leave none waiting when the upstream returns.
	deliver := act == Serve && (entry.Index > r.MinIndex || !r.within(r.Wait-time.Since(r.began)))
	r.cache.MarkStale(key, healthy, deliver)
	r.noteAsked(key)
	if act == Serve && !deliver {
		r.explain(Hold, "the asker has the cached answer, and waits for a newer one", view, age)
	} else {
		r.explain(act, reason, view, age)
	}
	// A poll that is held runs on the cached answer no less than one that is served.
	if act == Serve && (deliver || r.MinIndex == 0) && !r.counted {
		r.count(r.Upstream.ID)
		r.counted = true
	}

	switch {
	case deliver:
		return reply, true
	case act == Pass && r.first != nil && !asker.Started:
		return reply, false // on stock Nomad too, it would wait for its call
	case act == Pass || act == Hold && r.once && r.first == nil && r.backoff > 0 || !r.hold(&r.seat, act != Serve && r.MinIndex == 0):
		if r.failed != nil && r.failed.Verdict != Withheld && r.failed.Verdict < Leaderless {
			return r.failed.reply, true
		}
		return r.Failure(), true
	case act == Serve && asker.Limit != 0:
		r.within(asker.Limit - age + time.Millisecond)
	}
	if !view.Down() {
		r.within(stirEvery)
	}
	return reply, false
}

// explain logs a decision, unless it is the last one again. A query's path can
// hold a secret, so it goes by its function and digest.
func (r *resolution[R]) explain(act Action, reason string, view upstream.View, age time.Duration) {
	if reason == r.decided || !r.log.IsDebug() {
		return
	}
	r.decided = reason
	cause := cmp.Or(r.troubleOf(r.key).Cause, view.Cause, "not asked")
	r.log.Debug(act.String(), "reason", reason, "cause", cause, "age", age.Round(time.Second), "upstream", r.Upstream.String(),
		"alloc_id", r.Owner.AllocID, "task", r.Owner.Task, "query", fmt.Sprintf("%s %x", cmp.Or(r.Label.Func, "check"), r.Digest[:4]))
}
