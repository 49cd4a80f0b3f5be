// Package httplink is the connection to an HTTP upstream, Consul or Vault.
package httplink

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/nodetls"
)

var errDrill = errors.New("cut by a drill")

// Link is safe for concurrent use.
type Link struct {
	*upstream.Monitor
	// Traffic carries Nomad's requests. Probes have connections of their own, so
	// that they do not queue behind any that hang.
	Traffic, Probes http.RoundTripper

	endpoint   nomadconfig.Endpoint
	transports []*http.Transport
}

// New returns a Link. node is nil without TLS, and proxy is nil to follow the
// usual environment variables.
func New(monitor *upstream.Monitor, endpoint nomadconfig.Endpoint, node *nodetls.Client, proxy *url.URL) *Link {
	traffic, probes := NewTransport(endpoint, node, proxy), NewTransport(endpoint, node, proxy)
	return &Link{
		Monitor:    monitor,
		Traffic:    drillable{traffic, monitor},
		Probes:     probes,
		endpoint:   endpoint,
		transports: []*http.Transport{traffic, probes},
	}
}

// Run probes the upstream until ctx ends.
func (l *Link) Run(ctx context.Context, probe upstream.Probe) {
	var wg sync.WaitGroup
	defer wg.Wait()
	defer l.Reconnect()
	wg.Go(func() {
		l.Monitor.Run(ctx, func(ctx context.Context) error { return describe(probe(ctx)) })
	})
	for ctx.Err() == nil {
		view := l.View()
		if view.Down() {
			l.Reconnect()
		}
		select {
		case <-view.Changed:
		case <-ctx.Done():
		}
	}
}

// Reconnect drops idle connections. After an outage they may be dead without
// knowing it, and after a reload they hold the old certificate.
func (l *Link) Reconnect() {
	for _, t := range l.transports {
		t.CloseIdleConnections()
	}
}

// Address is the upstream's, for display.
func (l *Link) Address() string {
	if l.endpoint.Socket != "" {
		return "unix://" + l.endpoint.Socket
	}
	u := *l.endpoint.URL
	u.User = nil
	return u.String()
}

// URL returns where a request for the relay's URL in goes.
func (l *Link) URL(in *url.URL) *url.URL {
	out := *l.endpoint.URL
	out.RawPath = strings.TrimSuffix(out.EscapedPath(), "/") + in.EscapedPath()
	out.Path = strings.TrimSuffix(out.Path, "/") + in.Path
	out.RawQuery = in.RawQuery
	return &out
}

// NewTransport returns a way to reach an endpoint, with the arguments of New.
func NewTransport(endpoint nomadconfig.Endpoint, node *nodetls.Client, proxy *url.URL) *http.Transport {
	dialer := &net.Dialer{Timeout: 30 * time.Second}
	// HTTP/2 stays off: it would put every request on one connection, to hang
	// together when packets are dropped.
	t := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         dialer.DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: 16,
		IdleConnTimeout:     90 * time.Second,
		DisableCompression:  true,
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
			return dialer.DialContext(ctx, "unix", endpoint.Socket)
		}
	}
	if node != nil {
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

// drillable refuses requests during a drill, as a cut link would.
type drillable struct {
	next    http.RoundTripper
	monitor *upstream.Monitor
}

func (d drillable) RoundTrip(r *http.Request) (*http.Response, error) {
	if !d.monitor.View().Drilling() {
		return d.next.RoundTrip(r)
	}
	if r.Body != nil {
		_ = r.Body.Close()
	}
	return nil, errDrill
}

// describe tells a TLS failure, which no waiting will cure, from an outage.
func describe(err error) error {
	if err != nil && nodetls.IsFailure(err) {
		return fmt.Errorf("TLS failure: %w", err)
	}
	return err
}
