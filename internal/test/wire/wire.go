// Package wire is a network link that can be slow, congested or dead, and that
// counts what crosses it. It carries packets, so the TCP at both ends is the
// kernel's own, with its retransmissions, backoff and keep-alives.
//
// A [Wire] is one node's way to all of its upstreams, and has a [Route] to each.
// It is a tun device and some routing rules, so it needs root, iproute2, and a
// network namespace that is ours to change: see [Isolate]. It asks the kernel
// for no queueing discipline, since many are built without netem.
package wire

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// queueBytes is a modem's buffer. What does not fit in it is dropped.
	queueBytes = 32 << 10

	mostInFlight = 1 << 14 // packets
)

// A Shape is how a wire treats packets. The zero value passes them at once.
type Shape struct {
	RoundTrip time.Duration
	// BitsPerSecond, if set, is the rate of one queue, which all routes and
	// both directions share.
	BitsPerSecond int
}

// A Wire carries the packets of its routes.
type Wire struct {
	device   *device
	inFlight chan delivery
	closing  chan struct{}
	workers  sync.WaitGroup

	mu      sync.Mutex // guards the rest, and the routes' state
	routes  []*Route
	shape   Shape
	drained time.Time // when the queue will be empty
}

type delivery struct {
	packet packet
	due    time.Time
}

// New returns a wire with no routes. The caller closes it.
func New() (*Wire, error) {
	device, err := newDevice()
	if err != nil {
		return nil, err
	}
	w := &Wire{device: device, inFlight: make(chan delivery, mostInFlight), closing: make(chan struct{})}
	w.workers.Go(w.receive)
	w.workers.Go(w.deliver)
	return w, nil
}

// Route makes new connections to addr cross the wire, and end at target. Both
// are loopback host:port pairs. Whatever listens on addr no longer hears them.
func (w *Wire) Route(addr, target string) (*Route, error) {
	near, errNear := netip.ParseAddrPort(addr)
	far, errFar := netip.ParseAddrPort(target)
	if err := errors.Join(errNear, errFar); err != nil {
		return nil, err
	}
	r := &Route{wire: w, addr: near, target: far, open: map[uint16]struct{}{}}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.routes = append(w.routes, r)
	return r, w.device.divert(fmt.Sprintf("to %s ipproto tcp dport %d", near.Addr(), near.Port()))
}

// Shape takes effect from the next packet.
func (w *Wire) Shape(shape Shape) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.shape = shape
}

// Close removes the wire, and the packets that are on it.
func (w *Wire) Close() error {
	close(w.closing)
	defer w.workers.Wait()
	return w.device.close()
}

func (w *Wire) receive() {
	buffer := make([]byte, 1<<16)
	for {
		n, err := w.device.Read(buffer)
		if err != nil {
			return
		}
		p := packet(slices.Clone(buffer[:n]))
		if due, ok := w.admit(p); ok {
			select {
			case w.inFlight <- delivery{p, due}:
			default:
			}
		}
	}
}

// admit returns when the packet arrives, or false if it is lost.
func (w *Wire) admit(p packet) (time.Time, bool) {
	if !p.isTCP() {
		return time.Time{}, false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	route := w.translate(p)
	if route == nil || route.losing {
		return time.Time{}, false
	}
	sent := time.Now()
	if w.shape.BitsPerSecond > 0 {
		queued := max(w.drained.Sub(sent), 0) + w.timeToSend(len(p))
		if queued > w.timeToSend(queueBytes) {
			return time.Time{}, false
		}
		sent = sent.Add(queued)
		w.drained = sent
	}
	return sent.Add(w.shape.RoundTrip / 2), true
}

func (w *Wire) timeToSend(bytes int) time.Duration {
	return time.Duration(bytes) * 8 * time.Second / time.Duration(w.shape.BitsPerSecond)
}

// translate counts the packet, and addresses it to the other end of its route.
func (w *Wire) translate(p packet) *Route {
	from, to := p.ends()
	for _, r := range w.routes {
		switch {
		case to == r.addr:
			r.countSent(p, from.Port())
			p.readdress(netip.AddrPortFrom(w.device.node, from.Port()), r.target)
			return r
		case from == r.target:
			r.countReceived(p, to.Port())
			p.readdress(r.addr, netip.AddrPortFrom(loopback, to.Port()))
			return r
		}
	}
	return nil
}

func (w *Wire) deliver() {
	for {
		select {
		case next := <-w.inFlight:
			select {
			case <-time.After(time.Until(next.due)):
				_, _ = w.device.Write(next.packet) // one more way to lose a packet
			case <-w.closing:
				return
			}
		case <-w.closing:
			return
		}
	}
}
