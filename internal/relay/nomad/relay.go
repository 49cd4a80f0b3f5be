// Package nomad stands in for the Nomad servers towards the client.
//
// It carries every call and stream both ways, keeps the client from learning
// the servers' real addresses, and sends template queries through the gate.
// Calls that need more than that are handled by other packages, which the agent
// attaches with Handle and HandleNode.
package nomad

import (
	"context"
	"crypto"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/gate/adopt"
	"github.com/nomad-holdover/holdover/internal/site"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const greetingTimeout = 10 * time.Second

// Handler answers one call. Its context ends when the caller disconnects.
type Handler func(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error)

// Config is what a Relay is made from.
type Config struct {
	Listener net.Listener
	TLS      *tls.Config // nil for plain RPC
	Link     *nomadlink.Link
	Gate     *gate.Gate
	Tasks    *allocrunner.Registry
	Adopter  *adopt.Adopter
	// Site, if set, is laid over the answers in Cache.
	Site  *site.Site
	Cache *servicecache.Cache
	// Local, if set, may take any call for itself.
	Local func(method string, request rpcwire.Value) (_ rpcwire.Value, taken bool, _ error)
	// Registers, if set, is shown the node in each of the client's registrations.
	Registers func(node rpcwire.Value)
}

// Relay serves the client's RPC.
type Relay struct {
	Config
	anyone   map[string]Handler
	nodeOnly map[string]Handler
	merges   merges

	// client is the connection on which the node last spoke. Calls from the
	// servers carry users' tokens, so they go nowhere else.
	client    atomic.Pointer[rpcwire.Session]
	heartbeat atomic.Int64 // the Instant by which the next one is due, or zero
	accepted  atomic.Int64 // the Instant at which the servers last took one
}

// New returns a Relay, and has the Link send it the servers' calls.
func New(config Config) *Relay {
	r := &Relay{Config: config, anyone: map[string]Handler{}, nodeOnly: map[string]Handler{}}
	r.merges.followed, r.merges.hash = map[servicecache.Key]followed{}, crypto.MD5
	r.Tasks.OnForget(func(string, allocrunner.Why) { r.merges.keep(r.Tasks.Protects) })
	// The client accepts an address only if it answers a ping.
	r.Handle("Status.Ping", func(context.Context, rpcwire.Value) (rpcwire.Value, error) { return rpcwire.Map{}.Value(), nil })
	for _, method := range []string{"Node.Register", "Node.UpdateStatus"} {
		r.Handle(method, r.forwardWithoutServers(method))
		r.HandleNode(method, r.nodeHeartbeat(method))
	}
	r.Link.Reverse = r.reverse
	return r
}

// Handle sets the Handler of a method. It must be called before Run.
func (r *Relay) Handle(method string, h Handler) { r.anyone[method] = h }

// HandleNode is like Handle, for the client's own calls alone.
func (r *Relay) HandleNode(method string, h Handler) { r.nodeOnly[method] = h }

// Run serves until ctx ends.
func (r *Relay) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	defer context.AfterFunc(ctx, func() { _ = r.Listener.Close() })()
	for {
		conn, err := r.Listener.Accept()
		if err == nil {
			wg.Go(func() { r.serveConn(ctx, conn) })
		} else if errors.Is(err, net.ErrClosed) || !wait.For(ctx, 100*time.Millisecond) {
			return
		}
	}
}

func (r *Relay) serveConn(ctx context.Context, raw net.Conn) {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = raw.Close() })

	conn, kind := raw, readType(raw)
	if r.TLS != nil {
		if kind != rpcwire.TypeTLS {
			return
		}
		conn = tls.Server(raw, r.TLS)
		kind = readType(conn)
	}
	switch kind {
	case rpcwire.TypeStreaming:
		r.splice(ctx, conn)
	case rpcwire.TypeMultiplex:
		session, err := rpcwire.Multiplex(conn, false)
		if err != nil {
			return
		}
		defer func() { _ = session.Close() }()
		for {
			stream, err := session.Accept()
			if err != nil {
				return
			}
			wg.Add(1)
			go (&caller{Relay: r, session: session, stream: stream, streams: &wg}).serve(ctx)
		}
	}
}

// splice carries a streaming call from the client to a server.
func (r *Relay) splice(ctx context.Context, conn net.Conn) {
	server, err := r.Link.Stream(ctx)
	if err != nil {
		return
	}
	ctx, cancel := wait.Within(ctx, r.Link.View().Uncut())
	defer cancel()
	context.AfterFunc(ctx, func() { _ = server.Close() })
	rpcwire.Splice(conn, server)
}

// reverse carries a server's call, for logs, exec or stats, to the client.
func (r *Relay) reverse(stream net.Conn) {
	defer func() { _ = stream.Close() }()
	session := r.client.Load()
	if session == nil {
		return
	}
	// The client, like a server, stalls on a stream that lacks its type byte.
	kind := readType(stream)
	if kind == 0 {
		return
	}
	client, err := session.Open()
	if err != nil {
		return
	}
	_, _ = client.Write([]byte{kind}) // Splice meets the same error
	rpcwire.Splice(stream, client)
}

// readType returns zero if no byte comes.
func readType(conn net.Conn) byte {
	var b [1]byte
	_ = conn.SetDeadline(time.Now().Add(greetingTimeout))
	_, _ = io.ReadFull(conn, b[:])
	_ = conn.SetDeadline(time.Time{})
	return b[0]
}
