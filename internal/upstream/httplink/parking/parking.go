// Package parking keeps HTTP requests that wait for minutes at little cost.
//
// net/http spends two goroutines and 10 kB of buffers on each request under way, and a
// node has one for every Consul and Vault query of every template. So the connection of
// a request that waits is taken from its server, and given back for the next request.
package parking

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// parkAfter spares the requests that are answered at once.
const parkAfter = 100 * time.Millisecond

// Lot has the parked connections of one relay.
type Lot struct {
	open context.Context
	// Close closes them all.
	Close context.CancelFunc
}

// NewLot returns an empty Lot.
func NewLot() *Lot {
	open, end := context.WithCancel(context.Background())
	return &Lot{open, end}
}

// Ask begins to answer a request, and returns. It has send called once, from another
// goroutine, at the latest when ctx ends because the caller has gone.
type Ask func(ctx context.Context, send func(*httplink.Reply))

// Answer is for a handler that has read its request, and has nothing more to do.
func (l *Lot) Answer(w http.ResponseWriter, in *http.Request, ask Ask) {
	ctx, hangUp := context.WithCancel(l.open)
	defer context.AfterFunc(in.Context(), hangUp)()
	r := &request{replies: make(chan *httplink.Reply), parked: make(chan struct{}), last: in.Close, hangUp: hangUp}
	ask(ctx, r.send)

	for patience := time.After(parkAfter); ; {
		select {
		case reply := <-r.replies:
			reply.Write(w)
			hangUp()
			return
		case <-patience:
			if taken, buffers, err := http.NewResponseController(w).Hijack(); err == nil {
				ahead, _ := buffers.Peek(buffers.Reader.Buffered())
				r.conn = readAhead(taken, ahead)
				r.written.Add(1)
				close(r.parked)
				go r.watch(ctx, in.Context().Value(http.ServerContextKey).(*http.Server))
				return
			}
		}
	}
}

// request is one that waits for its reply.
type request struct {
	replies chan *httplink.Reply // to its handler, until it is parked
	parked  chan struct{}
	conn    *conn
	written sync.WaitGroup
	last    bool // of its connection
	hangUp  context.CancelFunc
}

func (r *request) send(reply *httplink.Reply) {
	select {
	case r.replies <- reply:
		return
	case <-r.parked:
	}
	defer r.written.Done()
	var out bytes.Buffer
	_ = (&http.Response{
		ProtoMajor: 1, ProtoMinor: 1, StatusCode: reply.Status, Header: reply.Header, Close: r.last,
		Body: io.NopCloser(bytes.NewReader(reply.Body)), ContentLength: int64(len(reply.Body)),
	}).Write(&out) // from memory to memory
	if _, err := out.WriteTo(r.conn); err != nil || r.last {
		r.hangUp()
	}
}

// watch waits for the caller to hang up, or to send its next request.
func (r *request) watch(ctx context.Context, server *http.Server) {
	keep := context.AfterFunc(ctx, func() { _ = r.conn.Close() })
	defer r.hangUp()
	if r.conn.await() != nil {
		return
	}
	if r.written.Wait(); keep() {
		_ = server.Serve(listenerOf(r.conn)) // it fails for want of a second
	}
}
