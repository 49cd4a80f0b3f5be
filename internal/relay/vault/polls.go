package vault

import (
	"cmp"
	"maps"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

const (
	// pollWait is how long a poll waits in an outage, as a blocking query does.
	pollWait = 5 * time.Minute
	// A template reads again after at least 85 % of the lease, or of five minutes.
	defaultLease = 5 * time.Minute
	earliestPoll = 0.8
)

// polls tells a template's periodic read from its first.
//
// Vault has no blocking queries. But a template that polls has its answer
// already, so it loses nothing by waiting, and then gets a change the moment
// Vault is back. Served from the cache, it would sleep through a short window.
// A first read must not wait, since its task may be waiting for it.
type polls struct {
	mu   sync.Mutex
	next map[servicecache.Key]poll
}

type poll struct {
	from time.Time
	list bool
}

// expect notes the reply that a template is about to get.
func (p *polls) expect(key servicecache.Key, list bool, reply *httplink.Reply) {
	s, _ := parse(reply)
	if len(s.Errors) > 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.next[key] = poll{time.Now().Add(time.Duration(earliestPoll * float64(cmp.Or(s.lease(), defaultLease)))), list}
}

// due reports whether a request comes when its template's poll should.
func (p *polls) due(key servicecache.Key) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	next, ok := p.next[key]
	delete(p.next, key)
	return ok && time.Now().After(next.from)
}

// forget takes a preflight for the sign of a new runner, whose reads are first
// ones. Lists have a preflight each time, so only their timing tells.
func (p *polls) forget(owner servicecache.Owner) {
	p.keep(func(o servicecache.Owner, list bool) bool { return o != owner || list })
}

// Rearm makes first reads of all that an allocation asks when it is revived.
func (r *Relay) Rearm(allocID string) {
	r.Keeper.Rearm(allocID)
	r.polls.keep(func(owner servicecache.Owner, _ bool) bool { return owner.AllocID != allocID })
}

func (p *polls) keep(wanted func(owner servicecache.Owner, list bool) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.next, func(key servicecache.Key, next poll) bool { return !wanted(key.Owner, next.list) })
}
