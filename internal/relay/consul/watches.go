package consul

import (
	"context"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// watches sends identical queries under the same token as one. Twenty tasks
// that watch one key then cost the link, and Consul's limit on connections, what
// one does.
type watches struct {
	link *httplink.Link

	mu   sync.Mutex
	open map[watchKey]*watch
}

type watchKey struct {
	query  servicecache.Digest // with its token
	params string              // with its index and wait
}

// watch is one request, which lasts as long as any of its callers.
type watch struct {
	*upstream.Call[sent]
	callers int
}

type sent struct {
	reply *httplink.Reply
	err   error
}

// send joins the same request if one is under way, and is not overdue after
// patience or from before an outage.
func (w *watches) send(ctx context.Context, query servicecache.Digest, request httplink.Request, patience time.Duration) (*httplink.Reply, error) {
	key, view := watchKey{query, request.URL.RawQuery}, w.link.View()
	if !request.Blocks {
		patience = view.Patience()
	}
	w.mu.Lock()
	joined := w.open[key]
	if joined == nil || joined.Ended() || joined.Epoch < view.Epoch || time.Since(joined.Began) >= patience {
		joined = &watch{Call: upstream.Start(w.link.Monitor, func(ctx context.Context) (s sent) {
			s.reply, s.err = w.link.Send(ctx, request)
			return s
		})}
		w.open[key] = joined
	}
	joined.callers++
	w.mu.Unlock()
	defer w.leave(key, joined)

	if !wait.For(ctx, wait.Forever, joined.Done) {
		return nil, ctx.Err()
	}
	return joined.Result.reply, joined.Result.err
}

func (w *watches) leave(key watchKey, left *watch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if left.callers--; left.callers > 0 {
		return
	}
	if left.Cancel(); w.open[key] == left {
		delete(w.open, key)
	}
}
