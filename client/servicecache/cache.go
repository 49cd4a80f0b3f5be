// Package servicecache keeps the last answer to each template query, sealed
// and durable, and knows how old each one is. It knows no protocol.
//
// An answer belongs to one Owner and is found only under that Owner. It is on
// disk before Put returns, unless the disk is failing. An unchanged answer is
// not written again. No owner's answers are ever dropped to make room for
// another's: past a limit, the new answer is not kept.
//
// The agent builds the Cache from internal parts, so other programs cannot.
// They read the same facts as the types in nomad/structs.
package servicecache

import (
	"maps"
	"sync"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
)

// The limits are far above real use: they are there for a template gone wrong.
const (
	maxEntryBytes  = 4 << 20
	maxTaskEntries = 2_000
	maxNodeEntries = 20_000
	maxOwnerBytes  = 32 << 20
	maxTotalBytes  = 512 << 20
)

// slot is an Entry with its recent use.
type slot struct {
	Entry
	asked clock.Instant
}

// shelf is one owner's entries.
type shelf struct {
	slots map[Key]*slot
	bytes int
	// refused has the answers that a limit keeps out, and when each lapses. The
	// zero Instant is never.
	refused map[Key]clock.Instant
}

// Cache is safe for concurrent use.
type Cache struct {
	clock   *clock.Clock
	answers *durable.Table[*Entry]
	marks   *durable.Table[clock.Instant] // staleSince, apart so that it is cheap to write

	mu      sync.Mutex
	shelves map[Owner]*shelf
	bytes   int
}

// Open returns the Cache that file holds.
func Open(file *durable.File, clk *clock.Clock) *Cache {
	c := &Cache{
		clock:   clk,
		answers: durable.NewTable[*Entry](file, durable.Answers),
		marks:   durable.NewTable[clock.Instant](file, durable.StaleMarks),
		shelves: map[Owner]*shelf{},
	}
	now := clk.Now()
	for row, entry := range c.answers.All() {
		s := &slot{Entry: *entry, asked: now}
		s.staleSince, _ = c.marks.Get(row)
		c.place(s)
	}
	return c
}

// Get returns the entry under key.
func (c *Cache) Get(key Key) (Entry, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.find(key); s != nil {
		return s.Entry, true
	}
	return Entry{}, false
}

// Put records a fresh answer. If it is past a limit, the older answer goes too,
// since that is now known to be wrong.
func (c *Cache) Put(key Key, label Label, answer Answer) {
	defer c.answers.Sync()
	now := c.clock.Now()
	c.mu.Lock()
	defer c.mu.Unlock()

	old := c.find(key)
	if old != nil && !old.Stale() && old.Content == answer.Content && old.Index == answer.Index {
		old.asked, old.Delivered = now, true
		return
	}
	row := key.row()
	if old != nil {
		c.unplace(old)
		c.marks.DeleteLater(row)
	}
	if !c.fits(key.Owner, len(answer.Body), old != nil) {
		c.shelfOf(key.Owner).refuse(key, answer, now)
		c.answers.Delete(row)
		return
	}
	delete(c.shelfOf(key.Owner).refused, key)
	entry := &Entry{Key: key, Label: label, Answer: answer, Delivered: true}
	c.place(&slot{Entry: *entry, asked: now})
	if old != nil && old.Content == answer.Content {
		c.answers.Refresh(row, entry)
	} else {
		c.answers.Set(row, entry)
	}
}

// Evict drops the entry under key for good.
func (c *Cache) Evict(key Key) {
	defer c.answers.Sync()
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.find(key); s != nil {
		c.drop(s)
	} else if sh := c.shelves[key.Owner]; sh != nil {
		delete(sh.refused, key)
	}
}

// Purge drops the entries that unwanted picks, and counts them.
func (c *Cache) Purge(unwanted func(Key) bool) (dropped int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for owner, sh := range c.shelves {
		for key, s := range sh.slots {
			if unwanted(key) {
				c.drop(s)
				dropped++
			}
		}
		maps.DeleteFunc(sh.refused, func(key Key, _ clock.Instant) bool { return unwanted(key) })
		if len(sh.slots)+len(sh.refused) == 0 {
			delete(c.shelves, owner)
		}
	}
	return dropped
}

// Each calls visit, which must not use the Cache, with each of owner's entries.
// It reports whether a limit keeps an answer of that owner out.
func (c *Cache) Each(owner Owner, visit func(*Entry)) (full bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	sh := c.shelves[owner]
	if sh == nil {
		return false
	}
	for _, s := range sh.slots {
		visit(&s.Entry)
	}
	return len(sh.refused) > 0
}

// Size returns the number of entries and the bytes of their bodies.
func (c *Cache) Size() (entries, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, sh := range c.shelves {
		entries += len(sh.slots)
	}
	return entries, c.bytes
}

// fits lets an answer that was cached grow past its owner's limit. The node's
// answers are many tasks', and one of those must not crowd the others out.
func (c *Cache) fits(owner Owner, size int, replaces bool) bool {
	sh, most := c.shelfOf(owner), maxTaskEntries
	if owner == (Owner{}) {
		most = maxNodeEntries
	}
	return size <= maxEntryBytes && c.bytes+size <= maxTotalBytes &&
		(replaces || len(sh.slots) < most && sh.bytes+size <= maxOwnerBytes)
}

// refuse notes an answer that does not fit. A blocking query that is still in
// use comes again, so it lapses if it does not. Others can be read once a month.
func (sh *shelf) refuse(key Key, answer Answer, now clock.Instant) {
	if _, again := sh.refused[key]; !again && len(sh.refused) >= maxTaskEntries {
		return
	}
	if sh.refused[key] = 0; answer.Index != 0 {
		sh.refused[key] = now.Add(refusedFor)
	}
}

func (c *Cache) find(key Key) *slot {
	if sh := c.shelves[key.Owner]; sh != nil {
		return sh.slots[key]
	}
	return nil
}

func (c *Cache) shelfOf(owner Owner) *shelf {
	if c.shelves[owner] == nil {
		c.shelves[owner] = &shelf{slots: map[Key]*slot{}, refused: map[Key]clock.Instant{}}
	}
	return c.shelves[owner]
}

func (c *Cache) place(s *slot) {
	sh := c.shelfOf(s.Key.Owner)
	sh.slots[s.Key] = s
	sh.bytes += len(s.Body)
	c.bytes += len(s.Body)
}

func (c *Cache) unplace(s *slot) {
	sh := c.shelves[s.Key.Owner]
	delete(sh.slots, s.Key)
	sh.bytes -= len(s.Body)
	c.bytes -= len(s.Body)
}

func (c *Cache) drop(s *slot) {
	c.unplace(s)
	row := s.Key.row()
	c.marks.DeleteLater(row)
	c.answers.Delete(row)
}
