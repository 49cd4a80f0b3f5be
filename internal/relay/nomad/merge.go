package nomad

import (
	"context"
	"crypto"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/site/catalog"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// merges are the service queries that templates follow. The gate and the cache
// see only the servers' answers, and the site is laid over those here.
type merges struct {
	mu       sync.Mutex
	followed map[servicecache.Key]followed
	issued   atomic.Uint64
	hash     crypto.Hash // that the servers last seemed to rank by
}

// followed is what a template was last given.
type followed struct {
	base  rpcwire.Value // the gate's reply
	shown shown
	index uint64
	// lowered says that its index was below the one before. A template throws such a
	// reply away, and asks again as if for the first time.
	lowered bool
	// reply numbers the reply, and is zero while the template waits for the next.
	reply uint64
}

func (m *merges) get(key servicecache.Key) followed {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.followed[key]
}

func (m *merges) put(key servicecache.Key, f followed) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.followed[key] = f
}

func (m *merges) keep(wanted func(servicecache.Owner) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.followed, func(key servicecache.Key, _ followed) bool { return !wanted(key.Owner) })
}

// forgetLater drops what a template was given, unless it has asked again by then.
func (m *merges) forgetLater(key servicecache.Key, reply uint64) {
	time.AfterFunc(time.Minute, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.followed[key].reply == reply {
			delete(m.followed, key)
		}
	})
}

// Merged counts what the site has changed and hidden in a query's last answer.
func (r *Relay) Merged(key servicecache.Key) (changed, hidden int) {
	shown := r.merges.get(key).shown
	return shown.changed, shown.hidden
}

// serviceQuery is templateQuery for a task that follows the site.
func (r *Relay) serviceQuery(ctx context.Context, q serviceAsk) (rpcwire.Value, error) {
	if !r.Site.Await(ctx) {
		return nil, r.Link.Unreachable()
	}
	has, f := q.request.Get("MinQueryIndex").Uint(), r.merges.get(q.key)
	f.reply = 0
	r.merges.put(q.key, f)
	defer func() {
		f.reply = r.merges.issued.Add(1)
		r.merges.put(q.key, f)
		r.merges.forgetLater(q.key, f.reply)
		if !r.Tasks.Protects(q.key.Owner) {
			r.merges.keep(r.Tasks.Protects)
		}
	}()

	var reply nomadlink.Reply
	switch {
	case has != 0 && has == f.index:
		reply = r.awaitChange(ctx, q, f)
	case has == 0 && f.lowered && r.mayServe(q):
		reply.Body = f.base // the site's changes must not wait for the servers to repeat it
	case !r.unlisted(ctx, q, &reply):
		reply = gate.Ask(ctx, r.Gate, r.baseQuery(q, 0))
	}
	if reply.Err != nil {
		return nil, reply.Err
	}

	before := f.shown
	f.base, f.shown = reply.Body, r.show(q, reply.Body)
	switch {
	case !f.shown.differs:
		f.index = f.base.Get("Index").Uint()
	case f.index < query.OwnIndex || f.shown.content != before.content:
		f.index = query.OwnIndex + r.merges.issued.Add(1)
	}
	f.lowered = has >= query.OwnIndex && f.index < has
	return f.base.With("Services", f.shown.services).With("Index", rpcwire.Uint(f.index)), nil
}

// baseQuery asks for the runners-up of a choice too. It is cached under the name
// of the template's own request, as earlier releases had it.
func (r *Relay) baseQuery(q serviceAsk, after uint64) *request {
	body := q.request.With("MinQueryIndex", rpcwire.Uint(after))
	if choice, ok := catalog.ParseChoice(body.Get("Choose").Text()); ok {
		body = body.With("Choose", rpcwire.Text(choice.Widened()))
	}
	base := r.describe(q.key.Owner, q.method, body)
	base.spec.Key = q.key
	return base
}

// awaitChange returns the next base, or the same one once the site changes what it
// shows. The gate keeps its watch meanwhile, so that costs the servers nothing.
func (r *Relay) awaitChange(ctx context.Context, q serviceAsk, f followed) nomadlink.Reply {
	base := r.baseQuery(q, f.base.Get("Index").Uint())
	asking, stop := context.WithCancel(ctx)
	var reply nomadlink.Reply
	done := make(chan struct{})
	go func() {
		defer close(done)
		reply = gate.Ask(asking, r.Gate, base)
	}()
	defer func() {
		stop()
		<-done
	}()
	for headStart := true; ; {
		siteChanged, tasksChanged, view := r.Site.Changed(), r.Tasks.Changed(), r.Link.View()
		pause := wait.Forever
		var linkChanged <-chan struct{}
		select {
		case <-done:
			return reply
		default:
		}
		switch {
		case r.show(q, f.base).content == f.shown.content:
			tasksChanged = nil
		case view.Up() && headStart:
			pause, headStart, siteChanged, tasksChanged = view.Grace(), false, nil, nil // the servers may be about to say the same
		case r.mayServe(q):
			// The site is laid over it only after this, so a change that has passed meanwhile is never shown.
			r.Gate.PassChange(ctx, q.key.Owner, base.spec.Label)
			return nomadlink.Reply{Body: f.base}
		case view.Down():
			linkChanged = view.Changed
		default:
			pause = time.Second // the gate gives no reply when the servers only confirm the base
		}
		if !wait.For(ctx, pause, done, siteChanged, tasksChanged, linkChanged) {
			return nomadlink.Reply{Err: r.Link.Unreachable()}
		}
	}
}

// mayServe reports whether the gate would give the asker its answer again.
func (r *Relay) mayServe(q serviceAsk) bool {
	if _, cached := r.Cache.Get(q.key); cached {
		return r.Gate.Servable(q.key)
	}
	list, lacks := r.listLacking(q)
	return lacks && r.Gate.Servable(list.Key)
}
