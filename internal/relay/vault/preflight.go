package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// preflightPrefix is where a template asks what is mounted at a path.
const preflightPrefix = "sys/internal/ui/mounts/"

// preflight holds even a first render while Vault fails, for as long as its
// retries would last. After a failed preflight a template reads the wrong path
// for good.
func (r *Relay) preflight(ctx context.Context, c call) *httplink.Reply {
	r.polls.forget(c.owner)
	q := r.query(c)
	if r.readWithoutPreflight(c, q.Key()) {
		return ownError(http.StatusNotFound, unreachable)
	}
	patience := cmp.Or(r.Keeper.Patience, wait.Forever)
	for began, pause := time.Now(), time.Second; ; pause = min(2*pause, time.Minute) {
		changed := r.Tasks.Changed()
		got := gate.Resolve(ctx, r.Gate, q)
		view, asker, left := r.Link.View(), r.Tasks.Standing(c.owner, q.Label), patience-time.Since(began)
		doubtful := got.failed || got.Status != http.StatusOK && !view.Up()
		if !doubtful || !asker.StaleOK || asker.Started || left <= 0 || !wait.For(ctx, min(pause, left), view.Changed, changed) {
			return got.Reply
		}
	}
}

// readWithoutPreflight reports whether Vault is down, and used to refuse this
// preflight yet answer the read behind it. Holding it would block that read.
func (r *Relay) readWithoutPreflight(c call, key servicecache.Key) bool {
	if _, cached := r.Cache.Get(key); cached || !r.Link.View().Down() {
		return false
	}
	_, cached := r.Cache.Get(r.key(c, http.MethodGet, strings.TrimPrefix(c.path, preflightPrefix), "", nil))
	return cached
}

// mountType is what the preflight for the call's path said, if there was one.
func (r *Relay) mountType(c call) string {
	entry, _ := r.Cache.Get(r.key(c, http.MethodGet, preflightPrefix+c.path, "", nil))
	var preflight struct{ Data struct{ Type string } }
	_ = json.Unmarshal(entry.Body, &preflight) // with no entry, it is unknown
	return preflight.Data.Type
}

// purgedPreflights are kept in memory until their task next reads. A template
// sends its preflight only once, so the reads would fill the cache again without
// it, and could not be served after a restart.
type purgedPreflights struct {
	mu      sync.Mutex
	entries map[servicecache.Owner][]servicecache.Entry
}

// Purge must come before a purge of the cache. The tokens of the allocations that
// unwanted picks are no longer replayed.
func (r *Relay) Purge(unwanted func(allocID string) bool) {
	r.Keeper.Purge(unwanted)
	r.certificates.keep(func(owner servicecache.Owner) bool { return !unwanted(owner.AllocID) })
	r.purged.mu.Lock()
	defer r.purged.mu.Unlock()
	for _, a := range r.Tasks.Allocs() {
		for _, t := range a.Tasks {
			owner := servicecache.Owner{AllocID: a.ID, Task: t.Name}
			r.Cache.Each(owner, func(e *servicecache.Entry) {
				if unwanted(a.ID) && e.Label.Func == "" && e.Key.Upstream == r.Link.String() {
					r.purged.entries[owner] = append(r.purged.entries[owner], *e)
				}
			})
		}
	}
}

func (p *purgedPreflights) restore(cache *servicecache.Cache, owner servicecache.Owner) {
	p.mu.Lock()
	entries := p.entries[owner]
	delete(p.entries, owner)
	p.mu.Unlock()
	for _, e := range entries {
		if _, again := cache.Get(e.Key); !again {
			cache.Put(e.Key, e.Label, e.Answer)
		}
	}
}

func (p *purgedPreflights) keep(wanted func(servicecache.Owner) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.entries, func(owner servicecache.Owner, _ []servicecache.Entry) bool { return !wanted(owner) })
}
