package gate

import (
	"context"
	"errors"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/query"
)

// Tasks that wait for the same change share one request upstream. All that the others
// learn from it is that nothing has changed. Whenever something may have, each reads
// with its own credential.
//
// Each also does so after this many waits, and so learns of a permission that it has
// lost. With the longest wait added to the longest period, that is within the hour.
const (
	ownReadEvery  = 10
	longestPeriod = 45 * time.Minute
)

var errUnchanged = errors.New("nothing has changed")

type watchKey struct {
	upstream *source
	query    servicecache.Digest
	index    uint64
	epoch    int64 // one from before an outage may never end
}

// watch is a shared request that is under way.
type watch struct {
	key    watchKey
	began  time.Time
	period time.Duration
	// ended is a context so that those who wait for it need no goroutine.
	ended context.Context
	end   context.CancelCauseFunc
}

// joinWatch returns the watch for a try, which leads if there was none or that is overdue.
func (g *Gate) joinWatch(r *record, try query.Try) (_ *watch, leads bool) {
	key, wait := watchKey{r.source, r.key.Query, try.Index, try.Under.Epoch}, r.Shape.Wait
	if w := g.watches[key]; w != nil && time.Since(w.began) < wait+wait/16 {
		return w, false
	}
	w := &watch{key: key, began: time.Now(), period: min(ownReadEvery*wait, longestPeriod)}
	w.ended, w.end = context.WithCancelCause(context.Background())
	g.watches[key] = w
	return w, true
}

// endWatch is for the try that leads.
func (g *Gate) endWatch(w *watch, result *Result) {
	g.mu.Lock()
	if g.watches[w.key] == w {
		delete(g.watches, w.key)
	}
	g.mu.Unlock()
	// The same clock tells all of a node's tasks when their own reads are due.
	due := !w.began.Add(-time.Second).Truncate(w.period).Equal(time.Now().Truncate(w.period))
	if result.Verdict == query.Answered && result.Answer.Index == w.key.index && !due {
		w.end(errUnchanged)
	} else {
		w.end(nil)
	}
}

// follow turns a try into what is left to do once the watch has ended.
func (w *watch) follow(try *Try) {
	try.Mode = query.Read
	try.Unchanged = errors.Is(context.Cause(w.ended), errUnchanged) && try.Last.Index == try.Index
}
