package nomad

import (
	"context"
	"crypto"
	"maps"
	"sync"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/site/catalog"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// ownIndex is where the indexes of merged answers begin. A template ignores an
// answer with the index that it has, so one of ours must never be a real one.
// It starts over after a lower one, which brings it back to the servers'.
const ownIndex = 1 << 62

// merges are the service queries that templates follow. The gate and the cache
// see only the servers' answers, and the site is laid over those here.
type merges struct {
	mu       sync.Mutex
	followed map[servicecache.Key]followed
	issued   uint64
	hash     crypto.Hash // that the servers last seemed to rank by
}

// followed is what a template was last given.
type followed struct {
	base  rpcwire.Value // the gate's reply
	shown shown
	index uint64
	// next is the wait for a newer base. It outlasts the call that began it, so
	// that a change in the site costs the servers nothing.
	next *parked
}

type parked struct {
	done   chan struct{}
	reply  nomadlink.Reply
	ctx    context.Context
	cancel context.CancelFunc
}

func (f *followed) stop() {
	if f.next != nil {
		f.next.cancel()
		f.next = nil
	}
}

// take gives the caller the wait that is under way, if there is one.
func (m *merges) take(key servicecache.Key) followed {
	m.mu.Lock()
	defer m.mu.Unlock()
	f, ok := m.followed[key]
	if ok {
		m.followed[key] = followed{base: f.base, shown: f.shown, index: f.index}
	}
	return f
}

func (m *merges) put(key servicecache.Key, f followed) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.followed[key]
	old.stop()
	m.followed[key] = f
}

func (m *merges) keep(wanted func(servicecache.Owner) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.followed, func(key servicecache.Key, f followed) bool {
		if wanted(key.Owner) {
			return false
		}
		f.stop()
		return true
	})
}

// Merged counts what the site has changed and hidden in a query's last answer.
func (r *Relay) Merged(key servicecache.Key) (changed, hidden int) {
	r.merges.mu.Lock()
	defer r.merges.mu.Unlock()
	shown := r.merges.followed[key].shown
	return shown.changed, shown.hidden
}

// serviceQuery is templateQuery for a task that follows the site.
func (r *Relay) serviceQuery(ctx context.Context, q serviceAsk) (rpcwire.Value, error) {
	if !r.Site.Await(ctx) {
		return nil, r.Link.Unreachable()
	}
	has, f := q.request.Get("MinQueryIndex").Uint(), r.merges.take(q.key)
	defer func() {
		if r.merges.put(q.key, f); !r.Tasks.Protects(q.key.Owner) {
			r.merges.keep(r.Tasks.Protects)
		}
	}()

	var reply nomadlink.Reply
	if has != 0 && has == f.index {
		reply = r.awaitChange(ctx, q, &f)
	} else if f.stop(); !r.unlisted(ctx, q, &reply) {
		reply = gate.Resolve(ctx, r.Gate, r.baseQuery(q, 0))
	}
	if reply.Err != nil {
		return nil, reply.Err
	}

	before := f.shown
	f.base, f.shown = reply.Body, r.show(q, reply.Body)
	switch {
	case !f.shown.differs:
		f.index = f.base.Get("Index").Uint()
	case f.index < ownIndex || f.shown.content != before.content:
		r.merges.mu.Lock()
		r.merges.issued++
		f.index = ownIndex + r.merges.issued
		r.merges.mu.Unlock()
	}
	return f.base.With("Services", f.shown.services).With("Index", rpcwire.Uint(f.index)), nil
}

// baseQuery asks for the runners-up of a choice too. It is cached under the name
// of the template's own request, as earlier releases had it.
func (r *Relay) baseQuery(q serviceAsk, after uint64) *gate.Query[nomadlink.Reply] {
	request := q.request.With("MinQueryIndex", rpcwire.Uint(after))
	if choice, ok := catalog.ParseChoice(request.Get("Choose").Text()); ok {
		request = request.With("Choose", rpcwire.Text(choice.Widened()))
	}
	query := r.query(q.key.Owner, q.method, queries[q.method], request)
	query.Digest = q.key.Query
	return query
}

// awaitChange returns the next base, or the same one once the site changes what
// it shows.
func (r *Relay) awaitChange(ctx context.Context, q serviceAsk, f *followed) nomadlink.Reply {
	if f.next == nil || f.next.ctx.Err() != nil {
		next, query := &parked{done: make(chan struct{})}, r.baseQuery(q, f.base.Get("Index").Uint())
		next.ctx, next.cancel = context.WithCancel(ctx) // which ends with the client's connection
		f.next = next
		go func() {
			defer close(next.done)
			next.reply = gate.Resolve(next.ctx, r.Gate, query)
		}()
	}
	for headStart := true; ; {
		siteChanged, tasksChanged, view := r.Site.Changed(), r.Tasks.Changed(), r.Link.View()
		pause := wait.Forever
		select {
		case <-f.next.done:
			defer f.stop()
			return f.next.reply
		default:
		}
		switch {
		case r.show(q, f.base).content == f.shown.content:
			tasksChanged = nil
		case view.Up() && headStart:
			pause, headStart, siteChanged, tasksChanged = view.Grace(), false, nil, nil // the servers may be about to say the same
		case r.mayServe(q):
			return nomadlink.Reply{Body: f.base}
		}
		if !wait.For(ctx, pause, f.next.done, siteChanged, tasksChanged) {
			return nomadlink.Reply{Err: r.Link.Unreachable()}
		}
	}
}

// mayServe reports whether the gate would give the asker its answer again.
func (r *Relay) mayServe(q serviceAsk) bool {
	entry, cached := r.Cache.Get(q.key)
	if !cached {
		entry, cached = r.listLacking(q)
	}
	now := r.Link.Clock.Now()
	return r.Gate.Decide(q.key.Owner, "service answer", cached, now.Add(-entry.Age(now, r.Link.View().Healthy))) == gate.Serve
}
