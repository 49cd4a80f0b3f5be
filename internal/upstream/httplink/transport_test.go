package httplink

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/upstream/nodetls"
)

// serveAt starts a server that answers with its name, unless it is sealed.
func serveAt(t *testing.T, network, address, name string) (_ *httptest.Server, sealed *atomic.Bool) {
	listener, err := net.Listen(network, address)
	must.NoError(t, err)
	sealed = new(atomic.Bool)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		if sealed.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		if in.URL.IsAbs() {
			_, _ = io.WriteString(w, "by ")
		}
		_, _ = io.WriteString(w, name)
	})}}
	server.Start()
	t.Cleanup(server.Close)
	return server, sealed
}

func answerer(t *testing.T, l *Link) string {
	t.Helper()
	reply, err := l.Send(t.Context(), l.Request(http.MethodGet, "/", ""))
	must.NoError(t, err)
	return string(reply.Body)
}

func probing(t *testing.T, l *Link) {
	background(t, func(ctx context.Context) {
		l.Run(ctx, func(ctx context.Context, send Sender) error {
			reply, err := send(ctx, l.Request(http.MethodGet, "/", ""))
			if err == nil && reply.Busy() {
				return errors.New("sealed")
			}
			return err
		})
	})
	l.Settled(t.Context())
}

func TestTrafficMovesToTheAddressThatCanServe(t *testing.T) {
	one, oneSealed := serveAt(t, "tcp", "127.0.0.1:0", "one")
	_, port, _ := net.SplitHostPort(one.Listener.Addr().String())
	two, _ := serveAt(t, "tcp", "127.0.0.2:"+port, "two")
	l := New(newMonitor(), endpoint(t, one.URL), nil, nil)
	l.route.lookup = func(context.Context, string) ([]string, error) { return []string{"127.0.0.2", "127.0.0.1"}, nil }
	probing(t, l)
	must.Eq(t, "one", answerer(t, l))

	oneSealed.Store(true)
	must.True(t, l.Confirm(t.Context()).Up())
	must.Eq(t, "two", answerer(t, l))

	oneSealed.Store(false)
	l.Reconnect()
	must.Eq(t, "two", answerer(t, l))
	two.Close()
	must.Eq(t, "one", answerer(t, l))
}

func TestASocketIsReachedDirectlyAndAnAddressThroughItsProxy(t *testing.T) {
	direct, _ := serveAt(t, "tcp", "127.0.0.1:0", "direct")
	proxy, _ := serveAt(t, "tcp", "127.0.0.1:0", "proxy")
	target := endpoint(t, direct.URL)
	l := New(newMonitor(), target, nil, endpoint(t, proxy.URL).URL)
	must.Eq(t, "by proxy", answerer(t, l))
	sent, received := l.Bytes()
	must.Positive(t, min(sent, received))

	target.Socket = filepath.Join(t.TempDir(), "s")
	serveAt(t, "unix", target.Socket, "socket")
	l = New(newMonitor(), target, nil, endpoint(t, proxy.URL).URL)
	must.Eq(t, "socket", answerer(t, l))
	must.Eq(t, "unix://"+target.Socket, l.Address())
}

func TestACertificateIsCheckedAgainstTheHostOrTheConfiguredName(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(byPath))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	for name, good := range map[string]bool{"": true, "example.com": true, "other.test": false} {
		node, err := nodetls.NewClient(nomadconfig.TLS{CAPEM: ca, ServerName: name})
		must.NoError(t, err)
		l := New(newMonitor(), endpoint(t, server.URL), node, nil)
		probing(t, l)
		if must.Eq(t, good, l.View().Up(), must.Sprint(name)); !good {
			must.StrHasPrefix(t, "TLS failure: ", l.View().Cause)
		}

		// Go makes the handshake itself in a tunnel through a proxy, with these settings.
		conn, err := tls.Dial("tcp", server.Listener.Addr().String(), l.traffic.TLSClientConfig)
		if must.Eq(t, good, err == nil, must.Sprint(name)); good {
			must.NoError(t, conn.Close())
		}
	}
}

func TestTrafficLeavesAConnectionThatAnswersBadlyOrHasGoneSilent(t *testing.T) {
	for name, c := range map[string]struct{ hangs, heard, leaves bool }{
		"it answers badly": {heard: true, leaves: true},
		"it is silent":     {hangs: true, leaves: true},
		"it is only slow":  {hangs: true, heard: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
				_, _ = io.WriteString(w, in.RemoteAddr)
			}))
			t.Cleanup(server.Close)
			l := New(newMonitor(), endpoint(t, server.URL), nil, nil)
			var probes atomic.Int64
			background(t, func(ctx context.Context) {
				l.Run(ctx, func(ctx context.Context, send Sender) (err error) {
					switch n := probes.Add(1); {
					case n == 2: // on the connection in use
						if c.hangs {
							<-ctx.Done()
						}
						return errors.New("sealed")
					case n == 3 && c.heard: // on a fresh one
						_, _ = l.Send(ctx, l.Request(http.MethodGet, "/", ""))
					}
					_, err = send(ctx, l.Request(http.MethodGet, "/", ""))
					return err
				})
			})
			l.Settled(t.Context())
			first := answerer(t, l)
			must.True(t, l.Confirm(t.Context()).Up())
			must.Eq(t, c.leaves, first != answerer(t, l))
		})
	}
}

func TestFreshProbesVisitEveryAddressInTurn(t *testing.T) {
	first, _ := serveAt(t, "tcp", "127.0.0.1:0", "")
	_, port, _ := net.SplitHostPort(first.Listener.Addr().String())
	serveAt(t, "tcp", "127.0.0.2:"+port, "")
	serveAt(t, "tcp", "127.0.0.3:"+port, "")
	addresses := []string{"127.0.0.1", "127.0.0.2", "127.0.0.3"}
	r := route{connect: dialer.DialContext, lookup: func(context.Context, string) ([]string, error) {
		addresses = append(addresses[1:], addresses[0]) // as round-robin DNS does
		return slices.Clone(addresses), nil
	}}
	for _, want := range []string{"127.0.0.1", "127.0.0.2", "127.0.0.3", "127.0.0.1"} {
		dial, _ := r.explore(t.Context())
		conn, err := dial(t.Context(), "tcp", first.Listener.Addr().String())
		must.NoError(t, err)
		must.Eq(t, want, hostOf(conn))
		must.NoError(t, conn.Close())
	}
}

func TestARefusalIsNoTLSFailure(t *testing.T) {
	server, _ := serveAt(t, "tcp", "127.0.0.1:0", "")
	server.Close()
	node, err := nodetls.NewClient(nomadconfig.TLS{SkipVerify: true})
	must.NoError(t, err)
	l := New(newMonitor(), endpoint(t, "https://"+server.Listener.Addr().String()), node, nil)
	probing(t, l)
	must.StrContains(t, l.View().Cause, "refused")
	must.StrNotContains(t, l.View().Cause, "TLS")
}
