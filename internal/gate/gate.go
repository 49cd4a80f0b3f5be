// Package gate decides what a template query gets: its upstream's reply, a
// cached answer, a wait, or an error.
//
// A relay names the query and who asks, says how to fetch it, and sends the
// reply that [Resolve] returns. Everything else happens here, once for Nomad,
// Consul and Vault: when to believe a reply, when to store or evict, when to try
// again, and when to serve. Each query stands on its own: it is tried whatever
// its upstream's health, and stood in for whenever it fails.
package gate

import (
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/upstream"
)

// maxHeld bounds the queries that wait at once. Later ones get an error.
const maxHeld = 50_000

// Gate is safe for concurrent use.
type Gate struct {
	cache *servicecache.Cache
	tasks *allocrunner.Registry
	clock *clock.Clock
	log   hclog.Logger

	mu       sync.Mutex
	held     int
	blocked  map[*Blocked]struct{}
	served   map[upstream.ID]uint64
	troubles map[servicecache.Key]trouble
}

// Blocked is a query that waits with nothing to go on.
type Blocked struct {
	Key   servicecache.Key
	Label servicecache.Label
}

// New returns a Gate, and has tasks take their answers with them when they go.
func New(cache *servicecache.Cache, tasks *allocrunner.Registry, clk *clock.Clock, log hclog.Logger) *Gate {
	tasks.OnRetire(func() {
		cache.Purge(func(key servicecache.Key) bool { return !tasks.Protects(key.Owner) })
	})
	return &Gate{
		cache: cache, tasks: tasks, clock: clk, log: log,
		blocked: map[*Blocked]struct{}{}, served: map[upstream.ID]uint64{}, troubles: map[servicecache.Key]trouble{},
	}
}

// StandsBy reports whether the entry under key would be served, and if so marks
// it stale. It is for upkeep of an answer that the asker already has.
func (g *Gate) StandsBy(key servicecache.Key, healthy clock.Instant) bool {
	entry, cached := g.cache.Get(key)
	now := g.clock.Now()
	if g.Decide(key.Owner, "answer", cached, now.Add(-entry.Age(now, healthy))) != Serve {
		return false
	}
	g.cache.MarkStale(key, healthy, true)
	return true
}

// Has reports whether an answer is cached under key.
func (g *Gate) Has(key servicecache.Key) bool {
	_, cached := g.cache.Get(key)
	return cached
}

// Inherit moves an answer, with its age, to the key that its query now has.
func (g *Gate) Inherit(key, former servicecache.Key, from *upstream.Monitor) {
	entry, cached := g.cache.Get(former)
	if !cached || !g.tasks.Protects(key.Owner) {
		return
	}
	if _, newer := g.cache.Get(key); !newer {
		g.cache.Put(key, entry.Label, entry.Answer)
		if now := g.clock.Now(); entry.Stale() {
			g.cache.MarkStale(key, now.Add(-entry.Age(now, from.View().Healthy)), entry.Delivered)
		}
	}
	g.cache.Evict(former)
}

// Decide applies the rule to a credential that a task wants again. stored says
// that there is one to replay, and healthy is when its upstream last was.
func (g *Gate) Decide(owner servicecache.Owner, what string, stored bool, healthy clock.Instant) Action {
	act, reason := decide(g.tasks.Standing(owner, servicecache.Label{}), stored, g.clock.Since(healthy))
	g.log.Debug(act.String(), "reason", reason, "credential", what, "alloc_id", owner.AllocID, "task", owner.Task)
	return act
}

// ServesAlloc reports whether a stored credential of a whole allocation may be
// replayed, which it may if it could be for any of its tasks.
func (g *Gate) ServesAlloc(allocID, what string, healthy clock.Instant) bool {
	alloc := g.tasks.Alloc(allocID)
	return alloc != nil && slices.ContainsFunc(alloc.Tasks, func(t allocrunner.Task) bool {
		return g.Decide(servicecache.Owner{AllocID: allocID, Task: t.Name}, what, true, healthy) == Serve
	})
}

// Held counts the queries that wait.
func (g *Gate) Held() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.held
}

// Blocked returns the queries that wait with nothing to go on. The other held
// ones have an answer, and would wait for a change anyway.
func (g *Gate) Blocked() (blocked []Blocked) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for b := range maps.Keys(g.blocked) {
		blocked = append(blocked, *b)
	}
	return blocked
}

// Served counts an upstream's answers from the cache.
func (g *Gate) Served(id upstream.ID) uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.served[id]
}

func (g *Gate) count(id upstream.ID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.served[id]++
}

// seat is one query's place among those that wait.
type seat struct {
	Blocked
	taken bool
}

// hold seats a query, unless too many wait already.
func (g *Gate) hold(s *seat, blocked bool) (ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !s.taken {
		if g.held >= maxHeld {
			return false
		}
		g.held, s.taken = g.held+1, true
	}
	if delete(g.blocked, &s.Blocked); blocked {
		g.blocked[&s.Blocked] = struct{}{}
	}
	return true
}

func (g *Gate) release(s *seat) {
	if s.taken {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.held, s.taken = g.held-1, false
		delete(g.blocked, &s.Blocked)
	}
}
