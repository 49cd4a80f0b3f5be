package gate

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/upstream"
)

const (
	// maxHeld bounds the queries that wait at once. Later ones get an error.
	maxHeld = 50_000
	// retryEvery paces a query whose upstream fails it without being down.
	retryEvery = time.Second
)

// resolution is one Query on its way through the Gate.
type resolution struct {
	*Gate
	*Query
	key     servicecache.Key
	began   time.Time
	tries   int
	waited  bool
	failure Source // what to send if the error is let through
	cached  servicecache.Answer
}

// moment is what one step goes by, with the channels that end a wait.
type moment struct {
	upstream.View
	deferred               clock.Instant
	released, tasksChanged <-chan struct{}
}

// step tries the upstream if it may, and failing that stands in for it.
//
// Every blocking query parks inside step and ask, so their frames are kept small.
func (r *resolution) step(ctx context.Context) (_ Source, done bool) {
	var m moment
	if r.Deferred != nil {
		m.deferred, m.released = r.Deferred()
	}
	m.tasksChanged, m.View = r.tasks.Changed(), r.Upstream.View()
	if asker := r.tasks.Standing(r.Owner, r.Label); !asker.StaleOK && !asker.Doubtful {
		r.release()
		r.Fetch(ctx, AsAsked)
		return Upstream, true
	}

	if m.deferred == 0 && !m.Down() {
		r.refill(ctx, &m.View)
		if r.ask(ctx, &m.View) {
			return Upstream, true
		}
		m.View = r.Upstream.View()
		if r.tries == 1 && !r.Once && !m.Down() {
			return Nothing, false // a lost connection or a failover, most likely
		}
	}
	return r.standIn(ctx, &m)
}

// standIn acts on the decision: it serves, lets the error through, or waits for
// something to change.
func (r *resolution) standIn(ctx context.Context, m *moment) (_ Source, done bool) {
	healthy := m.Healthy
	var wait []time.Duration
	if m.deferred != 0 {
		healthy = min(healthy, m.deferred)
	} else if !m.Down() {
		wait = append(wait, retryEvery)
	}
	asker, spent := r.tasks.Standing(r.Owner, r.Label), time.Since(r.began)
	entry, cached := r.cache.Get(r.key)
	age := entry.Age(r.clock.Now(), healthy)

	act := decide(asker, cached && (r.Usable == nil || r.Usable(entry.Answer)), age)
	left := r.Wait - spent
	deliver := act == serve && (r.MinIndex == 0 || entry.Index > r.MinIndex || left <= 0)
	r.cache.MarkStale(r.key, healthy, deliver)
	switch patience := r.Patience - spent; {
	case deliver:
		r.count()
		r.cached = entry.Answer
		return Cache, true
	case act == serve:
		// An instant reply with the same index would make the template spin.
		wait = append(wait, left)
		if asker.Limit != 0 {
			wait = append(wait, asker.Limit-age+time.Millisecond)
		}
	case act == pass && !asker.Started && patience > 0:
		wait = append(wait, patience)
	case act == pass:
		return r.failure, true
	}
	if r.Once && r.tries > 0 || !r.hold(act != serve && r.MinIndex == 0) {
		return r.failure, true
	}

	var timeout <-chan time.Time
	if len(wait) > 0 {
		timeout = time.After(slices.Min(wait))
	}
	select {
	case <-m.Changed:
	case <-m.tasksChanged:
	case <-m.released:
	case <-timeout:
	case <-ctx.Done():
	}
	return Nothing, false
}

// refill gets the answer that a blocking query's asker has and we lack, as after
// a purge. The query itself might not return for minutes.
func (r *resolution) refill(ctx context.Context, view *upstream.View) {
	if r.MinIndex == 0 || r.tries > 0 || !r.tasks.Protects(r.Owner) {
		return
	}
	if _, cached := r.cache.Get(r.key); cached {
		return
	}
	ctx, cancel := view.Bind(ctx)
	defer cancel()
	if result := r.Fetch(ctx, Immediate); result.Verdict == Answered && result.Answer.Index >= r.MinIndex {
		r.store(result.Answer)
	}
}

// store keeps an answer, unless its owner has ended or opted out meanwhile.
func (r *resolution) store(answer servicecache.Answer) {
	if r.tasks.Protects(r.Owner) {
		r.cache.Put(r.key, r.Label, answer)
	}
	if !r.tasks.Protects(r.Owner) {
		r.cache.Evict(r.key)
	}
}

// ask fetches, and reports whether the reply is to be believed. If so, the
// cache has been brought in line with it.
func (r *resolution) ask(ctx context.Context, view *upstream.View) (believed bool) {
	ctx, cancel := view.Bind(ctx)
	defer cancel()

	// After trouble, an answer at once ends the staleness. A blocking query
	// would leave it unconfirmed for minutes.
	mode := AsAsked
	if r.waited || r.stale() {
		mode = Immediate
	}
	r.tries++
	return r.believe(ctx, r.Fetch(ctx, mode))
}

func (r *resolution) stale() bool {
	entry, _ := r.cache.Get(r.key)
	return entry.Stale()
}

func (r *resolution) believe(ctx context.Context, result Result) bool {
	entry, cached := r.cache.Get(r.key)
	if cached && r.HasLeader && contradicts(result, entry) {
		result = r.Fetch(ctx, FromLeader)
	}

	r.failure = Upstream
	switch result.Verdict {
	case Unreachable:
		r.Upstream.Confirm(ctx)
		return false
	case Failed:
		return r.Upstream.Confirm(ctx).Up() && ctx.Err() == nil
	case Denied:
		if !r.Upstream.Confirm(ctx).Up() || ctx.Err() != nil {
			return false
		}
	case Answered:
		if cached && result.Answer.Empty && !entry.Empty && !r.Upstream.View().Up() {
			r.failure = Nothing
			return false
		}
		r.store(result.Answer)
		return true
	}
	r.cache.Evict(r.key)
	return true
}

// contradicts reports whether a result takes back what is cached, as those of
// a server that is starting up or catching up do.
func contradicts(result Result, entry servicecache.Entry) bool {
	fresh := result.Answer
	return result.Verdict == Denied || result.Verdict == Answered && fresh.Content != entry.Content &&
		(fresh.Empty && !entry.Empty || fresh.Index < entry.Index)
}

func (r *resolution) hold(blocked bool) (ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.waited {
		if r.held >= maxHeld {
			return false
		}
		r.held++
		r.waited = true
	}
	delete(r.blocked, r.Query)
	if blocked {
		r.blocked[r.Query] = Blocked{r.key, r.Label}
	}
	return true
}

func (r *resolution) release() {
	if r.waited {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.held--
		r.waited = false
		delete(r.blocked, r.Query)
	}
}

func (r *resolution) count() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.served[r.Upstream.ID]++
}
