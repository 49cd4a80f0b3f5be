// Package servicecache keeps the last answer to each template query, sealed and
// durable. It knows no protocol and no rule.
//
// An answer belongs to one Owner and is found only under that Owner. An unchanged
// answer is not written again. No owner's answers are ever dropped to make room for
// another's: past a limit, the new answer is kept only as a private one.
//
// The agent builds the Cache from internal parts, so other programs cannot.
// They read the same facts as the types in nomad/structs.
package servicecache

import (
	"maps"
	"slices"
	"sync"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
)

// MaxEntryBytes is the size of the largest answer that is cached.
const MaxEntryBytes = maxEntryBytes

// The limits are far above real use: they are there for a template gone wrong.
const (
	maxEntryBytes  = 4 << 20
	maxTaskEntries = 2_000
	maxNodeEntries = 20_000
	maxOwnerBytes  = 32 << 20
	maxTotalBytes  = 512 << 20
	// Private answers have a count of their own, as large as the cache's.
	maxPrivateBytes = 256 << 20
)

// usage is a number of entries, and the bytes of their bodies.
type usage struct{ entries, bytes int }

// shelf is one owner's entries.
type shelf struct {
	entries         map[Key]*Entry // which are never changed, since the disk's writer shares them
	cached, private usage
}

// Cache is safe for concurrent use.
type Cache struct {
	answers *durable.Table[*Entry]
	marks   *durable.Table[clock.Instant]
	private *privateFiles

	mu                   sync.Mutex
	shelves              map[Owner]*shelf
	cached, privateInUse usage
}

// Open returns the Cache that file and the tasks' private directories hold.
func Open(file *durable.File, homes Homes) *Cache {
	c := &Cache{
		answers: durable.NewTable[*Entry](file, durable.Answers),
		marks:   durable.NewTable[clock.Instant](file, durable.StaleMarks),
		shelves: map[Owner]*shelf{},
	}
	var private []*Entry
	c.private, private = openPrivate(homes)
	rows := map[string]bool{}
	// After a kill between two writes an answer is in both, and the private one counts.
	for _, entry := range slices.AppendSeq(private, maps.Values(c.answers.All())) {
		row := entry.Key.Row()
		if rows[row] {
			c.answers.Delete(row)
			continue
		}
		rows[row] = true
		c.place(entry)
	}
	c.marks.Keep(func(row string, _ clock.Instant) bool { return rows[row] })
	return c
}

// Get returns the entry under key.
func (c *Cache) Get(key Key) (Entry, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.find(key); e != nil {
		return *e, true
	}
	return Entry{}, false
}

// Fits reports whether an answer of that size can be cached. One that was may grow
// past its owner's limit: the node's answers are many tasks', and one of those must
// not crowd the others out.
func (c *Cache) Fits(key Key, size int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	old, used := c.find(key), c.shelfOf(key.Owner).cached
	return size <= maxEntryBytes && c.cached.bytes+size <= maxTotalBytes &&
		(old != nil && !old.Private || used.entries < mostEntries(key.Owner) && used.bytes+size <= maxOwnerBytes)
}

func mostEntries(owner Owner) int {
	if owner == (Owner{}) {
		return maxNodeEntries
	}
	return maxTaskEntries
}

// Put records an answer in place of the last. Sync waits until that is durable.
func (c *Cache) Put(e Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	row, old := e.Key.Row(), c.find(e.Key)
	if old != nil {
		c.unplace(old)
	}
	same := old != nil && old.Content == e.Content && old.Private == e.Private && old.Denial == e.Denial
	switch {
	case !e.Private && same && old.Expires != e.Expires:
		c.answers.SetLater(row, &e)
	case !e.Private && same:
		c.answers.Refresh(row, &e)
	case !e.Private:
		c.answers.Set(row, &e)
		c.private.remove(e.Key)
	case c.privateInUse.bytes+len(e.Body) > maxPrivateBytes || c.shelfOf(e.Key.Owner).private.entries >= mostEntries(e.Key.Owner):
		c.delete(e.Key)
		return
	case !same:
		c.answers.Delete(row)
		c.private.put(&e)
	}
	c.place(&e)
}

// MarkStale stores where an entry's age counts from, or with zero that it is fresh.
func (c *Cache) MarkStale(key Key, since clock.Instant) {
	if since == 0 {
		c.marks.DeleteLater(key.Row())
	} else {
		c.marks.SetLater(key.Row(), since)
	}
}

// Evict drops the entry under key for good.
func (c *Cache) Evict(key Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.find(key); e != nil {
		c.unplace(e)
	}
	c.delete(key)
}

// Sync waits a bounded time for the changes made so far to be durable.
func (c *Cache) Sync() {
	c.private.sync()
	c.answers.Sync()
}

// Rehome has the next Sync move the node's private answers out of tasks that have
// ended. It reports whether there are any.
func (c *Cache) Rehome() bool { return c.private.rehome() }

// All returns every entry, with where its age counts from.
func (c *Cache) All() (all []Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, sh := range c.shelves {
		for key, e := range sh.entries {
			entry := *e
			entry.StaleSince, _ = c.marks.Get(key.Row())
			all = append(all, entry)
		}
	}
	return all
}

// Each calls visit, which must not use the Cache, with each of owner's entries.
func (c *Cache) Each(owner Owner, visit func(Entry)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.shelfOf(owner).entries {
		visit(*e)
	}
}

// Size returns the number of entries that are not private, and the bytes of their bodies.
func (c *Cache) Size() (entries, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cached.entries, c.cached.bytes
}

func (c *Cache) find(key Key) *Entry { return c.shelfOf(key.Owner).entries[key] }

var emptyShelf shelf

func (c *Cache) shelfOf(owner Owner) *shelf {
	if sh := c.shelves[owner]; sh != nil {
		return sh
	}
	return &emptyShelf
}

func (c *Cache) delete(key Key) {
	row := key.Row()
	c.marks.DeleteLater(row)
	c.answers.Delete(row)
	c.private.remove(key)
}

func (c *Cache) place(e *Entry) {
	if c.shelves[e.Key.Owner] == nil {
		c.shelves[e.Key.Owner] = &shelf{entries: map[Key]*Entry{}}
	}
	c.shelves[e.Key.Owner].entries[e.Key] = e
	c.count(e, 1)
}

func (c *Cache) unplace(e *Entry) {
	c.count(e, -1)
	sh := c.shelves[e.Key.Owner]
	if delete(sh.entries, e.Key); len(sh.entries) == 0 {
		delete(c.shelves, e.Key.Owner)
	}
}

func (c *Cache) count(e *Entry, sign int) {
	sh := c.shelves[e.Key.Owner]
	totals := [2]*usage{&sh.cached, &c.cached}
	if e.Private {
		totals = [2]*usage{&sh.private, &c.privateInUse}
	}
	for _, u := range totals {
		u.entries, u.bytes = u.entries+sign, u.bytes+sign*len(e.Body)
	}
}
