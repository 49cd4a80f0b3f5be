package nomad

import (
	"context"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// Each task reads for itself after this many waits, and so learns of a permission that
// it has lost. With the longest wait added to the longest period, that is within the hour.
const (
	ownReadEvery  = 10
	longestPeriod = 45 * time.Minute
)

// watches lets tasks that wait for the same change share one request to the servers.
// All that the others learn from it is that nothing has changed. Whenever something
// may have, each reads with its own identity.
type watches struct {
	mu   sync.Mutex
	open map[watchKey]*watch
}

type watchKey struct {
	query servicecache.Digest
	index uint64
	epoch int64 // one from before an outage may never end
}

type watch struct {
	began     time.Time
	done      chan struct{}
	unchanged bool
}

// shares leaves out a list of variables, which shows each task only what it may see.
func (q *request) shares(try gate.Try) bool {
	return q.function != "nomadVarList" && !try.Direct && try.Last.Index == try.Index
}

// watch sends a blocking request, or waits for the same one of another task.
func (q *request) watch(ctx context.Context, body rpcwire.Value, try gate.Try) (rpcwire.Value, error) {
	key := watchKey{digest(q.method, body), try.Index, q.Link.View().Epoch}
	w, leads := q.watches.join(key, q.spec.Shape.Wait)
	if leads {
		reply, err := q.Link.Call(ctx, q.method, body)
		// The same clock tells all of a node's tasks when their own reads are due.
		period := min(ownReadEvery*q.spec.Shape.Wait, longestPeriod)
		due := !w.began.Add(-time.Second).Truncate(period).Equal(time.Now().Truncate(period))
		w.unchanged = err == nil && reply.Get("Index").Uint() == try.Index && reply.Get("KnownLeader").Bool() && !due
		q.watches.end(key, w)
		return reply, err
	}
	if !wait.For(ctx, wait.Forever, w.done) {
		return nil, ctx.Err()
	}
	if w.unchanged {
		return rpcwire.Value(try.Last.Body).With("KnownLeader", rpcwire.Bool(true)), nil
	}
	return q.Link.Call(ctx, q.method, body.Without("MinQueryIndex"))
}

// join returns the watch that is under way, unless that is overdue.
func (ws *watches) join(key watchKey, patience time.Duration) (_ *watch, leads bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.open[key]; w != nil && time.Since(w.began) < patience+patience/16 {
		return w, false
	}
	if ws.open == nil {
		ws.open = map[watchKey]*watch{}
	}
	ws.open[key] = &watch{began: time.Now(), done: make(chan struct{})}
	return ws.open[key], true
}

func (ws *watches) end(key watchKey, w *watch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if close(w.done); ws.open[key] == w {
		delete(ws.open, key)
	}
}
