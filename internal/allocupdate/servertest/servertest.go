// Package servertest joins a real Link to a Nomad server that a test plays.
package servertest

import (
	"bufio"
	"context"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/nomadlink"
	"github.com/nomad-holdover/holdover/internal/rpcwire"
	"github.com/nomad-holdover/holdover/internal/upstream"
)

// Handler answers every call but the probe. It is called concurrently.
type Handler func(method string, request rpcwire.Value) (reply rpcwire.Value, errorText string)

// Join returns a Link whose node has joined the server. Both end with the test.
func Join(t *testing.T, handle Handler) *nomadlink.Link {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must.NoError(t, err)
	log := hclog.NewNullLogger()
	file := durable.Open(durable.Options{Log: log})
	clk := clock.Open(file, clock.System())
	link := nomadlink.New(nomadlink.Config{
		Monitor: upstream.New(upstream.Servers, file, clk, log), Finder: only(listener.Addr().String()),
		Region: "global", StateDir: t.TempDir(), File: file, Clock: clk, Log: log,
	})

	s := &server{handle: handle}
	s.Go(func() { s.accept(listener, s.session) })
	s.Go(func() { link.Run(t.Context()) })
	t.Cleanup(func() {
		_ = listener.Close()
		s.Wait()
		file.Close()
	})
	must.True(t, link.Monitor.Settled(t.Context()).Up())
	link.Node.HeartbeatAccepted("node-token")
	return link
}

type only string

func (o only) Static() []string                     { return []string{string(o)} }
func (only) Find(context.Context) ([]string, error) { return nil, nil }

type server struct {
	sync.WaitGroup
	handle Handler
}

// accept serves each connection or stream, from after its type byte.
func (s *server) accept(listener net.Listener, serve func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		s.Go(func() {
			defer func() { _ = conn.Close() }()
			if _, err := io.ReadFull(conn, make([]byte, 1)); err == nil {
				serve(conn)
			}
		})
	}
}

func (s *server) session(conn net.Conn) {
	if mux, err := rpcwire.Multiplex(conn, false); err == nil {
		s.accept(mux, s.calls)
	}
}

func (s *server) calls(stream net.Conn) {
	for reader := bufio.NewReader(stream); ; {
		frame, err := rpcwire.ReadFrame(reader)
		if err != nil {
			return
		}
		if frame.Method == "Status.Leader" {
			frame.Body = rpcwire.Text("leader")
		} else {
			frame.Body, frame.Error = s.handle(frame.Method, frame.Body)
		}
		if frame.Write(stream) != nil {
			return
		}
	}
}
