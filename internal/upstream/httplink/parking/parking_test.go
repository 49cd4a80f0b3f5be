package parking

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// rig is a server with one connection. A request's path is how long its reply takes.
type rig struct {
	t      *testing.T
	lot    *Lot
	server *http.Server
	conn   net.Conn
	reader *bufio.Reader

	mu             sync.Mutex
	handlers, left int
}

func run(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		r := &rig{t: t, lot: NewLot(), conn: near, reader: bufio.NewReader(near)}
		r.server = &http.Server{Handler: r, ReadHeaderTimeout: time.Minute}
		must.ErrorIs(t, r.server.Serve(listenerOf(far)), net.ErrClosed)
		test(t, r)
		r.lot.Close()
		must.NoError(t, r.server.Close())
	})
}

func (r *rig) count(n *int, more int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	*n += more
	return *n
}

func (r *rig) ServeHTTP(w http.ResponseWriter, in *http.Request) {
	r.count(&r.handlers, 1)
	defer r.count(&r.handlers, -1)
	path := in.URL.Path[1:]
	takes, _ := time.ParseDuration(path)
	r.lot.Answer(w, in, func(ctx context.Context, send func(*httplink.Reply)) {
		go func() {
			select {
			case <-time.After(takes):
			case <-ctx.Done():
				r.count(&r.left, 1)
			}
			send(&httplink.Reply{Status: http.StatusNotFound, Header: http.Header{"X-Consul-Index": {"7"}, "Content-Length": {"99"}}, Body: []byte(path)})
		}()
	})
}

func get(path, header string) string {
	return fmt.Sprintf("GET /%s HTTP/1.1\r\nHost: relay\r\n%s\r\n", path, header)
}

func (r *rig) write(text string) {
	go func() { _, _ = io.WriteString(r.conn, text) }()
	synctest.Wait()
}

func (r *rig) expect(path string) {
	r.t.Helper()
	response, err := http.ReadResponse(r.reader, nil)
	must.NoError(r.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must.NoError(r.t, err)
	must.Eq(r.t, "404 7 "+path, fmt.Sprint(response.StatusCode, " ", response.Header.Get("X-Consul-Index"), " ", string(body)))
}

func (r *rig) expectClosed() {
	r.t.Helper()
	_, err := r.reader.ReadByte()
	must.ErrorIs(r.t, err, io.EOF)
}

func TestOneConnectionCarriesRequestsThatWaitAndThatDoNot(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		for _, path := range []string{"0s", "5m", "5m", "1ms", parkAfter.String(), "0s", "24h"} {
			r.write(get(path, ""))
			r.expect(path)
			time.Sleep(time.Hour)
		}
		must.Zero(t, r.count(&r.left, 0))
	})
}

func TestARequestThatWaitsHasNoHandler(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.write(get("5m", ""))
		must.Eq(t, 1, r.count(&r.handlers, 0))
		time.Sleep(time.Second)
		must.Zero(t, r.count(&r.handlers, 0))
		r.expect("5m")
	})
}

func TestRequestsThatAreSentAheadAreAnsweredInTurn(t *testing.T) {
	for _, gap := range []time.Duration{0, time.Millisecond, time.Second} {
		run(t, func(t *testing.T, r *rig) {
			r.write(get("5m", "") + get("1m", "")[:3])
			time.Sleep(gap)
			r.write(get("1m", "")[3:] + get("0s", ""))
			r.expect("5m")
			r.expect("1m")
			r.expect("0s")
		})
	}
}

func TestACallerThatHangsUpIsNoticed(t *testing.T) {
	for _, after := range []time.Duration{0, parkAfter, time.Minute} {
		run(t, func(t *testing.T, r *rig) {
			r.write(get("5m", ""))
			time.Sleep(after)
			must.NoError(t, r.conn.Close())
			synctest.Wait()
			must.Eq(t, 1, r.count(&r.left, 0))
		})
	}
}

func TestALastRequestEndsItsConnection(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.write(get("5m", "Connection: close\r\n"))
		r.expect("5m")
		r.expectClosed()
	})
}

func TestNoConnectionOutlastsItsLotOrItsServer(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.write(get("5m", ""))
		r.expect("5m")
		r.lot.Close()
		r.expectClosed()
	})
	run(t, func(t *testing.T, r *rig) {
		r.write(get("5m", ""))
		r.expect("5m")
		must.NoError(t, r.server.Close())
		r.write(get("0s", ""))
		r.expectClosed()
	})
}

func TestAServerMayStopAsItGetsAConnectionBack(t *testing.T) {
	near, far := net.Pipe()
	listener := listenerOf(far)
	var stopping sync.WaitGroup
	stopping.Go(func() { must.NoError(t, listener.Close()) })
	if taken, err := listener.Accept(); err == nil {
		must.NoError(t, taken.Close())
	}
	stopping.Wait()
	_, err := near.Read(make([]byte, 1))
	must.ErrorIs(t, err, io.EOF)
}
