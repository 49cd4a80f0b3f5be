package gate

import (
	"cmp"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
)

const (
	// A held query looks up from its wait this often, which tells it from one
	// that nobody asks any more. That is forgotten after forgetAfter.
	stirEvery   = 15 * time.Second
	forgetAfter = 20 * time.Second

	maxRetryAfter = time.Hour
)

// Trouble is an outage of one query.
type Trouble struct {
	Cause string
	Since clock.Instant
	Last  clock.Instant // when it last failed
	Label servicecache.Label
}

type trouble struct {
	Trouble
	asked clock.Instant
	calm  clock.Instant // until when the upstream wants to be left alone
}

// Troubles returns the queries of running tasks whose last try failed, as far as
// they are wanted: in an outage, that is every query. wanted must not use the Gate.
func (g *Gate) Troubles(wanted func(servicecache.Key, Trouble) bool) map[servicecache.Key]Trouble {
	now, troubles := g.clock.Now(), map[servicecache.Key]Trouble{}
	g.mu.Lock()
	defer g.mu.Unlock()
	for key, t := range g.troubles {
		if now.Sub(max(t.asked, t.calm)) > forgetAfter {
			delete(g.troubles, key)
		} else if wanted(key, t.Trouble) {
			troubles[key] = t.Trouble
		}
	}
	return troubles
}

func (g *Gate) troubleOf(key servicecache.Key) trouble {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.troubles[key]
}

// noteFailure records a failed try.
func (g *Gate) noteFailure(query Blocked, result Result) {
	now := g.clock.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	t := g.troubles[query.Key]
	t.Cause, t.Label, t.Since, t.Last = result.Cause, query.Label, cmp.Or(t.Since, now), now
	t.calm = now.Add(min(result.RetryAfter, maxRetryAfter))
	g.troubles[query.Key] = t
}

// noteAsked keeps a trouble from being forgotten.
func (g *Gate) noteAsked(key servicecache.Key) {
	now := g.clock.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	if t, ok := g.troubles[key]; ok {
		t.asked = now
		g.troubles[key] = t
	}
}

func (g *Gate) noteAnswer(key servicecache.Key) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.troubles, key)
}
