package gate

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// Nomad drops the change_mode of a render that comes while its task is starting. The
// file is then new and the process old, for good. So a change waits for a task that is
// starting, and for one that the last change may be about to restart.
const (
	// together is the time in which changes to different queries make one render.
	together = 5 * time.Millisecond
	// restartShows is by when the client has usually told of a restart.
	restartShows = 2 * time.Second
	// maxChangeWait bounds the wait, since the client's word comes late in an outage.
	maxChangeWait = 10 * time.Second
)

// changes remembers when each task was last given something new.
type changes struct {
	mu   sync.Mutex
	last map[servicecache.Owner]change
}

type change struct {
	at    time.Time
	query servicecache.Label
}

// passChange comes before a reply with new content. A first read is not kept waiting,
// since its task may be waiting for it, but may lead to a start.
func (g *Gate) passChange(ctx context.Context, spec *Spec, kind query.Kind) {
	if spec.Shape.Prelude {
		return
	}
	waits := kind != query.FirstRead || spec.Delicate
	if waits && g.changes.wait(g.readers(spec.Key.Owner, spec.Label), spec.Label) > 0 {
		g.update(func(b *batch) {
			if r := g.find(spec.Key); r != nil {
				b.step(r, query.Used{For: maxChangeWait})
			}
		})
	}
	g.PassChange(ctx, spec.Key.Owner, spec.Label, waits)
}

// PassChange notes that a query's readers are about to get something new. With waits,
// it first waits a bounded time until they can act on it.
func (g *Gate) PassChange(ctx context.Context, owner servicecache.Owner, label servicecache.Label, waits bool) {
	for deadline := time.Now().Add(maxChangeWait); waits; {
		changed := g.Tasks.Changed()
		left := min(g.changes.wait(g.readers(owner, label), label), time.Until(deadline))
		waits = left > 0 && wait.For(ctx, left, changed)
	}
	g.changes.note(g.readers(owner, label), change{time.Now(), label})
}

// ExpectRestart holds changes for a task that Nomad is about to restart for another reason.
func (g *Gate) ExpectRestart(owner servicecache.Owner) {
	g.changes.note(g.readers(owner, servicecache.Label{}), change{at: time.Now().Add(-together)})
}

// readers returns the tasks that could be behind a query, and act on changes.
func (g *Gate) readers(owner servicecache.Owner, label servicecache.Label) (readers []allocrunner.Sharer) {
	all := []allocrunner.Sharer{{Owner: owner, Task: g.Tasks.Alloc(owner.AllocID).Task(owner.Task)}}
	if owner == (servicecache.Owner{}) {
		all = g.Tasks.Sharers(label)
	}
	for _, s := range all {
		if s.Task != nil && s.Policy.StaleOK && s.Templates.Reacts && !s.Dead() && (s.Started || !s.Poststop) {
			readers = append(readers, s)
		}
	}
	return readers
}

// wait returns how long it may be until all the tasks can act on a change.
func (c *changes) wait(tasks []allocrunner.Sharer, query servicecache.Label) (longest time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range tasks {
		last := c.last[t.Owner]
		switch since := time.Since(last.at); {
		case since < together && query != last.query:
		case t.Starting:
			return maxChangeWait
		// A start that the client tells of late may be from before the last change.
		case t.StartedAt <= last.at.UnixNano() && (t.Templates.Restarts || !t.Runs()):
			longest = max(longest, restartShows-since)
		}
	}
	return longest
}

func (c *changes) note(tasks []allocrunner.Sharer, now change) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last == nil {
		c.last = map[servicecache.Owner]change{}
	}
	for _, t := range tasks {
		if time.Since(c.last[t.Owner].at) >= together {
			c.last[t.Owner] = now
		}
	}
}

func (c *changes) forget(tasks *allocrunner.Registry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.last, func(owner servicecache.Owner, _ change) bool { return !tasks.Protects(owner) })
}
