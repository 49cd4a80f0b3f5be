package upstream

import (
	"errors"
	"net"
	"slices"
	"syscall"
	"time"
)

// Listen returns conn, with the Monitor listening to it.
func (m *Monitor) Listen(conn net.Conn) net.Conn { return m.Dialing()(conn) }

// Dialing returns the Listen for a dial that begins now. A probe that is late only for
// its dial says nothing against the connections that were open before.
func (m *Monitor) Dialing() (listen func(net.Conn) net.Conn) {
	generation := m.generation.Load()
	return func(conn net.Conn) net.Conn { return &heardConn{Conn: conn, monitor: m, generation: generation} }
}

// heardConn belongs to a generation. A new one begins whenever a probe fails,
// which casts doubt on all older connections until one of them is heard from.
type heardConn struct {
	net.Conn
	monitor    *Monitor
	generation int64
}

func (c *heardConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	m := c.monitor
	if n > 0 {
		m.received.Add(uint64(n))
		m.hear()
		if m.ID == Servers { // the links of the others can tell which replies are data
			m.GotData()
		}
		if below := m.silentBelow.Load(); c.generation < below {
			m.silentBelow.CompareAndSwap(below, c.generation)
		}
	}
	// An idle connection has no call that could fail.
	if err != nil && (errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ETIMEDOUT)) {
		m.Poke()
	}
	return n, err
}

func (c *heardConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.monitor.sent.Add(uint64(n))
	return n, err
}

// CloseWrite keeps a spliced stream's half close working.
func (c *heardConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// GotData calls OnData.
func (m *Monitor) GotData() {
	if m.OnData != nil {
		m.OnData()
	}
}

// Bytes returns what has passed on all connections since the agent started.
func (m *Monitor) Bytes() (sent, received uint64) { return m.sent.Load(), m.received.Load() }

func (m *Monitor) hear() { m.heard.Store(int64(time.Since(m.born))) }

// silence is the time since the last byte, or since from if that is later.
func (m *Monitor) silence(from time.Time) time.Duration {
	return min(time.Since(from), time.Since(m.born)-time.Duration(m.heard.Load()))
}

// Doubts reports whether the connections of that epoch have been silent ever
// since it ended. They may be dead without knowing it.
func (m *Monitor) Doubts(epoch int64) bool { return epoch < min(m.silentBelow.Load(), m.View().Epoch) }

// OldAreSilent reports whether no connection from before the last failed probe
// has been heard from since.
func (m *Monitor) OldAreSilent() bool { return m.silentBelow.Load() == m.generation.Load() }

// Expect is for a call that does not block, and raises suspicion if it is
// overdue. The caller stops the timer when the call has ended.
func (m *Monitor) Expect() *time.Timer {
	began, patience := time.Now(), m.View().Patience()
	return time.AfterFunc(patience, func() {
		if m.silence(began) >= patience/2 {
			m.Suspect()
		}
	})
}

// roundTrips are the last few, whose median one stall does not move.
type roundTrips struct {
	last []time.Duration
	end  time.Time
}

// Measure takes the reply to a call that was sent then, and does not block.
// Calls that overlap count once, since they all met the same delay.
func (m *Monitor) Measure(sent time.Time) {
	const kept = 5
	m.mu.Lock()
	defer m.mu.Unlock()
	t := &m.trips
	if sent.Before(t.end) {
		return
	}
	t.end = time.Now()
	t.last = append(t.last[max(len(t.last)-kept+1, 0):], t.end.Sub(sent))
	m.view.RoundTrip = slices.Sorted(slices.Values(t.last))[(len(t.last)-1)/2]
}
