// Package gate runs template queries: it gives each its upstream's reply, a cached
// answer, a wait, or an error.
//
// A relay describes a request, says how to fetch it, and sends the reply that [Ask]
// returns. The rules are in package query. The gate keeps one record for each query,
// tells query.Step what happens to it, and does what that says.
package gate

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// Config is what a Gate is made from.
type Config struct {
	Cache *servicecache.Cache
	Tasks *allocrunner.Registry
	Clock *clock.Clock
	File  *durable.File
	Log   hclog.Logger
	// Stopping ends when Nomad has been told to stop, and its templates fall silent.
	Stopping context.Context
}

// Gate is safe for concurrent use.
type Gate struct {
	Config
	// Before, if set before use, may keep a task's request waiting outside.
	Before func(context.Context, servicecache.Owner)

	changes   changes
	overrides *durable.Table[*Override]
	freezes   *durable.Table[Freeze]

	mu      sync.Mutex
	sources map[string]*source
	records map[servicecache.Owner]map[servicecache.Key]*record
	failing map[*record]bool // those in an outage
	watches map[watchKey]*watch
	// rollCalls has the owners for which one is about to be made.
	rollCalls map[servicecache.Owner]clock.Instant
	waiting   int
	lastID    query.ID
}

// Upstream is where queries go.
type Upstream struct {
	*upstream.Monitor
	Retry policy.Retry
}

// source is an Upstream in the Gate.
type source struct {
	Upstream
	token  func(servicecache.Owner) query.Token
	served atomic.Uint64
	closed bool
}

// record is one query.
type record struct {
	query.State
	key    servicecache.Key
	label  servicecache.Label
	source *source

	request   fetcher // the last one
	lastError any     // the reply to the last try, if that failed
	waiters   byID[waiter]
	attempts  byID[*attempt]
	timer     *time.Timer

	// after is its prelude. One counts the records that come after it, and its replies
	// that no first read has followed yet.
	after                *record
	followers, announced int
}

// New returns a Gate, and has tasks take their answers with them when they go.
func New(config Config) *Gate {
	g := &Gate{
		Config: config, sources: map[string]*source{}, records: map[servicecache.Owner]map[servicecache.Key]*record{},
		failing: map[*record]bool{}, watches: map[watchKey]*watch{}, rollCalls: map[servicecache.Owner]clock.Instant{},
		overrides: durable.NewTable[*Override](config.File, durable.Overrides), freezes: durable.NewTable[Freeze](config.File, durable.Freeze),
	}
	g.Tasks.OnForget(g.forget)
	return g
}

// Add takes on an upstream and its stored answers, before its Monitor runs. The
// worker that it returns keeps those queries up to date until its context ends.
func (g *Gate) Add(u Upstream) (run func(context.Context)) {
	s, healthy := &source{Upstream: u}, u.View().Healthy
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sources[u.String()] = s
	for _, e := range g.Cache.All() {
		if e.Key.Upstream == u.String() {
			g.recordOf(e.Key, e.Label).State = query.Load(e, healthy, g.Clock.Now())
		}
	}
	for _, o := range g.Overrides() {
		if o.Key.Upstream == u.String() {
			g.recordOf(o.Key, o.Label).Override = o.summary()
		}
	}
	return func(ctx context.Context) { g.follow(ctx, s) }
}

// SetToken tells the Gate where to learn of the tokens that an upstream's queries
// are sent with. Their keeper calls Wake when one changes.
func (g *Gate) SetToken(id upstream.ID, token func(servicecache.Owner) query.Token) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sources[id.String()].token = token
}

// Wake has an owner's queries look at the world again.
func (g *Gate) Wake(owner servicecache.Owner) {
	g.update(func(b *batch) {
		for _, r := range g.records[owner] {
			b.step(r, query.Tick{})
		}
	})
}

// Rebuilt tells every query that a task may ask, the node's too, of a query.Rebuilt.
func (g *Gate) Rebuilt(task servicecache.Owner) {
	g.update(func(b *batch) {
		for _, r := range g.records[task] {
			b.step(r, query.Rebuilt{})
		}
		for _, r := range g.records[servicecache.Owner{}] {
			if slices.ContainsFunc(g.Tasks.Sharers(r.label), func(s allocrunner.Sharer) bool { return s.Owner == task }) {
				b.step(r, query.Rebuilt{})
			}
		}
	})
}

// follow passes on the changes of an upstream to all of its queries. Those of tasks
// matter only to queries in an outage, and are far more frequent.
func (g *Gate) follow(ctx context.Context, s *source) {
	var seen <-chan struct{}
	wait.Loop(ctx, wait.Forever, func(context.Context) bool {
		changed := s.Changed()
		g.update(func(b *batch) {
			for r := range g.all(changed == seen) {
				if r.source == s {
					b.step(r, query.Tick{})
				}
			}
		})
		seen = changed
		return true
	}, s.Changed, g.Tasks.Changed)

	g.mu.Lock()
	defer g.mu.Unlock()
	s.closed = true
	for r := range g.all(false) {
		if r.source == s && r.timer != nil {
			r.timer.Stop()
		}
	}
}

// all yields every record, or only those in an outage.
func (g *Gate) all(failing bool) func(yield func(*record) bool) {
	return func(yield func(*record) bool) {
		if failing {
			for r := range g.failing {
				if !yield(r) {
					return
				}
			}
			return
		}
		for _, records := range g.records {
			for _, r := range records {
				if !yield(r) {
					return
				}
			}
		}
	}
}

func (g *Gate) find(key servicecache.Key) *record { return g.records[key.Owner][key] }

func (g *Gate) recordOf(key servicecache.Key, label servicecache.Label) *record {
	r := g.find(key)
	if r == nil {
		if g.records[key.Owner] == nil {
			g.records[key.Owner] = map[servicecache.Key]*record{}
		}
		r = &record{key: key, source: g.sources[key.Upstream]}
		g.records[key.Owner][key] = r
	}
	r.label = label
	return r
}

// moment is the part of the World that all of an upstream's queries share.
type moment struct {
	source *source
	query.World
}

func (g *Gate) momentOf(s *source) moment {
	view := s.View()
	w := query.World{
		Retry:    s.Retry,
		Upstream: query.Health{Down: view.Down(), Up: view.Up(), Healthy: view.Healthy, Epoch: view.Epoch, Grace: view.Grace(), Patience: view.Patience()},
	}
	w.Now, w.Gaps = g.Clock.Read()
	if _, left := g.Frozen(); left > 0 {
		w.Frozen, w.Thaws = true, w.Now.Add(left)
	}
	return moment{s, w}
}

// world gathers what a query depends on.
func (g *Gate) world(r *record) query.World { return g.worldAt(g.momentOf(r.source), r) }

func (g *Gate) worldAt(m moment, r *record) query.World {
	w := m.World
	w.Asker, w.Jitter = g.Tasks.Standing(r.key.Owner, r.label), rand.Float64()
	w.Upstream.Doubted = len(r.Tries) > 0 && r.Tries[0].Under.Epoch < w.Upstream.Epoch && r.source.Doubts(r.Tries[0].Under.Epoch)
	if r.followers > 0 {
		w.Asker.Use = query.Once
	}
	w.Asker.Idle = w.Asker.Idle || g.Stopping.Err() != nil
	if r.source.token != nil {
		w.Token = r.source.token(r.key.Owner)
	}
	return w
}

// forget is the Gate's allocrunner.Forgetter.
func (g *Gate) forget(allocID string, why allocrunner.Why) {
	g.changes.forget(g.Tasks)
	g.update(func(b *batch) {
		for r := range g.all(false) {
			switch picked := allocrunner.Picks(allocID, r.key.Owner.AllocID); {
			case why == allocrunner.Ended && !g.keeps(r):
				if r.Override != nil {
					b.clearOverride(r)
				}
				b.step(r, query.Purged{})
			case why == allocrunner.Purged && picked,
				why == allocrunner.Purged && r.key.Owner == (servicecache.Owner{}) && g.Tasks.AsksAlone(allocID, r.label),
				why == allocrunner.Revived && picked && r.Answer != nil && r.Answer.Private:
				b.step(r, query.Purged{})
			case why == allocrunner.Revived && picked:
				r.PollFrom = 0 // all that it asks next is a first read
			}
		}
		b.sync = g.Cache.Rehome() || b.sync
	})
}

func (g *Gate) keeps(r *record) bool {
	if r.key.Owner != (servicecache.Owner{}) {
		return g.Tasks.Protects(r.key.Owner)
	}
	return g.Tasks.Standing(r.key.Owner, r.label).StaleOK
}

// DropUnfollowed drops what was stored for upstreams that have not been added, and
// for tasks that are gone.
func (g *Gate) DropUnfollowed() {
	for _, e := range g.Cache.All() {
		if g.sources[e.Key.Upstream] == nil {
			g.Cache.Evict(e.Key)
		}
	}
	g.overrides.Keep(func(_ string, o *Override) bool { return g.sources[o.Key.Upstream] != nil })
	g.forget("", allocrunner.Ended)
}

// PurgeAnswers drops every answer, and nothing else that is kept for allocations.
func (g *Gate) PurgeAnswers() { g.forget("", allocrunner.Purged) }
