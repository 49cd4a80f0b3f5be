// Package gate decides what a template query gets: its upstream's reply, a
// cached answer, a wait, or an error.
//
// A relay names the query and who asks, and says how to fetch it. Everything
// else happens here, once for Nomad, Consul and Vault: when to believe a reply,
// when to store or evict, and when to serve.
package gate

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/upstream"
)

// Gate is safe for concurrent use.
type Gate struct {
	cache *servicecache.Cache
	tasks *allocrunner.Registry
	clock *clock.Clock

	mu      sync.Mutex
	held    int
	blocked map[*Query]Blocked
	served  map[upstream.ID]uint64
}

// Blocked is a query that waits for its upstream.
type Blocked struct {
	Key   servicecache.Key
	Label servicecache.Label
}

// New returns a Gate, and has tasks take their answers with them when they go.
func New(cache *servicecache.Cache, tasks *allocrunner.Registry, clk *clock.Clock) *Gate {
	g := &Gate{cache: cache, tasks: tasks, clock: clk, blocked: map[*Query]Blocked{}, served: map[upstream.ID]uint64{}}
	tasks.OnRetire(func() {
		cache.Purge(func(key servicecache.Key) bool { return !tasks.Protects(key.Owner) })
	})
	return g
}

// Resolve runs a query until there is something to send, or ctx ends.
func (g *Gate) Resolve(ctx context.Context, q *Query) (Source, servicecache.Answer) {
	r := resolution{Gate: g, Query: q, key: q.Key(), began: time.Now()}
	defer r.release()
	for ctx.Err() == nil {
		if source, done := r.step(ctx); done {
			return source, r.cached
		}
	}
	return Nothing, servicecache.Answer{}
}

// StandsBy reports whether the entry under key would be served, and if so marks
// it stale. It is for upkeep of an answer that the asker already has.
func (g *Gate) StandsBy(key servicecache.Key, healthy clock.Instant) bool {
	entry, cached := g.cache.Get(key)
	if decide(g.tasks.Standing(key.Owner, entry.Label), cached, entry.Age(g.clock.Now(), healthy)) != serve {
		return false
	}
	g.cache.MarkStale(key, healthy, true)
	return true
}

// Held counts the queries that wait.
func (g *Gate) Held() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.held
}

// Blocked returns the queries that wait with nothing to go on. The other held
// ones are blocking queries, which would wait for a change anyway.
func (g *Gate) Blocked() []Blocked {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.blocked))
}

// Served counts an upstream's answers from the cache.
func (g *Gate) Served(id upstream.ID) uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.served[id]
}
