package httplink

import (
	"context"
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/upstream/nodetls"
)

func TestAProbeBesideACallLeavesNoSpareConnection(t *testing.T) {
	for _, secure := range []bool{false, true} {
		var open, probes atomic.Int64
		arrived, release := make(chan struct{}), make(chan struct{})
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/stalls" {
				close(arrived)
				<-release
			}
		}))
		server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
			open.Add(map[http.ConnState]int64{http.StateNew: 1, http.StateClosed: -1}[state])
		}
		var node *nodetls.Client
		if secure {
			server.StartTLS()
			var err error
			node, err = nodetls.NewClient(nomadconfig.TLS{CAPEM: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))})
			must.NoError(t, err)
		} else {
			server.Start()
		}
		t.Cleanup(server.Close)
		l := New(newMonitor(), endpoint(t, server.URL), node, nil)
		background(t, func(ctx context.Context) {
			l.Run(ctx, func(ctx context.Context, send Sender) error {
				defer probes.Add(1)
				_, err := send(ctx, l.Request(http.MethodGet, "/", ""))
				return err
			})
		})
		l.Settled(t.Context())

		var call sync.WaitGroup
		call.Go(func() { _, _ = l.Send(t.Context(), l.Request(http.MethodGet, "/stalls", "")) })
		t.Cleanup(func() { close(release); call.Wait() })
		<-arrived
		before := probes.Load()
		l.Poke()
		must.Wait(t, wait.InitialSuccess(wait.BoolFunc(func() bool { return probes.Load() > before && open.Load() == 1 }), wait.Timeout(20*time.Second), wait.Gap(10*time.Millisecond)))
	}
}
