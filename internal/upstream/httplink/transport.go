package httplink

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/upstream/nodetls"
)

// dialer gives up on a connection as soon as Nomad's own clients do. Its first keepalive
// comes a little later than theirs, so that a connection which is probed needs none.
var dialer = net.Dialer{
	Timeout:         30 * time.Second,
	KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 40 * time.Second, Interval: 30 * time.Second, Count: 8},
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// NewTransport returns a way to reach an endpoint that has no Link.
func NewTransport(endpoint nomadconfig.Endpoint, node *nodetls.Client) *http.Transport {
	return newTransport(endpoint, node, nil, dialer.DialContext)
}

func (l *Link) newTransport(dial dialFunc) *http.Transport {
	return newTransport(l.endpoint, l.node, l.proxy, func(ctx context.Context, network, address string) (net.Conn, error) {
		listen := l.Dialing()
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return listen(conn), nil
	})
}

// longestUnused is how long a new connection may have been left unused. Vault closes
// one that has sent no header in 10 s, and a handshake on a slow link takes much of that.
const longestUnused = 3 * time.Second

// hesitant spares a fresh probe its handshake, if it proves needless.
func (l *Link) hesitant(probe context.Context, dial dialFunc) dialFunc {
	return pausing(dial, func(dialed time.Time) error {
		l.Hesitate(probe, dialed, true, l.route.dialling)
		return probe.Err()
	})
}

// pausing dials, pauses, and after a long pause dials again.
func pausing(dial dialFunc, pause func(dialed time.Time) error) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		dialed := time.Now()
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		connected := time.Now()
		if err := pause(dialed); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		if time.Since(connected) <= longestUnused {
			return conn, nil
		}
		_ = conn.Close() // its peer may have done so already
		return dial(ctx, network, address)
	}
}

func newTransport(endpoint nomadconfig.Endpoint, node *nodetls.Client, proxy *url.URL, dial dialFunc) *http.Transport {
	// HTTP/2 stays off: it would put every request on one connection, to hang
	// together when packets are dropped.
	t := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         dial,
		TLSHandshakeTimeout: time.Minute,
		// Watches that return together are sent again at once, and need their connections.
		MaxIdleConnsPerHost: 1024,
		// Spare ones count against Consul's limit. Probes keep one open.
		IdleConnTimeout: 40 * time.Second,
		// Each parked query has a connection, and larger bodies go around these.
		ReadBufferSize:  1024,
		WriteBufferSize: 1024,
	}
	if proxy != nil {
		t.Proxy = http.ProxyURL(proxy)
	}
	if endpoint.Socket != "" {
		t.Proxy = nil
		t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dial(ctx, "unix", endpoint.Socket)
		}
	}
	if node != nil {
		t.IdleConnTimeout = 90 * time.Second                        // a handshake costs more than a spare
		t.TLSClientConfig = node.ConfigFor(endpoint.URL.Hostname()) // for tunnels through a proxy
		t.DialTLSContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			raw, err := t.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			config := node.Config()
			if config.ServerName == "" {
				config.ServerName, _, _ = net.SplitHostPort(address)
			}
			ctx, cancel := context.WithTimeout(ctx, t.TLSHandshakeTimeout)
			defer cancel()
			conn := tls.Client(raw, config)
			if err := conn.HandshakeContext(ctx); err != nil {
				_ = raw.Close()
				return nil, err
			}
			return conn, nil
		}
	}
	return t
}
