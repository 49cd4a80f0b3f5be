package httplink

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// newMonitor returns one that probes only when it is given a reason.
func newMonitor() *upstream.Monitor {
	file, booted := durable.Open(durable.Options{}), time.Now()
	clk := clock.Open(file, clock.Source{Wall: time.Now, Uptime: func() time.Duration { return time.Since(booted) }})
	m := upstream.New(upstream.ID{Kind: structs.KindVault, Name: "default"}, file, clk, hclog.NewNullLogger())
	m.SetInterval(24 * time.Hour)
	return m
}

func endpoint(t *testing.T, address string) nomadconfig.Endpoint {
	u, err := url.Parse(address)
	must.NoError(t, err)
	return nomadconfig.Endpoint{URL: u}
}

// background runs a worker until the test ends.
func background(t *testing.T, worker func(context.Context)) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		worker(t.Context())
	}()
	t.Cleanup(func() { <-done })
}

// rig is a Link whose connections are pipes to a handler, on simulated time.
type rig struct {
	*Link
	t             *testing.T
	refuse        atomic.Bool
	probesAsk     atomic.Bool        // else they succeed without a request
	connecting    chan time.Duration // how long each of the next dials takes
	dials, probes atomic.Int64
}

func simulated(t *testing.T, handler http.HandlerFunc, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Link: New(newMonitor(), endpoint(t, "http://localhost"), nil, nil), t: t, connecting: make(chan time.Duration, 8)}
		listener, server := make(pipes), &http.Server{Handler: handler}
		go func() { _ = server.Serve(listener) }()
		defer server.Close()
		r.route.lookup = func(context.Context, string) ([]string, error) { return nil, nil }
		r.route.connect = func(context.Context, string, string) (net.Conn, error) {
			if r.refuse.Load() {
				return nil, syscall.ECONNREFUSED
			}
			select {
			case took := <-r.connecting:
				time.Sleep(took)
			default:
			}
			r.dials.Add(1)
			near, far := net.Pipe()
			listener <- far
			return near, nil
		}
		background(t, func(ctx context.Context) {
			r.Run(ctx, func(ctx context.Context, send Sender) (err error) {
				if r.probes.Add(1); r.probesAsk.Load() {
					_, err = send(ctx, r.Request(http.MethodGet, "/", ""))
				}
				return err
			})
		})
		r.probed()
		test(t, r)
	})
}

// probed lets a minute pass, and reports whether there was a probe since it was last called.
func (r *rig) probed() bool {
	time.Sleep(time.Minute)
	synctest.Wait()
	return r.probes.Swap(0) > 0
}

func (r *rig) get(path string, edits ...func(*Request)) (*Reply, error) {
	request := r.Request(http.MethodGet, path, "")
	for _, edit := range edits {
		edit(&request)
	}
	return r.Send(r.t.Context(), request)
}

func blocks(r *Request) { r.Blocks = true }

type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error { close(p); return nil }
func (pipes) Addr() net.Addr { return &net.UnixAddr{} }
