package servicecache

import (
	"maps"
	"time"

	"github.com/nomad-holdover/holdover/internal/clock"
)

const (
	// A stale entry that is still in use is asked for again within this time.
	// One that is not (a template with once, say) is as good as it ever was.
	reaskWithin = 20 * time.Second

	// refusedFor outlasts the longest wait of a blocking query.
	refusedFor = 15 * time.Minute

	// unusedFor is how long an entry of the node outlives its last use. It has
	// no allocation whose end would remove it.
	unusedFor = 72 * time.Hour
)

// MarkStale notes that the entry under key stands in for an upstream that was
// last healthy then. Its age keeps counting from there until a fresh answer,
// even if the upstream comes and goes meanwhile.
func (c *Cache) MarkStale(key Key, healthy clock.Instant, delivered bool) {
	now := c.clock.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.find(key)
	if s == nil {
		return
	}
	s.asked, s.Delivered = now, s.Delivered || delivered
	if !s.Stale() || healthy < s.staleSince {
		s.staleSince = healthy
		c.marks.SetLater(key.row(), healthy)
	}
}

// Extend records the new end of one of owner's leases.
func (c *Cache) Extend(owner Owner, lease string, expires clock.Instant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, s := range c.shelfOf(owner).slots {
		if s.Lease == lease {
			s.Expires = expires
			entry := s.Entry
			c.answers.SetLater(key.row(), &entry)
			c.unmark(s)
		}
	}
}

// Sweep tidies the entries of an upstream that has been up since upSince, so
// that nothing is dropped or forgiven because of an outage.
func (c *Cache) Sweep(upstream string, upSince clock.Instant) {
	now := c.clock.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	for owner, sh := range c.shelves {
		maps.DeleteFunc(sh.refused, func(key Key, lapses clock.Instant) bool {
			return key.Upstream == upstream && lapses != 0 && now > max(lapses, upSince.Add(refusedFor))
		})
		for key, s := range sh.slots {
			switch {
			case key.Upstream != upstream:
			case owner == Owner{} && now.Sub(max(s.asked, upSince)) > unusedFor:
				c.drop(s)
			case now.Sub(s.asked) > reaskWithin:
				c.unmark(s)
			}
		}
	}
}

func (c *Cache) unmark(s *slot) {
	if s.Stale() {
		s.staleSince = 0
		c.marks.DeleteLater(s.Key.row())
	}
}
