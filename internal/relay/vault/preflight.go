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

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// preflightPrefix is where a template asks what is mounted at a path.
const preflightPrefix = "sys/internal/ui/mounts/"

func (c call) preflight() bool { return strings.HasPrefix(c.path, preflightPrefix) }

func (r *Relay) preflightPatience() time.Duration {
	return cmp.Or(r.Keeper.Patience, 100*365*24*time.Hour)
}

// preflightOf finds the preflight that came before a read, and the engine that it
// named. For KV version 2, "data" may have been put into the path since.
func (r *Relay) preflightOf(c call) (_ servicecache.Digest, engine string) {
	for _, path := range []string{c.path, strings.Replace(c.path, "/data/", "/", 1)} {
		key := r.key(c, http.MethodGet, preflightPrefix+path, "", nil)
		if entry, ok := r.Cache.Get(key); ok {
			var preflight struct{ Data struct{ Type string } }
			_ = json.Unmarshal(entry.Body, &preflight) // after a refusal it is unknown
			return key.Query, preflight.Data.Type
		}
	}
	return servicecache.Digest{}, ""
}

// refusedPreflight judges a preflight that Vault denies. The template takes that for KV
// version 1, and does not ask again. So it gets the last good answer if there is one, and
// the read behind it is denied for itself. Otherwise the refusal is the answer.
func (q *request) refusedPreflight(ctx context.Context, reply *httplink.Reply, try gate.Try) gate.Result {
	if try.Last.Status == http.StatusOK || !q.Link.Confirm(ctx).Up() {
		return gate.Result{Verdict: query.Failed, Cause: httplink.Cause(reply, nil)}
	}
	return gate.Result{Verdict: query.Answered, Answer: &servicecache.Answer{
		Status: reply.Status, Body: reply.Body, Content: servicecache.Sum("refused"), Poll: q.DefaultLease,
	}}
}

// purgedPreflights are kept in memory until their task next reads. A template
// sends its preflight only once, so the reads would fill the cache again without
// it, and could not be served after a restart.
type purgedPreflights struct {
	mu      sync.Mutex
	entries map[servicecache.Owner][]servicecache.Entry
}

// savePreflights comes before a purge of the cache.
func (r *Relay) savePreflights(allocID string) {
	r.purged.mu.Lock()
	defer r.purged.mu.Unlock()
	for _, a := range r.Tasks.Allocs() {
		for _, t := range a.Tasks {
			owner := servicecache.Owner{AllocID: a.ID, Task: t.Name}
			r.Cache.Each(owner, func(e servicecache.Entry) {
				if allocrunner.Picks(allocID, a.ID) && e.Label.Func == "" && e.Key.Upstream == r.Link.String() {
					r.purged.entries[owner] = append(r.purged.entries[owner], e)
				}
			})
		}
	}
}

func (p *purgedPreflights) restore(g *gate.Gate, owner servicecache.Owner) {
	p.mu.Lock()
	entries := p.entries[owner]
	delete(p.entries, owner)
	p.mu.Unlock()
	for _, e := range entries {
		g.Put(e)
	}
}

func (p *purgedPreflights) keep(wanted func(servicecache.Owner) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.entries, func(owner servicecache.Owner, _ []servicecache.Entry) bool { return !wanted(owner) })
}
