package cluster

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

type linkMode int

const (
	flowing linkMode = iota
	refusing
	stalled
	errorPage
	closed
)

// A Link forwards TCP to one upstream, and can fail in the ways that networks
// do. Any mode can follow any other.
type Link struct {
	addr, target string
	tls          *tls.Config // for the error page, if the upstream speaks TLS
	workers      sync.WaitGroup
	roundTrip    atomic.Int64 // a time.Duration

	mu       sync.Mutex
	changed  *sync.Cond
	mode     linkMode
	listener net.Listener
	conns    map[*linkConn]struct{}
	accepted int
	err      error
}

type linkConn struct {
	client, upstream net.Conn
	hung, ended      bool
}

// NewLink listens on addr, which may have port 0, and forwards to target. The
// caller closes it. A cluster makes and closes its own.
func NewLink(addr, target string) (*Link, error) {
	return newLink(addr, target, nil)
}

func newLink(addr, target string, config *tls.Config) (*Link, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	l := &Link{addr: listener.Addr().String(), target: target, tls: config, conns: map[*linkConn]struct{}{}}
	l.changed = sync.NewCond(&l.mu)
	l.serve(listener)
	return l, nil
}

// Addr returns the host:port that clients dial.
func (l *Link) Addr() string { return l.addr }

// Target returns the upstream's own host:port.
func (l *Link) Target() string { return l.target }

// Flow makes the link work. Stalled connections carry on where they were.
func (l *Link) Flow() { l.set(flowing, nil) }

// Refuse resets open connections and refuses new ones.
func (l *Link) Refuse() { l.set(refusing, (*linkConn).reset) }

// Stall accepts connections but passes nothing either way, not even a close.
func (l *Link) Stall() { l.set(stalled, nil) }

// ErrorPage resets open connections and answers HTTP requests with a load
// balancer's 502 page.
func (l *Link) ErrorPage() { l.set(errorPage, (*linkConn).reset) }

// FlowNewOnly lets new connections work while those open now hang for ever, as
// they seem to after a long loss of packets.
func (l *Link) FlowNewOnly() { l.set(flowing, func(c *linkConn) { c.hung = true }) }

// Accepted returns how many connections the link has ever accepted.
func (l *Link) Accepted() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.accepted
}

// Open returns how many connections the link holds, stalled and hung included.
func (l *Link) Open() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.conns)
}

// Close ends the link. It reports if the port was ever lost after a Refuse.
func (l *Link) Close() error {
	l.set(closed, (*linkConn).reset)
	l.workers.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

func (l *Link) set(mode linkMode, each func(*linkConn)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.mode == closed {
		return
	}
	l.mode = mode

	switch listens := mode != refusing && mode != closed; {
	case !listens && l.listener != nil:
		stopListening(l.listener)
		l.listener = nil
	case listens && l.listener == nil:
		l.relisten()
	}
	if each != nil {
		for c := range l.conns {
			each(c)
		}
	}
	l.changed.Broadcast()
}

func (l *Link) relisten() {
	listener, err := net.Listen("tcp", l.addr)
	if err != nil {
		l.err = fmt.Errorf("link to %s: %w", l.target, err)
		return
	}
	l.serve(listener)
}

func (l *Link) serve(listener net.Listener) {
	l.listener = listener
	l.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.admit(&linkConn{client: client})
		}
	})
}

func (l *Link) admit(c *linkConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.listener == nil {
		c.reset()
		return
	}
	l.accepted++
	l.conns[c] = struct{}{}
	handle := l.forward
	if l.mode == errorPage {
		handle = l.writeErrorPage
	}
	l.workers.Go(func() {
		handle(c)
		l.mu.Lock()
		defer l.mu.Unlock()
		c.close()
		delete(l.conns, c)
	})
}

func (l *Link) forward(c *linkConn) {
	if !l.pass(c) {
		return
	}
	// The upstream accepts on the handshake's third leg, with the first bytes.
	time.Sleep(2 * l.oneWay())
	requests := l.readAhead(c.client)
	defer l.hangUp(c, requests)
	time.Sleep(l.oneWay())

	upstream, err := net.DialTimeout("tcp", l.target, 5*time.Second)
	if err != nil {
		return
	}
	l.mu.Lock()
	c.upstream = upstream
	ended := c.ended
	l.mu.Unlock()
	if ended {
		return
	}
	replies := l.readAhead(upstream)
	defer l.hangUp(c, replies)
	var back sync.WaitGroup
	back.Go(func() { l.pump(c, c.client, replies) })
	l.pump(c, upstream, requests)
	back.Wait()
}

func (l *Link) pump(c *linkConn, to net.Conn, from <-chan chunk) {
	for next := range from {
		time.Sleep(time.Until(next.due))
		if !l.pass(c) {
			return
		}
		err := next.err
		if errors.Is(err, io.EOF) {
			_ = to.(*net.TCPConn).CloseWrite() // the other pump notices a dead peer
			return
		}
		if err == nil {
			_, err = to.Write(next.data)
		}
		if err != nil {
			l.mu.Lock()
			c.close()
			l.mu.Unlock()
			return
		}
	}
}

// pass waits until c may carry bytes, and reports false if it never will.
func (l *Link) pass(c *linkConn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !c.ended && (c.hung || l.mode == stalled) {
		l.changed.Wait()
	}
	return !c.ended
}

func (l *Link) writeErrorPage(c *linkConn) {
	const page = "<html><body><h1>502 Bad Gateway</h1></body></html>\n"
	conn := c.client
	if l.tls != nil {
		conn = tls.Server(conn, l.tls)
	}
	// Errors are the client's loss. Nomad's RPC is not HTTP, and gets nothing.
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	request, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil {
		return
	}
	_, _ = io.Copy(io.Discard, request.Body)
	response := http.Response{
		StatusCode: http.StatusBadGateway, ProtoMajor: 1, ProtoMinor: 1, Close: true,
		Header:        http.Header{"Content-Type": {"text/html"}},
		ContentLength: int64(len(page)),
		Body:          io.NopCloser(strings.NewReader(page)),
	}
	_ = response.Write(conn)
}

// reset closes with an RST towards the client.
func (c *linkConn) reset() {
	_ = c.client.(*net.TCPConn).SetLinger(0)
	c.close()
}

func (c *linkConn) close() {
	c.ended = true
	_ = c.client.Close()
	if c.upstream != nil {
		_ = c.upstream.Close()
	}
}

// Links is several links that change together.
type Links []*Link

// Flow calls [Link.Flow] on each.
func (ls Links) Flow() { ls.each((*Link).Flow) }

// Refuse calls [Link.Refuse] on each.
func (ls Links) Refuse() { ls.each((*Link).Refuse) }

// Stall calls [Link.Stall] on each.
func (ls Links) Stall() { ls.each((*Link).Stall) }

// FlowNewOnly calls [Link.FlowNewOnly] on each.
func (ls Links) FlowNewOnly() { ls.each((*Link).FlowNewOnly) }

func (ls Links) each(change func(*Link)) {
	for _, l := range ls {
		change(l)
	}
}
