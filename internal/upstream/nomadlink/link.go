// Package nomadlink is the connection to the Nomad servers. It finds one that
// knows a leader, fails over, makes calls, and holds the node's credentials.
package nomadlink

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/nodetls"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// Finder looks for servers in the ways that the operator configured.
type Finder interface {
	Static() []string
	Find(context.Context) ([]string, error)
}

// Config is what a Link is made from.
type Config struct {
	*upstream.Monitor
	Finder    Finder
	FindEvery time.Duration
	Region    string
	StateDir  string          // Nomad's, which holds the node's secret
	TLS       *nodetls.Client // nil for plain RPC
	File      *durable.File
	Clock     *clock.Clock
	Log       hclog.Logger
	// Dial, if set, replaces the system's TCP.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Link is safe for concurrent use.
type Link struct {
	Config
	Node *Node
	// Reverse takes the streams that a server opens to call the client, and
	// must close them. Set it before Run.
	Reverse func(net.Conn)

	remembered *durable.Table[[]string]
	switched   wait.Signal
	accepting  sync.WaitGroup

	mu      sync.Mutex
	current *session
	found   []string
}

// New returns a Link that connects once it runs.
func New(config Config) *Link {
	if config.Dial == nil {
		config.Dial = new(net.Dialer).DialContext
	}
	return &Link{
		Config:     config,
		Node:       openNode(config.File, config.StateDir),
		remembered: durable.NewTable[[]string](config.File, durable.Servers),
	}
}

// Run keeps the Link connected until ctx ends.
func (l *Link) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { l.Monitor.Run(ctx, l.probe) })
	wg.Go(func() { l.find(ctx) })
	for ctx.Err() == nil {
		view := l.View()
		if view.Down() {
			l.Node.HeartbeatFailed()
			l.use(nil)
		}
		select {
		case <-view.Changed:
		case <-ctx.Done():
		}
	}
	wg.Wait()
	l.use(nil)
	l.accepting.Wait()
}

// Reconnect replaces the connection, as after a change of certificates.
func (l *Link) Reconnect() {
	l.use(nil)
	l.Poke()
}

// Address is the server in use, if any.
func (l *Link) Address() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == nil {
		return ""
	}
	return l.current.address
}

// Call makes one call. The error is a RemoteError if a server sent it.
func (l *Link) Call(ctx context.Context, method string, body rpcwire.Value) (rpcwire.Value, error) {
	s, err := l.session(ctx)
	if err != nil {
		return nil, err
	}
	reply, err := s.call(ctx, method, body)
	if _, remote := errors.AsType[RemoteError](err); err != nil && !remote && !errors.Is(err, rpcwire.ErrTooLarge) {
		l.Poke()
		return nil, errLost
	}
	return reply, err
}

// Stream opens a streaming call on a connection of its own.
func (l *Link) Stream(ctx context.Context) (net.Conn, error) {
	s, err := l.session(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return l.dial(ctx, s.address, rpcwire.TypeStreaming)
}

// session waits out a failover, but not an outage.
func (l *Link) session(ctx context.Context) (*session, error) {
	for {
		view := l.View()
		if view.Down() {
			return nil, l.Unreachable()
		}
		switched := l.switched.Next()
		if s := l.open(); s != nil {
			return s, nil
		}
		l.Poke()
		select {
		case <-switched:
		case <-view.Changed:
		case <-time.After(failoverWait):
			return nil, errLost
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (l *Link) open() *session {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == nil || l.current.IsClosed() {
		return nil
	}
	return l.current
}

// use replaces the session. Closing the old one fails the calls parked on it.
func (l *Link) use(s *session) {
	l.mu.Lock()
	old := l.current
	l.current = s
	l.mu.Unlock()
	if old != nil {
		_ = old.Close()
	}
	if s == nil {
		return
	}
	l.Log.Info("connected to a Nomad server", "address", s.address)
	l.switched.Broadcast()
	l.accepting.Go(func() {
		for {
			stream, err := s.Accept()
			if err != nil {
				l.Poke()
				return
			}
			l.accepting.Go(func() { l.Reverse(stream) })
		}
	})
}
