package servicecache

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func (r *rig) entry(k Key) Entry {
	entry, _ := r.Get(k)
	return entry
}

func restartable(t *testing.T) (r *rig, restart func()) {
	opts := onDisk(t)
	r = new(rig).open(opts)
	t.Cleanup(func() { r.file.Close() })
	return r, func() {
		r.file.Close()
		r.open(opts)
	}
}

func TestAgeCountsFromTheEarliestSignOfTrouble(t *testing.T) {
	r, k := inMemory(), key("a", "q")
	now := r.clock.Now()
	r.MarkStale(k, now, true)
	must.False(t, r.has(k))

	r.Put(k, Label{}, answer("one"))
	must.Eq(t, 0, r.entry(k).Age(now, now.Add(time.Second)))
	r.MarkStale(k, now.Add(-time.Minute), true)
	r.MarkStale(k, now.Add(-time.Hour), true)
	must.Eq(t, time.Hour, r.entry(k).Age(now, now))
	must.Eq(t, 2*time.Hour, r.entry(k).Age(now, now.Add(-2*time.Hour)))
}

func TestAnEntryIsDeliveredFromItsFirstReplayOn(t *testing.T) {
	r, restart := restartable(t)
	k := key("a", "q")
	r.Put(k, Label{}, answer("one"))
	restart()
	for _, step := range []struct{ delivered, want bool }{{false, false}, {true, true}, {false, true}} {
		r.MarkStale(k, r.clock.Now(), step.delivered)
		must.Eq(t, step.want, r.entry(k).Delivered)
	}
}

func TestARenewalConfirmsItsOwnLeaseOnly(t *testing.T) {
	r, restart := restartable(t)
	renewed, other := key("a", "renewed"), key("a", "other")
	now := r.clock.Now()
	r.Put(renewed, Label{}, Answer{Lease: "db/1", Expires: now})
	r.Put(other, Label{}, Answer{Lease: "db/2", Expires: now})
	r.MarkStale(renewed, now, true)
	r.MarkStale(other, now, true)
	r.Extend(renewed.Owner, "db/1", now.Add(time.Hour))
	for range 2 {
		must.Eq(t, now.Add(time.Hour), r.entry(renewed).Expires)
		must.False(t, r.entry(renewed).Stale())
		must.Eq(t, now, r.entry(other).Expires)
		must.True(t, r.entry(other).Stale())
		restart()
	}
}

func TestAStaleEntryIsForgivenOnceItsUpstreamIsUpAndNobodyAsks(t *testing.T) {
	r, k := inMemory(), key("a", "q")
	r.Put(k, Label{}, answer("one"))
	r.uptime += time.Hour
	r.MarkStale(k, r.clock.Now(), true)
	r.uptime += reaskWithin
	r.Sweep(k.Upstream, 0)
	must.True(t, r.entry(k).Stale())

	r.uptime += time.Second
	r.Sweep("consul/default", 0)
	must.True(t, r.entry(k).Stale())
	r.Sweep(k.Upstream, 0)
	must.False(t, r.entry(k).Stale())
}

func TestARefusalLapsesOnlyForAWatchThatCouldHaveComeAgain(t *testing.T) {
	r, watch, read := inMemory(), key("a", "q"), key("b", "q")
	full := func(k Key) bool { return r.Each(k.Owner, func(*Entry) {}) }
	body := make([]byte, maxEntryBytes+1)
	r.Put(watch, Label{}, Answer{Body: body, Index: 1})
	r.Put(read, Label{}, Answer{Body: body})
	r.uptime += 2 * refusedFor
	r.Sweep("consul/default", 0)
	r.Sweep(watch.Upstream, r.clock.Now())
	must.True(t, full(watch))

	r.Sweep(watch.Upstream, 0)
	must.False(t, full(watch))
	must.True(t, full(read))
}
