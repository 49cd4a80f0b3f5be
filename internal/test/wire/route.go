package wire

import "net/netip"

// A Route is the part of a wire's traffic that is with one upstream.
type Route struct {
	wire         *Wire
	addr, target netip.AddrPort

	losing             bool
	bytes, lost, dials int
	open               map[uint16]struct{} // by the node's port
}

// Counts is what has been put on a route, whether or not it arrived.
type Counts struct {
	Bytes int // both ways, with IP and TCP headers
	Lost  int // of those, while it was losing
	Dials int // the node's SYNs, repeats included
	Open  int // connections that the upstream has accepted, and not closed or seen reset
}

// Since returns what was added after an earlier count, and what is open now.
func (c Counts) Since(earlier Counts) Counts {
	return Counts{Bytes: c.Bytes - earlier.Bytes, Lost: c.Lost - earlier.Lost, Dials: c.Dials - earlier.Dials, Open: c.Open}
}

// Counts returns the totals so far.
func (r *Route) Counts() Counts {
	r.wire.mu.Lock()
	defer r.wire.mu.Unlock()
	return Counts{Bytes: r.bytes, Lost: r.lost, Dials: r.dials, Open: len(r.open)}
}

// Lose drops every packet, both ways, until Flow.
func (r *Route) Lose() { r.setLosing(true) }

// Flow undoes Lose.
func (r *Route) Flow() { r.setLosing(false) }

func (r *Route) setLosing(losing bool) {
	r.wire.mu.Lock()
	defer r.wire.mu.Unlock()
	r.losing = losing
}

func (r *Route) count(p packet) {
	if r.bytes += len(p); r.losing {
		r.lost += len(p)
	}
}

func (r *Route) countSent(p packet, port uint16) {
	r.count(p)
	switch {
	case p.has(flagSYN):
		r.dials++
	case p.has(flagRST) && !r.losing:
		delete(r.open, port)
	}
}

func (r *Route) countReceived(p packet, port uint16) {
	r.count(p)
	switch {
	case p.has(flagSYN):
		r.open[port] = struct{}{}
	case p.has(flagFIN | flagRST):
		delete(r.open, port)
	}
}

// Routes is several routes that change, and are counted, together.
type Routes []*Route

// Lose calls [Route.Lose] on each.
func (rs Routes) Lose() {
	for _, r := range rs {
		r.Lose()
	}
}

// Flow calls [Route.Flow] on each.
func (rs Routes) Flow() {
	for _, r := range rs {
		r.Flow()
	}
}

// Counts adds up each one's.
func (rs Routes) Counts() (total Counts) {
	for _, r := range rs {
		c := r.Counts()
		total = Counts{Bytes: total.Bytes + c.Bytes, Lost: total.Lost + c.Lost, Dials: total.Dials + c.Dials, Open: total.Open + c.Open}
	}
	return total
}
