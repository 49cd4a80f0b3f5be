package gate

import (
	"cmp"
	"fmt"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/query"
)

// batch is the steps that are taken under one hold of the lock.
type batch struct {
	*Gate
	// live and entry are the reply that has just come, and its answer.
	live  any
	entry servicecache.Entry

	// These are for when the lock is free.
	sync, checkpoint bool
	replies          []delivery
}

type delivery struct {
	to waiter
	*outcome
}

// update takes steps under the lock. It then waits for what they stored to be
// durable, and only after that sends their replies.
func (g *Gate) update(steps func(*batch)) {
	b := &batch{Gate: g}
	g.mu.Lock()
	steps(b)
	g.mu.Unlock()
	if b.checkpoint {
		g.Clock.Checkpoint()
	}
	if b.sync {
		g.Cache.Sync()
	}
	for _, d := range b.replies {
		go d.to.resume(d.outcome)
	}
}

// step tells a query of an event, and does what follows.
func (b *batch) step(r *record, e query.Event) {
	if r.source.closed || b.find(r.key) != r {
		return
	}
	w := b.world(r)
	var actions []query.Action
	if r.State, actions = query.Step(r.State, w, e); r.Outage.Since != 0 {
		b.failing[r] = true
	} else {
		delete(b.failing, r)
	}
	if r.timer != nil {
		r.timer.Stop()
	}
	for _, action := range actions {
		b.perform(r, action, &w)
	}
}

func (b *batch) perform(r *record, action query.Action, w *query.World) {
	switch a := action.(type) {
	case query.Fetch:
		b.fetch(r, a)
	case query.Cancel:
		if t, ok := r.attempts.take(a.Try); ok {
			t.stop()
		}
	case query.Store:
		b.store(r, b.entry, w)
	case query.Withdraw:
		if e, ok := b.Cache.Get(r.key); ok {
			e.Private, e.Denial = true, a.Denial
			b.store(r, e, w)
		}
	case query.Evict:
		b.Cache.Evict(r.key)
		b.sync = true
	case query.SaveAge:
		b.Cache.MarkStale(r.key, a.Since)
		b.checkpoint = b.checkpoint || a.Urgent
	case query.EndOverride:
		b.overrides.Delete(r.key.Row())
		b.sync = true
	case query.Reply:
		b.reply(r, a, w)
	case query.Decided:
		b.explain(r, a, w)
	case query.WakeAt:
		if r.timer == nil {
			r.timer = time.AfterFunc(a.At.Sub(w.Now), b.waker(r))
		} else {
			r.timer.Reset(a.At.Sub(w.Now))
		}
	case query.Forget:
		r.leavePrelude()
		delete(b.failing, r)
		if delete(b.records[r.key.Owner], r.key); len(b.records[r.key.Owner]) == 0 {
			delete(b.records, r.key.Owner)
		}
	}
}

func (g *Gate) waker(r *record) func() {
	return func() { g.update(func(b *batch) { b.step(r, query.Tick{}) }) }
}

// store keeps an answer, unless no protected task is known to be behind it.
func (b *batch) store(r *record, e servicecache.Entry, w *query.World) {
	old, _ := b.Cache.Get(r.key)
	if !w.Asker.StaleOK {
		b.Cache.Evict(r.key)
		return
	}
	b.Cache.Put(e)
	b.sync = b.sync || old.Content != e.Content || old.Private != e.Private
}

// makeRoom reports whether an answer fits, if need be in place of those that its
// owner seems to have stopped using.
func (b *batch) makeRoom(r *record, size int) bool {
	if b.Cache.Fits(r.key, size) {
		return true
	}
	for _, other := range b.records[r.key.Owner] {
		if other != r && len(other.Waiters) == 0 && other.Abandoned(b.world(other)) {
			b.step(other, query.Purged{})
		}
	}
	return b.Cache.Fits(r.key, size)
}

func (b *batch) reply(r *record, reply query.Reply, w *query.World) {
	o := &outcome{Reply: reply, given: r.Given}
	switch reply.With {
	case query.Live:
		o.reply = b.live
	case query.Error:
		o.reply = r.lastError
	case query.FromOperator:
		if override, ok := b.overrides.Get(r.key.Row()); ok {
			o.answer = &override.Answer
		}
	case query.Stored:
		if e, ok := b.Cache.Get(r.key); ok {
			o.answer = &e.Answer
		}
		o.content = r.Answer.Content
		if reply.Kind != query.Poll && (r.Outage.Since != 0 || w.Upstream.Down) {
			o.served = &r.source.served
		}
	}
	if r.Shape.Prelude && r.Shape.Polls && reply.With != query.Error {
		r.announced++
	}
	b.deliver(r, reply.To, o)
	b.sync = b.sync || reply.News // another step may have stored it a moment ago
}

// deliver ends a waiter, and reports whether it was still there.
func (b *batch) deliver(r *record, id query.ID, o *outcome) bool {
	w, ok := r.waiters.take(id)
	if ok {
		w.stop()
		b.waiting--
		b.replies = append(b.replies, delivery{w, o})
	}
	return ok
}

// explain logs a decision. A query's path can hold a secret, so it goes by its
// function and digest.
func (b *batch) explain(r *record, d query.Decided, w *query.World) {
	if d.Served {
		r.source.served.Add(1)
	}
	if b.Log.IsDebug() {
		cause := r.Outage.Cause
		if w.Upstream.Down {
			cause = r.source.View().Cause
		}
		b.Log.Debug(d.Decision.String(), "reason", d.Reason, "cause", cmp.Or(cause, "not asked"),
			"age", r.Show(*w).Age.Round(time.Second).String(), "upstream", r.key.Upstream, "alloc_id", r.key.Owner.AllocID, "task", r.key.Owner.Task,
			"query", fmt.Sprintf("%s %x", cmp.Or(r.label.Func, "check"), r.key.Query[:4]))
	}
}
