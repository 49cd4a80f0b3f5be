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
	Leaderless      // answers, but knows no leader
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
		switch {
		case mode == Stalled:
			continue
		case call.Method == "Status.Leader" && mode == Leaderless:
			call.Body = rpcwire.Text("")
		case call.Method == "Status.Leader":
			call.Body = rpcwire.Text("leader")
		case mode == Leaderless:
			call.Error = "No cluster leader"
		default:
			if call.Body, err = s.cluster.answer(call); err != nil {
				call.Error = err.Error()
			}
		}
		if call.Write(stream) != nil {
			return
		}
	}
}
