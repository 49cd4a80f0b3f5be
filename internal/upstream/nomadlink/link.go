// Package nomadlink is the connection to the Nomad servers. It prefers one that
// knows a leader, fails over, makes calls, and holds the node's credentials.
package nomadlink

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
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
	RPC       nomadconfig.RPC
	StateDir  string          // Nomad's, which holds the node's secret
	TLS       *nodetls.Client // nil for plain RPC
	File      *durable.File
	Clock     *clock.Clock
	Log       hclog.Logger
	// Dial, if set, replaces the system's TCP.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

func (c Config) dialTimeout() time.Duration { return cmp.Or(c.RPC.DialTimeout, dialTimeout) }

// Link is safe for concurrent use.
type Link struct {
	Config
	index atomic.Uint64
	Node  *Node
	// Reverse takes the streams that a server opens to call the client, and
	// must close them. Set it before Run.
	Reverse func(net.Conn)

	remembered *durable.Table[[]string]
	switched   wait.Signal
	workers    sync.WaitGroup

	mu      sync.Mutex
	current *session
	found   []string
	search  *upstream.Call[error] // for a server, on behalf of calls
}

// New returns a Link that connects once it runs.
func New(config Config) *Link {
	if config.Dial == nil {
		config.Dial = (&net.Dialer{Timeout: config.dialTimeout(), KeepAlive: max(time.Minute, config.RPC.KeepAliveInterval)}).DialContext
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
	wait.Loop(ctx, wait.Forever, func(context.Context) bool {
		view := l.View()
		if view.Down() {
			l.Node.HeartbeatFailed()
		}
		if view.Drilling() {
			l.use(nil)
		}
		return true
	}, l.Changed)
	wg.Wait()
	l.use(nil)
	l.workers.Wait()
}

// Reconnect replaces the connection, as after a change of certificates.
func (l *Link) Reconnect() {
	l.use(nil)
	l.Poke()
}

// Switched returns a channel that is closed when there may be a new connection.
func (l *Link) Switched() <-chan struct{} { return l.switched.Next() }

// Address is the server in use, if any.
func (l *Link) Address() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == nil {
		return ""
	}
	return l.current.address
}

// frequent are the calls of a node at rest. Half of each is empty fields, none of which
// is a pointer that a server could tell from an absent one.
var frequent = map[string]bool{
	"Node.UpdateStatus": true, "Node.GetClientAllocs": true, "ACL.WhoAmI": true, "Variables.Read": true, "Variables.List": true,
	"ServiceRegistration.GetService": true, "ServiceRegistration.List": true,
}

// Call makes one call. The error is a RemoteError if a server sent it.
func (l *Link) Call(ctx context.Context, method string, body rpcwire.Value) (rpcwire.Value, error) {
	s, err := l.session(ctx)
	if err != nil {
		return nil, err
	}
	// The token check carries its query's index, but is answered at once.
	blocks, sent := Blocks(body) && method != "ACL.WhoAmI", time.Now()
	if !blocks {
		defer l.Expect().Stop()
	}
	if frequent[method] {
		body = body.Trimmed()
	}
	reply, err := s.call(ctx, method, body)
	_, remote := errors.AsType[RemoteError](err)
	switch {
	case err == nil && !blocks:
		l.Measure(sent)
		l.index.Store(max(l.index.Load(), reply.Get("Index").Uint()))
		fallthrough
	case err == nil:
		// A server with no leader still answers stale reads, and questions about itself.
		if !strings.HasPrefix(method, "Status.") && (!body.Get("AllowStale").Bool() || reply.Get("KnownLeader").Bool()) {
			s.unfit.Store(false)
			l.Answered()
		}
	case remote && Unanswered(err):
		l.Suspect()
	case !remote && !errors.Is(err, rpcwire.ErrTooLarge):
		return nil, errLost
	}
	return reply, err
}

// Index is about the highest that the servers have given in this run, or zero.
func (l *Link) Index() uint64 { return l.index.Load() }

// Blocks reports whether a server may hold a request.
func Blocks(request rpcwire.Value) bool { return request.Get("MinQueryIndex").Uint() > 0 }

// Try makes a call for a caller that has something to do instead if the servers
// are away. It then returns Unreachable, though the call may yet arrive.
func (l *Link) Try(ctx context.Context, call func(context.Context) (rpcwire.Value, error)) (rpcwire.Value, error) {
	return l.TryThrough(ctx, 0, call)
}

// TryThrough is Try, but waits for the call until the outage is as old as stall.
func (l *Link) TryThrough(ctx context.Context, stall time.Duration, call func(context.Context) (rpcwire.Value, error)) (rpcwire.Value, error) {
	r, ended := upstream.TryThrough(ctx, l.Monitor, stall, func(ctx context.Context) Reply { return NewReply(call(ctx)) })
	if !ended {
		return nil, l.Unreachable()
	}
	return r.Body, r.Err
}

// Reply is the result of a call.
type Reply struct {
	Body rpcwire.Value
	Err  error
}

// NewReply packs the result of a call.
func NewReply(body rpcwire.Value, err error) Reply { return Reply{body, err} }

// Stream opens a streaming call on a connection of its own.
func (l *Link) Stream(ctx context.Context) (net.Conn, error) {
	s, err := l.session(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout+l.RPC.DialTimeout)
	defer cancel()
	conn, _, err := l.dial(ctx, s.address, rpcwire.TypeStreaming)
	return conn, err
}

// session returns the open session, and failing that looks for a server,
// whatever their health. Calls share one search, and in an outage its failure
// stands for a moment.
func (l *Link) session(ctx context.Context) (*session, error) {
	view, switched := l.View(), l.switched.Next()
	if view.Drilling() {
		return nil, l.Unreachable()
	}
	if s := l.open(); s != nil {
		return s, nil
	}
	search := l.searching(view.Down())
	for wait.For(ctx, wait.Forever, switched, search.Done) {
		switched = l.switched.Next()
		if s := l.open(); s != nil {
			return s, nil
		}
		if search.Ended() {
			l.Poke()
			break
		}
	}
	return nil, l.Unreachable()
}

func (l *Link) searching(down bool) *upstream.Call[error] {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s := l.search; s == nil || s.Ended() && (!down || s.Result == nil || time.Since(s.Began) > time.Second) {
		l.search = upstream.Start(l.Monitor, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, connectTimeout+l.RPC.DialTimeout)
			defer cancel()
			return l.race(ctx)
		})
	}
	return l.search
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
func (l *Link) use(s *session) { l.useIf(s, func(*session) bool { return true }) }

// useIf is use, if s is better than the current session, which may be nil.
func (l *Link) useIf(s *session, better func(current *session) bool) (used bool) {
	l.mu.Lock()
	old := l.current
	if used = better(old); used {
		l.current = s
		if s != nil {
			l.workers.Go(func() { l.accept(s) })
		}
	}
	l.mu.Unlock()
	if used && old != nil {
		_ = old.Close()
	}
	if used && s != nil {
		l.Log.Info("connected to a Nomad server", "address", s.address)
		l.switched.Broadcast()
	}
	return used
}

// accept takes a server's calls until its session ends.
func (l *Link) accept(s *session) {
	for {
		stream, err := s.Accept()
		if err != nil {
			if l.open() == nil {
				l.Poke()
			}
			return
		}
		l.workers.Go(func() { l.Reverse(stream) })
	}
}
