// Package httplink is the connection to an HTTP upstream, Consul or Vault. It
// tells the upstream's Monitor what it sees.
package httplink

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/nodetls"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// asideConns keeps our own requests far from Consul's limit of 200 connections
// from one address, which parked watches may have nearly used up.
const asideConns = 8

// Link is safe for concurrent use.
type Link struct {
	*upstream.Monitor
	// Vouches, if set before use, picks the replies that only a working cluster gives.
	Vouches func(Request, *Reply) bool

	endpoint nomadconfig.Endpoint
	node     *nodetls.Client
	proxy    *url.URL
	route    *route

	traffic, aside *http.Transport
	unfit          atomic.Bool  // the last probe on a connection in use failed
	begun, ended   atomic.Int64 // calls that do not block
}

// New returns a Link. node is nil without TLS, and proxy is nil to follow the
// usual environment variables.
func New(monitor *upstream.Monitor, endpoint nomadconfig.Endpoint, node *nodetls.Client, proxy *url.URL) *Link {
	l := &Link{Monitor: monitor, endpoint: endpoint, node: node, proxy: proxy, route: newRoute()}
	l.traffic, l.aside = l.newTransport(l.route.dial), l.newTransport(l.route.dial)
	l.aside.MaxConnsPerHost, l.aside.IdleConnTimeout = asideConns, time.Second
	return l
}

// Sender sends a whole request, and reads the whole reply.
type Sender func(context.Context, Request) (*Reply, error)

// Send is the Sender for all but probes. It follows no redirect, and its errors
// name no path.
func (l *Link) Send(ctx context.Context, request Request) (*Reply, error) {
	uncut := l.View().Uncut()
	if uncut.Err() != nil {
		return nil, upstream.ErrDrill
	}
	ctx, cancel := wait.Within(ctx, uncut)
	defer cancel()
	via := l.traffic
	if request.Aside {
		via = l.aside
	}
	if !request.Blocks {
		defer l.Expect().Stop()
		l.begun.Add(1)
		defer l.ended.Add(1)
	}
	reply, err := l.sendVia(ctx, via, request)
	if err == nil {
		l.noteData(request.URL, reply.Status)
	}
	switch {
	case errors.Is(err, ErrTooLarge) || errors.Is(ctx.Err(), context.Canceled):
	case err != nil:
		l.Poke()
	case l.Vouches != nil && l.Vouches(request, reply):
		l.Answered()
	case reply.Status >= http.StatusInternalServerError:
		l.Suspect()
	}
	return reply, err
}

// sendVia measures the round trip without the time that connecting takes.
func (l *Link) sendVia(ctx context.Context, via *http.Transport, request Request) (*Reply, error) {
	if request.Blocks {
		return request.send(ctx, via)
	}
	var connected time.Time
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected = time.Now() }})
	reply, err := request.send(ctx, via)
	if err == nil {
		l.Measure(connected)
	}
	return reply, err
}

// RoundTrip carries a request that is streamed through as it is.
func (l *Link) RoundTrip(request *http.Request) (*http.Response, error) {
	if l.View().Drilling() {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, upstream.ErrDrill
	}
	if request.Header.Get("Accept-Encoding") == "" {
		request = request.Clone(request.Context())
		request.Header.Set("Accept-Encoding", "identity") // or Go asks for gzip, which buffers
	}
	if !request.URL.Query().Has("index") {
		l.begun.Add(1)
		defer l.ended.Add(1)
	}
	response, err := l.traffic.RoundTrip(request)
	if err != nil && request.Context().Err() == nil {
		l.Poke()
	}
	if err == nil {
		l.noteData(request.URL, response.StatusCode)
	}
	return response, err
}

// noteData passes over server errors, and over what a local Consul agent says of itself
// even while it has no servers. Of the latter, a template can ask only for certificates.
func (l *Link) noteData(u *url.URL, status int) {
	path := strings.TrimPrefix(u.Path, strings.TrimSuffix(l.endpoint.URL.Path, "/"))
	local := strings.HasPrefix(path, "/v1/agent/") && !strings.HasPrefix(path, "/v1/agent/connect/") || strings.HasPrefix(path, "/v1/status/")
	if status < http.StatusInternalServerError && (!local || l.Kind != structs.KindConsul) {
		l.GotData()
	}
}

// Run keeps the upstream's health current until ctx ends. probe returns nil if
// the upstream can answer queries.
func (l *Link) Run(ctx context.Context, probe func(context.Context, Sender) error) {
	defer l.Reconnect()
	l.Monitor.Run(ctx, func(ctx context.Context, fresh bool) error {
		via, reached := l.traffic, func() {}
		if fresh {
			var dial dialFunc
			dial, reached = l.route.explore(ctx)
			via = l.newTransport(l.hesitant(ctx, dial))
			via.DisableKeepAlives = true
		}
		// Beside a call it takes a connection of its own, which stock Nomad would not
		// have. Only that one is closed: the others would each cost a new handshake.
		ended := l.ended.Load()
		beside := l.begun.Load() > ended
		err := probe(ctx, func(ctx context.Context, request Request) (*Reply, error) {
			request.Header.Set("User-Agent", "") // every byte counts on a metered link
			request.last = beside
			return l.sendVia(ctx, via, request)
		})
		switch {
		case !fresh && ctx.Err() == nil:
			l.unfit.Store(err != nil)
			// A call that began meanwhile has dialled another. Without TLS, all can go.
			if l.begun.Load() > ended && l.node == nil {
				l.traffic.CloseIdleConnections()
			}
		case fresh && err == nil && (l.unfit.Swap(false) || l.OldAreSilent()):
			reached()
			l.Reconnect()
		}
		if err != nil && nodetls.IsFailure(err) {
			return fmt.Errorf("TLS failure: %w", err) // which no waiting will cure
		}
		return err
	})
}

// Reconnect drops idle connections. They may be dead without knowing it, lead to
// a bad node, or hold an old certificate.
func (l *Link) Reconnect() {
	l.traffic.CloseIdleConnections()
	l.aside.CloseIdleConnections()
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
