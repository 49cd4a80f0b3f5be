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
	at      time.Time
	query   servicecache.Label
	content servicecache.Digest // zero if it is not known
}

// passChange comes before a reply with new content. A first read is not kept waiting,
// since its task may be waiting for it, but may lead to a start.
func (g *Gate) passChange(ctx context.Context, spec *Spec, o *outcome) {
	next := change{query: spec.Label, content: o.given}
	waits := o.Kind != query.FirstRead || spec.Delicate
	if spec.Shape.Prelude || g.changes.pass(g.readers(spec.Key.Owner, spec.Label), next, !waits) == 0 {
		return
	}
	g.update(func(b *batch) {
		if r := g.find(spec.Key); r != nil {
			b.step(r, query.Used{For: maxChangeWait})
		}
	})
	g.awaitTurn(ctx, spec.Key.Owner, next)
}

// PassChange waits a bounded time until a query's readers can act on something new.
func (g *Gate) PassChange(ctx context.Context, owner servicecache.Owner, label servicecache.Label) {
	g.awaitTurn(ctx, owner, change{query: label})
}

func (g *Gate) awaitTurn(ctx context.Context, owner servicecache.Owner, next change) {
	for deadline := time.Now().Add(maxChangeWait); ; {
		changed, left := g.Tasks.Changed(), time.Until(deadline)
		pause := g.changes.pass(g.readers(owner, next.query), next, left <= 0)
		if pause == 0 || !wait.For(ctx, min(pause, left), changed) {
			return
		}
	}
}

// ExpectRestart holds changes for a task that Nomad is about to restart for another reason.
func (g *Gate) ExpectRestart(owner servicecache.Owner) {
	g.changes.pass(g.readers(owner, servicecache.Label{}), change{}, true)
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

// pass notes a change if all the tasks can act on it, or anyway. Otherwise it returns how
// long that may take. Changes pass one at a time, since two that come together still make
// two renders.
func (c *changes) pass(tasks []allocrunner.Sharer, next change, anyway bool) (pause time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range tasks {
		last := c.last[t.Owner]
		switch left := restartShows - time.Since(last.at); {
		case anyway:
		case left > 0 && last.query == next.query && last.content == next.content && next.content != servicecache.Digest{}:
			return 0 // the same change, for another task that shares the query
		case t.Starting:
			pause = maxChangeWait
		// A start that the client tells of late may be from before the last change.
		case t.StartedAt <= last.at.UnixNano() && (t.Templates.Restarts || !t.Runs()):
			pause = max(pause, left)
		}
	}
	if pause > 0 {
		return pause
	}
	if c.last == nil {
		c.last = map[servicecache.Owner]change{}
	}
	next.at = time.Now()
	for _, t := range tasks {
		c.last[t.Owner] = next
	}
	return 0
}

func (c *changes) forget(tasks *allocrunner.Registry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.last, func(owner servicecache.Owner, _ change) bool { return !tasks.Protects(owner) })
}
