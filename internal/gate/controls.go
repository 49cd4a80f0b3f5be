package gate

import (
	"cmp"
	"errors"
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
// changes. build is given the last override, or else the last answer. If there is
// neither, its entry has only a Key and a Label.
func (g *Gate) SetOverride(key servicecache.Key, by string, build func(last servicecache.Entry) (servicecache.Answer, error)) (o *Override, err error) {
	g.update(func(b *batch) {
		r := g.find(key)
		switch {
		case r == nil:
			err = errors.New("its task no longer asks for it")
			return
		case r.Shape.Effect:
			err = ErrNotOverridable
			return
		}
		o = &Override{Entry: servicecache.Entry{Key: key, Label: r.label}, By: by, At: g.Clock.Now()}
		last, _ := g.Cache.Get(key)
		if old, ok := g.overrides.Get(key.Row()); ok {
			last, o.Base = old.Entry, old.Base
		}
		// A change that a freeze holds back is older than the override, and must not end it.
		if upstream := cmp.Or(r.Newer, r.Answer); upstream != nil {
			o.Base = upstream.Content
		}
		last.Key, last.Label = key, r.label
		if o.Answer, err = build(last); err != nil {
			return
		}
		// The timeline only moves forward, so each has a higher index than the last.
		o.Content, o.Index, b.sync = servicecache.Sum("override", string(o.Body)), query.OwnIndex+uint64(o.At), true
		g.overrides.Set(key.Row(), o)
		b.step(r, query.Overridden{Override: o.summary()})
	})
	return o, err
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

// ChangesWaiting counts the queries for which the freeze is known to hold a change back.
func (g *Gate) ChangesWaiting() (n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for r := range g.all(false) {
		if r.Newer != nil {
			n++
		}
	}
	return n
}
