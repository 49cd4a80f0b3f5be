package httplink

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nomad-holdover/holdover/internal/wait"
)

// route chooses among the addresses of a name. Go always tries them in the same
// order, and would stay with a node that takes connections but cannot serve.
type route struct {
	lookup  func(ctx context.Context, host string) ([]string, error)
	connect dialFunc
	pending atomic.Int64 // calls of dial

	mu          sync.Mutex
	best, tried string
}

func newRoute() *route {
	return &route{lookup: net.DefaultResolver.LookupHost, connect: dialer.DialContext}
}

// dialling reports whether a call or a probe waits for its connection.
func (r *route) dialling() bool { return r.pending.Load() > 0 }

// dial prefers the address at which a fresh probe last succeeded.
func (r *route) dial(ctx context.Context, network, address string) (net.Conn, error) {
	r.pending.Add(1)
	defer r.pending.Add(-1)
	return r.dialFirst(ctx, network, address, func(addresses []string) int { return slices.Index(addresses, r.best) })
}

// explore returns a way to dial the next address, for as long as probe lasts.
// reached makes the one that it connected to the preferred one.
func (r *route) explore(probe context.Context) (dial dialFunc, reached func()) {
	var found string
	dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := wait.Within(ctx, probe) // Go goes on dialling for a request that has ended
		defer cancel()
		conn, err := r.dialFirst(ctx, network, address, func(addresses []string) int {
			return (slices.Index(addresses, r.tried) + 1) % len(addresses)
		})
		if err == nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			found = hostOf(conn)
		}
		return conn, err
	}
	return dial, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.best = found
	}
}

// dialFirst dials the address that pick names, and then the usual way.
func (r *route) dialFirst(ctx context.Context, network, address string, pick func([]string) int) (net.Conn, error) {
	var addresses []string
	host, port, err := net.SplitHostPort(address)
	if err == nil && network != "unix" {
		if addresses, err = r.lookup(ctx, host); err != nil {
			return nil, err
		}
	}
	switch len(addresses) {
	case 0:
		return r.connect(ctx, network, address)
	case 1:
		return r.connect(ctx, network, net.JoinHostPort(addresses[0], port))
	}

	slices.Sort(addresses)
	r.mu.Lock()
	i := pick(addresses)
	if i >= 0 {
		r.tried = addresses[i]
	}
	r.mu.Unlock()
	if i >= 0 {
		if conn, err := r.connect(ctx, network, net.JoinHostPort(addresses[i], port)); err == nil {
			return conn, nil
		}
	}
	conn, err := r.connect(ctx, network, address)
	if err == nil && i < 0 {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.tried = hostOf(conn)
	}
	return conn, err
}

func hostOf(conn net.Conn) string {
	host, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	return host
}
