package gate

import (
	"iter"
	"slices"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/upstream"
)

// Query is how one query stands.
type Query struct {
	Key   servicecache.Key
	Label servicecache.Label
	query.Status
	// Answered says that it has an answer, cached or not.
	Answered bool
	// InDoubt says that it is not served because a task that must get nothing may be asking.
	InDoubt bool
}

// Queries yields an owner's queries, to a loop that must not use the Gate. The status
// reads them all every second.
func (g *Gate) Queries(owner servicecache.Owner) iter.Seq[Query] {
	return func(yield func(Query) bool) {
		g.mu.Lock()
		defer g.mu.Unlock()
		moments := make([]moment, 0, 4)
		for _, r := range g.records[owner] {
			i := slices.IndexFunc(moments, func(m moment) bool { return m.source == r.source })
			if i < 0 {
				i, moments = len(moments), append(moments, g.momentOf(r.source))
			}
			if q, ok := show(r, g.worldAt(moments[i], r)); ok && !yield(q) {
				return
			}
		}
	}
}

// Failing returns the queries of an upstream that are in an outage.
func (g *Gate) Failing(id upstream.ID) (queries []Query) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for r := range g.failing {
		if r.source.ID != id {
			continue
		}
		if q, ok := show(r, g.world(r)); ok && q.Outage.Since != 0 {
			queries = append(queries, q)
		}
	}
	return queries
}

// show leaves out the failures of a first render, which are Nomad's to report.
func show(r *record, w query.World) (_ Query, ok bool) {
	if !w.Asker.Started {
		quiet := r.State
		quiet.Outage, quiet.StaleSince = query.Outage{}, 0
		return Query{Key: r.key, Label: r.label, Status: quiet.Show(w), Answered: true}, r.Answer != nil
	}
	q := Query{Key: r.key, Label: r.label, Status: r.Show(w), Answered: r.Answer != nil || r.Override != nil, InDoubt: w.Asker.Stage == query.Unknown}
	return q, q.Answered || q.Outage.Since != 0 && r.Outage.Since != 0
}

// Held counts the requests that an outage keeps waiting.
func (g *Gate) Held() (held int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for r := range g.failing {
		held += r.Held()
	}
	return held
}

// Served counts an upstream's answers from the cache.
func (g *Gate) Served(id upstream.ID) uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s := g.sources[id.String()]; s != nil {
		return s.served.Load()
	}
	return 0
}
