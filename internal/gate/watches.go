package gate

import (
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
	// followers wait for its end with no goroutine.
	followers []*attempt
}

// joinWatch returns the watch for a try, which leads if there was none or that is overdue.
func (g *Gate) joinWatch(r *record, try query.Try) (_ *watch, leads bool) {
	key, wait := watchKey{r.source, r.key.Query, try.Index, try.Under.Epoch}, r.Shape.Wait
	if w := g.watches[key]; w != nil && time.Since(w.began) < wait+wait/16 {
		return w, false
	}
	w := &watch{key: key, began: time.Now(), period: min(ownReadEvery*wait, longestPeriod)}
	g.watches[key] = w
	return w, true
}

// endWatch is for the try that leads. It starts what is left to do for the others.
func (g *Gate) endWatch(w *watch, result *Result) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.watches[w.key] == w {
		delete(g.watches, w.key)
	}
	// The same clock tells all of a node's tasks when their own reads are due.
	due := !w.began.Add(-time.Second).Truncate(w.period).Equal(time.Now().Truncate(w.period))
	for _, t := range w.followers {
		t.Mode, t.Unchanged = query.Read, result.Verdict == query.Answered && result.Answer.Index == w.key.index && !due
		g.start(t)
	}
}
