package nomadlink

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

const (
	idleStreams = 8
	// openingStreams bounds the streams that are being opened. In a burst, the
	// other calls take over those of calls that have ended, which costs far less.
	openingStreams = 16
)

// session is one multiplexed connection to one server.
type session struct {
	*rpcwire.Session
	address string
	traffic *meter
	idle    chan *rpcwire.Stream // each carries one call at a time
	opening chan struct{}        // has an item for each stream that is being opened
	unfit   atomic.Bool          // its server is not known to have a leader
}

func (l *Link) connect(ctx context.Context, address string) (*session, error) {
	conn, socket, err := l.dial(ctx, address, rpcwire.TypeMultiplex)
	if err != nil {
		return nil, err
	}
	traffic := &meter{Conn: conn, socket: socket}
	mux, err := rpcwire.Multiplex(traffic, true, l.tune)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &session{
		Session: mux, address: address, traffic: traffic,
		idle: make(chan *rpcwire.Stream, idleStreams), opening: make(chan struct{}, openingStreams),
	}, nil
}

// tune applies the operator's rpc block. A timeout that would close the session
// can only be lengthened, since a slow session may yet answer; the probes find a
// dead one.
func (l *Link) tune(config *yamux.Config) {
	config.AcceptBacklog = cmp.Or(l.RPC.AcceptBacklog, config.AcceptBacklog)
	config.StreamCloseTimeout = cmp.Or(l.RPC.StreamCloseTimeout, config.StreamCloseTimeout)
	config.ConnectionWriteTimeout = max(l.RPC.ConnectionWriteTimeout, config.ConnectionWriteTimeout)
	if interval := l.RPC.KeepAliveInterval; interval != 0 {
		config.EnableKeepAlive, config.KeepAliveInterval = true, interval
	}
}

func (l *Link) dial(ctx context.Context, address string, kind byte) (conn, socket net.Conn, err error) {
	dialed := time.Now()
	if socket, err = l.Dial(ctx, "tcp", address); err != nil {
		return nil, nil, err
	}
	if tcp, ok := socket.(*net.TCPConn); ok && kind == rpcwire.TypeMultiplex {
		// Once we give up on a connection, the kernel must not deliver its
		// unsent writes later, after newer ones have gone another way.
		_ = tcp.SetLinger(0)
	}
	if kind == rpcwire.TypeMultiplex {
		old := l.open()
		resending := func() bool { return old.traffic.info().Unacked > 0 }
		if l.Hesitate(ctx, dialed, old != nil && old.address == address, resending); ctx.Err() != nil {
			return nil, nil, errors.Join(ctx.Err(), socket.Close())
		}
	}
	raw := l.Listen(socket)
	conn = raw
	if l.TLS != nil {
		config := l.TLS.Config()
		config.ServerName = "server." + l.Region + ".nomad"
		secured := tls.Client(raw, config)
		if _, err = raw.Write([]byte{rpcwire.TypeTLS}); err == nil {
			err = secured.HandshakeContext(ctx)
		}
		if err != nil {
			err = fmt.Errorf("TLS handshake with %s: %w", address, err)
		}
		conn = abruptTLS{secured}
	}
	if err == nil {
		_, err = conn.Write([]byte{kind})
	}
	if err != nil {
		_ = raw.Close()
		return nil, nil, err
	}
	return conn, socket, nil
}

// abruptTLS closes without a farewell, which takes 5 s on a stalled link.
type abruptTLS struct{ *tls.Conn }

func (c abruptTLS) Close() error { return c.NetConn().Close() }

func (s *session) call(ctx context.Context, method string, body rpcwire.Value) (rpcwire.Value, error) {
	st, err := s.take(ctx)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { rpcwire.Interrupt(st) })
	reply := rpcwire.Frame{Method: method, Body: body}
	if err = reply.Write(st); err == nil {
		reply, err = st.ReadFrame()
	}
	if err == nil {
		s.traffic.answered()
	}
	if !stop() || err != nil || reply.Error != "" {
		_ = st.Close()
	} else {
		s.put(st)
	}
	if err == nil && reply.Error != "" {
		return nil, RemoteError(reply.Error)
	}
	return reply.Body, err
}

func (s *session) take(ctx context.Context) (*rpcwire.Stream, error) {
	select {
	case st := <-s.idle:
		return st, nil
	default:
	}
	select {
	case st := <-s.idle:
		return st, nil
	case s.opening <- struct{}{}:
		return s.openStream(ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// openStream gives up the caller's place in opening when it is done.
func (s *session) openStream(ctx context.Context) (*rpcwire.Stream, error) {
	// Opening blocks while a stalled server leaves many streams unanswered. It
	// ends at the latest with the session, and the caller need not wait for that.
	opened, failed := make(chan *rpcwire.Stream), make(chan error, 1)
	go func() {
		defer func() { <-s.opening }()
		conn, err := s.Open()
		if err != nil {
			failed <- err
			return
		}
		// The server accepts no other stream until it has this byte.
		if _, err = conn.Write([]byte{rpcwire.TypeCalls}); err == nil {
			select {
			case opened <- conn:
				return
			case <-ctx.Done():
			}
		} else {
			failed <- err
		}
		_ = conn.Close()
	}()
	select {
	case conn := <-opened:
		return conn, nil
	case err := <-failed:
		return nil, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *session) put(st *rpcwire.Stream) {
	select {
	case s.idle <- st:
	default:
		_ = st.Close()
	}
}
