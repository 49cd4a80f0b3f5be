package consul

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// parked is a read of a key that has reached Consul, and waits for the test.
type parked struct {
	ctx    context.Context
	answer chan string
}

// watching is a relay to a Consul that parks each blocking query.
type watching struct {
	*rig
	arrived chan parked
}

func newWatching(t *testing.T) *watching {
	w, consul := &watching{arrived: make(chan parked, 16)}, fakeConsul()
	w.rig = newRig(t, http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		if !in.URL.Query().Has("index") {
			consul.ServeHTTP(out, in)
			return
		}
		p := parked{in.Context(), make(chan string, 1)}
		w.arrived <- p
		select {
		case text := <-p.answer:
			out.Header().Set("X-Consul-Index", "9")
			_, _ = io.WriteString(out, text)
		case <-in.Context().Done():
		}
	}))
	return w
}

func (w *watching) await(holds func() bool) {
	w.t.Helper()
	must.Wait(w.t, wait.InitialSuccess(wait.BoolFunc(holds), wait.Timeout(time.Minute), wait.Gap(time.Millisecond)))
}

// edit visits the requests that can still be joined.
func (w *watching) edit(visit func(*watch)) {
	w.relay.watches.mu.Lock()
	defer w.relay.watches.mu.Unlock()
	for _, open := range w.relay.watches.open {
		visit(open)
	}
}

func (w *watching) callers() (n int) {
	w.edit(func(open *watch) { n += open.callers })
	return n
}

// send returns what a caller gets, and a way for it to leave.
func (w *watching) send(blocks bool, patience time.Duration) (got <-chan string, leave func()) {
	ctx, leave := context.WithCancel(w.t.Context())
	request, result := w.relay.Link.Request(http.MethodGet, "/v1/kv/app", "index=5"), make(chan string, 1)
	request.Blocks = blocks
	w.Go(func(context.Context) {
		reply, err := w.relay.watches.send(ctx, servicecache.Digest{}, request, patience)
		if err != nil {
			reply = &httplink.Reply{Body: []byte(err.Error())}
		}
		result <- string(reply.Body)
	})
	return result, leave
}

func TestOnlyTheSameWatchUnderTheSameTokenIsSentAsOne(t *testing.T) {
	w := newWatching(t)
	const app = "/v1/kv/app?stale=&index=5"
	calls := [][2]string{
		{app, "a"}, {app, "a"}, {app, "a"},
		{app, "b"}, {app + "&dc=two", "a"}, {"/v1/kv/app?stale=&index=4", "a"}, {"/v1/kv/other?stale=&index=5", "a"},
	}
	replies, sent := make([]chan string, len(calls)), map[[2]string]parked{}
	for i, call := range calls {
		replies[i] = make(chan string, 1)
		w.Go(func(ctx context.Context) {
			in, out := httptest.NewRequestWithContext(ctx, http.MethodGet, call[0], nil), httptest.NewRecorder()
			in.Header.Set("X-Consul-Token", call[1])
			w.relay.ServeHTTP(out, in)
			replies[i] <- out.Body.String()
		})
		if _, again := sent[call]; !again {
			sent[call] = <-w.arrived
		}
		w.await(func() bool { return w.callers() == i+1 })
	}
	must.Eq(t, 0, len(w.arrived))
	for call, p := range sent {
		p.answer <- fmt.Sprintf(`["%s"]`, call)
	}
	for i, call := range calls {
		must.Eq(t, fmt.Sprintf(`["%s"]`, call), <-replies[i])
	}
}

func TestAWatchLastsAsLongAsAnyOfItsCallers(t *testing.T) {
	w := newWatching(t)
	first, firstLeaves := w.send(true, time.Hour)
	p := <-w.arrived
	w.edit(func(open *watch) { open.Began = open.Began.Add(-time.Minute) }) // far past the patience for a read
	second, _ := w.send(true, time.Hour)
	w.await(func() bool { return w.callers() == 2 })
	firstLeaves()
	must.Eq(t, context.Canceled.Error(), <-first)
	p.answer <- "news"
	must.Eq(t, "news", <-second)

	last, lastLeaves := w.send(true, time.Hour)
	p = <-w.arrived
	lastLeaves()
	<-last
	<-p.ctx.Done()
	must.MapEmpty(t, w.relay.watches.open)
}

func TestARequestThatMayBeStuckIsNotJoined(t *testing.T) {
	for name, c := range map[string]struct {
		blocks bool
		edit   func(*watch)
	}{
		"a watch past its wait":    {true, func(w *watch) { w.Began = w.Began.Add(-time.Hour) }},
		"a read past its patience": {false, func(w *watch) { w.Began = w.Began.Add(-time.Minute) }},
		"from before an outage":    {true, func(w *watch) { w.Epoch-- }},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWatching(t)
			old, _ := w.send(c.blocks, time.Hour)
			stuck := <-w.arrived
			w.edit(c.edit)

			next, _ := w.send(c.blocks, time.Hour)
			fresh := <-w.arrived
			stuck.answer <- "late"
			must.Eq(t, "late", <-old)
			must.Eq(t, 1, w.callers(), must.Sprint("the new one can still be joined"))
			fresh.answer <- "news"
			must.Eq(t, "news", <-next)
		})
	}
}
