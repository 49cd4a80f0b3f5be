package gate

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// Decide applies the rule to a credential that a task wants again. stored says
// that there is one to replay, and healthy is when its upstream last was.
func (g *Gate) Decide(owner servicecache.Owner, what string, stored bool, healthy clock.Instant) query.Decision {
	decision, reason := query.Decide(g.Tasks.Standing(owner, servicecache.Label{}), stored, g.Clock.Since(healthy))
	g.Log.Debug(decision.String(), "reason", reason, "credential", what, "alloc_id", owner.AllocID, "task", owner.Task)
	return decision
}

// ServesAlloc reports whether a stored credential of a whole allocation may be
// replayed, which it may if it could be for any of its tasks.
func (g *Gate) ServesAlloc(allocID, what string, healthy clock.Instant) bool {
	alloc := g.Tasks.Alloc(allocID)
	return alloc != nil && !g.Tasks.Unconfirmed(alloc) && slices.ContainsFunc(alloc.Tasks, func(t allocrunner.Task) bool {
		return g.Decide(servicecache.Owner{AllocID: allocID, Task: t.Name}, what, true, healthy) == query.Serve
	})
}

// Servable reports whether the answer under key could be given to its task in an outage.
func (g *Gate) Servable(key servicecache.Key) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	r := g.find(key)
	return r != nil && r.Servable(g.world(r))
}

// Renewed records a renewal of the lease in the answer under key, or one that failed.
func (g *Gate) Renewed(key servicecache.Key, renewal query.Renewed) {
	g.update(func(b *batch) {
		if e, ok := g.Cache.Get(key); ok && g.find(key) != nil {
			if renewal.Expires != 0 {
				e.Expires = renewal.Expires
				g.Cache.Put(e)
			}
			b.step(g.find(key), renewal)
		}
	})
}

// Put stores an answer that was not fetched for its query, unless that has one.
func (g *Gate) Put(e servicecache.Entry) {
	g.update(func(b *batch) {
		r := g.recordOf(e.Key, e.Label)
		if r.Answer == nil && len(r.Waiters) == 0 && g.Tasks.Protects(e.Key.Owner) && g.Cache.Fits(e.Key, len(e.Body)) {
			g.Cache.Put(e)
			r.State, b.sync = query.Load(e, r.source.View().Healthy, g.Clock.Now()), true
		}
		b.step(r, query.Tick{})
	})
}

// Evict drops the answer under key.
func (g *Gate) Evict(key servicecache.Key) {
	g.update(func(b *batch) {
		if r := g.find(key); r != nil {
			b.step(r, query.Purged{})
		}
	})
}

// stopTime is how long Nomad gets to act on a stop, of which we hear first. Let go at
// once, a stopped allocation would begin its login, and fail.
const stopTime = 2 * time.Second

// Await holds an allocation's call until an upstream is not down, the allocation is
// stopped, or ctx ends.
func (g *Gate) Await(ctx context.Context, m *upstream.Monitor, allocID string) {
	for ctx.Err() == nil {
		changed, view := g.Tasks.Changed(), m.View()
		if !view.Down() {
			return
		}
		if a := g.Tasks.Alloc(allocID); a == nil || a.Ended || a.Stopping {
			wait.For(ctx, stopTime)
			return
		}
		wait.For(ctx, wait.Forever, view.Changed, changed)
	}
}
