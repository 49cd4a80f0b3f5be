package gate

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	// A query that fails is tried again after firstRetry, then ever more slowly.
	// While its upstream is down, the probes stand for it between rare tries.
	firstRetry = 250 * time.Millisecond
	downRetry  = 3 * time.Minute
	// sameMoment spares a dead link the tries of an asker that comes right back.
	sameMoment = time.Second
	// leastOverdue is the least time after which silence fails a query.
	leastOverdue = 15 * time.Second
	// doubtEvery is how often a call on a connection in doubt gets one beside it.
	doubtEvery   = 10 * time.Second
	checkTimeout = time.Minute
)

// resolution is one Query on its way through the Gate.
type resolution[R any] struct {
	*Gate
	*Query[R]
	seat  seat
	key   servicecache.Key
	began time.Time

	// first is the try that stays, and second one beside it. Either may be nil.
	first, second *upstream.Call[*attempt[R]]
	parked        bool      // first is a blocking query
	checked       time.Time // when second last began
	checkedEpoch  int64

	failed   *attempt[R] // the last try, if it was an outage of the query
	failedAt time.Time
	backoff  time.Duration
	// once is set if the query may have an effect, and was in no trouble when it
	// came. Whether to repeat it is then for the asker to say, by asking again.
	once bool

	pause   time.Duration // until the next step, at the most
	decided string        // the last reason that was logged
	counted bool
	stoodIn bool // the reply is not that of a try
}

// Resolve runs a query until there is a reply to send, or ctx ends.
func Resolve[R any](ctx context.Context, g *Gate, q *Query[R]) R {
	r := &resolution[R]{Gate: g, Query: q, seat: seat{Blocked: Blocked{q.Key(), q.Label}}, began: time.Now()}
	r.key = r.seat.Key
	r.once = !q.Harmless && !q.Upstream.View().Down() && g.troubleOf(r.key).Last == 0
	defer r.end()
	for ctx.Err() == nil {
		if reply, done := r.step(ctx); done {
			return reply
		}
	}
	return q.Failure()
}

// step takes in what the upstream has said, asks it if that is due, stands in
// for it if it fails the query, and waits for something to change.
func (r *resolution[R]) step(ctx context.Context) (reply R, done bool) {
	for _, call := range []**upstream.Call[*attempt[R]]{&r.first, &r.second} {
		if c := *call; c != nil && c.Ended() {
			if *call = nil; r.believe(c.Result) {
				return c.Result.reply, true
			}
		}
	}

	tasksChanged, view := r.tasks.Changed(), r.Upstream.View()
	asker := r.tasks.Standing(r.Owner, r.Label)
	r.pause = wait.Forever
	if !asker.StaleOK && !asker.Doubtful && r.first == nil {
		r.release(&r.seat)
		reply, _ = r.Fetch(ctx, AsAsked)
		return reply, true
	}

	// A sign that has come already would end every wait at once, while a
	// Retry-After forbids the try.
	var firstDone, other <-chan struct{}
	if r.failed != nil && !closed(r.failed.Changed) {
		other = r.failed.Changed
	}
	r.try(view, asker)
	if r.inTrouble(view) {
		if reply, done = r.standIn(view, asker); done {
			r.stoodIn = true
			return reply, true
		}
	} else {
		r.release(&r.seat)
		tasksChanged = nil // or each change would wake every parked query
	}

	if r.first != nil {
		firstDone = r.first.Done
	}
	if r.second != nil {
		other = r.second.Done
	}
	wait.For(ctx, r.pause, view.Changed, tasksChanged, firstDone, other)
	return reply, false
}

// within has the next step come no later than d from now, and reports whether
// that time is still ahead.
func (r *resolution[R]) within(d time.Duration) (ahead bool) {
	if d > 0 {
		r.pause = min(r.pause, d)
	}
	return d > 0
}

// try starts a Fetch if one is due.
func (r *resolution[R]) try(view upstream.View, asker allocrunner.Standing) {
	if r.second != nil && (r.second.Epoch < view.Epoch || !r.within(checkTimeout-time.Since(r.second.Began))) {
		r.second.Cancel() // it was only ours, and is now as suspect as the first
		r.second = nil
	}
	switch {
	case r.first == nil && r.second == nil && r.mayTry(view, asker):
		// After trouble, an answer at once ends the staleness. A blocking query
		// would leave it unconfirmed for minutes.
		mode := AsAsked
		if entry, _ := r.cache.Get(r.key); entry.Stale() || r.failed != nil {
			mode = Immediate
		}
		r.first, r.checked, r.checkedEpoch = r.start(view, mode), time.Now(), view.Epoch
		r.parked = mode == AsAsked && r.MinIndex > 0
	case r.first != nil && r.second == nil && r.Harmless && !view.Down() && r.needsCheck(view) && r.mayTry(view, asker):
		r.second, r.checked, r.checkedEpoch = r.start(view, Beside), time.Now(), view.Epoch
	}
}

// needsCheck reports whether the first try may be stuck. After a gap, TCP can
// take as long again to deliver what it has, and a connection that a firewall
// has forgotten never will.
func (r *resolution[R]) needsCheck(view upstream.View) bool {
	switch {
	case r.checkedEpoch < view.Epoch && (!r.parked || r.seat.taken):
		return true
	case r.failed != nil && r.failedAt.After(r.first.Began):
		return true // the last check failed
	case r.seat.taken || r.Upstream.Doubts(r.first.Epoch):
		return !r.within(doubtEvery - time.Since(r.checked))
	}
	return false
}

// mayTry reports whether the pause after a failure is over.
func (r *resolution[R]) mayTry(view upstream.View, asker allocrunner.Standing) bool {
	if !asker.Started && !asker.Doubtful && r.failed == nil {
		return true // a first render has Nomad's own retries
	}
	t := r.troubleOf(r.key)
	switch {
	case t.calm != 0 && r.within(-r.clock.Since(t.calm)):
		return false
	case r.failed == nil:
		return !view.Down() || !r.within(sameMoment-r.clock.Since(t.Last))
	case r.failed.view != view.Changed && !view.Down():
		return true
	case r.failed.Verdict == Withheld:
		return closed(r.failed.Changed)
	case view.Down():
		return !r.within(downRetry + 4*r.backoff - time.Since(r.failedAt))
	}
	return !r.within(r.backoff - time.Since(r.failedAt))
}

// inTrouble reports whether the query is in an outage, of its own or of its
// upstream.
func (r *resolution[R]) inTrouble(view upstream.View) bool {
	switch {
	case r.first == nil:
		return true
	case view.Down() && !r.within(view.Grace()-time.Since(r.first.Began)):
		return true
	case !r.Harmless:
		return false // its reply must reach the asker, or what it made is lost
	case r.seat.taken && (r.failed != nil || r.second != nil):
		return true // until a try says otherwise
	}
	overdue := max(leastOverdue, 2*view.Patience())
	if r.parked {
		overdue += r.Wait + r.Wait/16 // servers add up to that much
	}
	if r.within(overdue - time.Since(r.first.Began)) {
		return false
	}
	r.noteTrouble(Result{Cause: "no answer in time"})
	return true
}

// fail records a try that was an outage of the query.
func (r *resolution[R]) fail(a *attempt[R]) {
	if r.failed != nil && r.failed.Verdict != Withheld && r.backoff < time.Second && r.Upstream.View().Up() {
		r.clock.Checkpoint() // no upstream's health has the age of this outage on disk
	}
	r.failed, r.failedAt = a, time.Now()
	if a.Verdict == Withheld {
		return
	}
	grown := min(max(2*r.backoff, firstRetry), stirEvery)
	r.backoff = grown - rand.N(grown/4)
	r.noteTrouble(a.Result)
}

// noteTrouble leaves out a first render, whose failures are Nomad's to report.
func (r *resolution[R]) noteTrouble(result Result) {
	if asker := r.tasks.Standing(r.Owner, r.Label); asker.Started || asker.Doubtful {
		r.noteFailure(r.seat.Blocked, result)
	}
}

// end lets go of the tries. One that we have stood in for may still be
// answered, and show that its upstream works.
func (r *resolution[R]) end() {
	r.release(&r.seat)
	if r.second != nil {
		r.second.Cancel()
	}
	if r.first != nil && r.stoodIn {
		r.first.Leave()
	} else if r.first != nil {
		r.first.Cancel()
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
