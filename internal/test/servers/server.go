package servers

import (
	"bufio"
	"context"
	"errors"
	"net"
	"slices"
	"sync"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// Mode is how a Server behaves.
type Mode int

// The modes.
const (
	Healthy    Mode = iota
	Dead            // resets and refuses connections
	Stalled         // takes calls, and never answers them
	Leaderless      // knows no leader, and so answers only pings and stale reads
)

// Handler answers one call.
type Handler func(request rpcwire.Value) (rpcwire.Value, error)

// Server is one make-believe Nomad server.
type Server struct {
	Address string

	cluster *Cluster
	mu      sync.Mutex
	mode    Mode
	conns   []net.Conn
}

// Set changes the mode.
func (s *Server) Set(mode Mode) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mode = mode; mode == Dead {
		for _, conn := range s.conns {
			_ = conn.Close()
		}
		s.conns = nil
	}
}

var errRefused = errors.New("connection refused")

func (c *Cluster) dial(_ context.Context, _, address string) (net.Conn, error) {
	s := c.Server(address)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mode == Dead {
		return nil, errRefused
	}
	near, far := net.Pipe()
	s.conns = append(s.conns, far)
	c.serving.Go(func() { s.serve(far) })
	return near, nil
}

// Server returns the one with that address.
func (c *Cluster) Server(address string) *Server {
	return c.Servers[slices.IndexFunc(c.Servers, func(s *Server) bool { return s.Address == address })]
}

func (s *Server) serve(conn net.Conn) {
	defer conn.Close()
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		return
	}
	session, _ := rpcwire.Multiplex(conn, false) // fails only on a bad configuration
	defer session.Close()
	for {
		stream, err := session.Accept()
		if err != nil {
			return
		}
		s.cluster.serving.Go(func() { s.serveCalls(stream) })
	}
}

func (s *Server) serveCalls(stream net.Conn) {
	defer stream.Close()
	reader := bufio.NewReader(stream)
	_, _ = reader.ReadByte() // the stream's type
	for {
		call, err := rpcwire.ReadFrame(reader)
		if err != nil {
			return
		}
		s.mu.Lock()
		mode := s.mode
		s.mu.Unlock()
		if mode == Stalled {
			continue
		}
		if call.Body, err = s.reply(call, mode != Leaderless); err != nil {
			call.Error = err.Error()
		}
		if call.Write(stream) != nil {
			return
		}
	}
}

// errNoLeader comes at once. A real server first waits 5 s for an election.
var errNoLeader = errors.New("No cluster leader") //nolint:staticcheck // Nomad's own text

func (s *Server) reply(call rpcwire.Frame, knowsLeader bool) (rpcwire.Value, error) {
	stale := call.Body.Get("AllowStale") // every read has the field, and no write does
	switch {
	case !knowsLeader && !stale.Bool() && call.Method != "Status.Ping":
		return nil, errNoLeader
	case call.Method == "Status.Leader" && knowsLeader:
		return rpcwire.Text("leader"), nil
	case call.Method == "Status.Leader":
		return rpcwire.Text(""), nil
	}
	reply, err := s.cluster.answer(call)
	// While there is a leader, a handler may still play a server that knows none.
	if err == nil && !stale.Absent() && (!knowsLeader || reply.Get("KnownLeader").Absent()) {
		reply = reply.With("KnownLeader", rpcwire.Bool(knowsLeader))
	}
	return reply, err
}
