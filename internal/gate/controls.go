package gate

import (
	"maps"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/query"
)

// Override is an operator's answer to one query.
type Override struct {
	servicecache.Entry
	// Base is the content of the answer that it stands in for.
	Base servicecache.Digest
	By   string
	At   clock.Instant
}

func (o *Override) summary() *query.Override {
	return &query.Override{Content: o.Content, Base: o.Base, Index: o.Index}
}

// Freeze is an operator's hold on every change.
type Freeze struct {
	At, Until clock.Instant
	By        string
}

// SetOverride has a query answered with what build returns, until its upstream's content
// changes. build is given the last override, or else the last answer, which may be zero.
// It reports whether the query is known.
func (g *Gate) SetOverride(key servicecache.Key, by string, build func(last servicecache.Answer) (servicecache.Answer, error)) (known bool, err error) {
	g.update(func(b *batch) {
		r := g.find(key)
		if known = r != nil; !known {
			return
		}
		last, _ := g.Cache.Get(key)
		if old, ok := g.overrides.Get(key.Row()); ok {
			last = old.Entry
		}
		o := &Override{Entry: servicecache.Entry{Key: key, Label: r.label}, By: by, At: g.Clock.Now()}
		if o.Answer, err = build(last.Answer); err != nil {
			return
		}
		if r.Answer != nil {
			o.Base = r.Answer.Content
		}
		// The timeline only moves forward, so each has a higher index than the last.
		o.Content, o.Index, b.sync = servicecache.Sum("override", string(o.Body)), query.OwnIndex+uint64(o.At), true
		g.overrides.Set(key.Row(), o)
		b.step(r, query.Overridden{Override: o.summary()})
	})
	return known, err
}

// ClearOverride reports whether there was one.
func (g *Gate) ClearOverride(key servicecache.Key) (had bool) {
	g.update(func(b *batch) {
		if r := g.find(key); r != nil && r.Override != nil {
			had = true
			b.clearOverride(r)
		}
	})
	return had
}

func (b *batch) clearOverride(r *record) {
	b.overrides.Delete(r.key.Row())
	b.sync = true
	b.step(r, query.Overridden{})
}

// Overrides returns those in force. They are shared, and must not be changed.
func (g *Gate) Overrides() []*Override { return slices.Collect(maps.Values(g.overrides.All())) }

// SetFreeze holds every change to running tasks for d, or with zero lets them go.
func (g *Gate) SetFreeze(d time.Duration, by string) {
	g.update(func(b *batch) {
		if now := g.Clock.Now(); d > 0 {
			g.freezes.Set("", Freeze{now, now.Add(d), by})
		} else {
			g.freezes.Delete("")
		}
		b.sync = true
		for r := range g.all(false) {
			b.step(r, query.Tick{})
		}
	})
}

// Frozen returns the freeze that is in force, and how long it goes on.
func (g *Gate) Frozen() (_ Freeze, left time.Duration) {
	f, ok := g.freezes.Get("")
	if ok {
		left = max(g.Clock.Left(f.At, f.Until), 0)
	}
	return f, left
}
