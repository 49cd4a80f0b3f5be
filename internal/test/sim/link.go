package sim

import (
	"slices"
	"time"
)

// link is the state of the way to the upstream.
type link string

const (
	linkOK  link = "ok"
	slow    link = "slow"
	lagging link = "lagging"
	refused link = "refused" // or answered with a 5xx by a balancer
	silent  link = "silent"
)

var links = []link{linkOK, slow, lagging, refused, silent}

func (l link) carries() bool { return l != refused && l != silent }

const (
	fastDelay, slowDelay = 20 * time.Millisecond, 1500 * time.Millisecond // each way
	// A silence this long is noticed, and loses every connection. A shorter one only delays.
	longSilence = 8 * time.Second
	// keepAlive is how long a lost connection then takes to fail.
	keepAlive = 90 * time.Second
)

// call is a request and its reply.
type call struct {
	// serve runs at the upstream. It returns the reply's arrival, or nil to block.
	serve func() (arrive func())
	fail  func()
	// listens is set for a watch of our node's.
	listens *queryID
	// irreplaceable says that its sender has to wait for it, even if it is lost.
	irreplaceable bool

	blocked, lost, over bool
	stalled             func()
}

func (s *sim) send(c *call) *call {
	s.upstream.calls = append(s.upstream.calls, c)
	s.travel(c, func() { s.serve(c) })
	return c
}

func (s *sim) travel(c *call, arrive func()) {
	delay := fastDelay
	if s.upstream.link == slow {
		delay = slowDelay
	}
	s.after(delay, func() {
		switch {
		case c.over || c.lost:
		case s.upstream.link == refused:
			s.abort(c)
		case s.upstream.link == silent:
			c.stalled = arrive
		default:
			arrive()
		}
	})
}

func (s *sim) serve(c *call) {
	arrive := c.serve()
	if c.blocked = arrive == nil; !c.blocked {
		s.travel(c, func() {
			s.hangUp(c)
			arrive()
		})
	}
}

// serveBlocked has the upstream look at its watches again.
func (s *sim) serveBlocked() {
	for _, c := range s.upstream.calls {
		if c.blocked && !c.lost && s.upstream.link.carries() {
			s.serve(c)
		}
	}
}

func (s *sim) hangUp(c *call) {
	c.over = true
	s.upstream.calls = slices.DeleteFunc(s.upstream.calls, func(other *call) bool { return other == c })
}

func (s *sim) abort(c *call) {
	if !c.over {
		s.hangUp(c)
		c.fail()
	}
}

func (s *sim) setLink(to link) {
	u := &s.upstream
	from, since := u.link, u.linkSince
	if from == to {
		return
	}
	s.agent.healthy = s.healthy()
	u.link, u.linkSince = to, s.now
	for _, k := range u.keys {
		k.onFollower = k.previous
	}
	for _, c := range slices.Clone(u.calls) {
		switch {
		case c.lost:
		case from == silent && s.now-since >= longSilence:
			c.lost = true
			s.after(keepAlive, func() { s.abort(c) })
			if c.irreplaceable {
				s.truth.stuckUntil = s.now + keepAlive
			}
		case to == refused:
			s.after(0, func() { s.abort(c) })
		case c.stalled != nil:
			s.travel(c, c.stalled)
			c.stalled = nil
		}
	}
	s.serveBlocked()
	s.probe()
}
