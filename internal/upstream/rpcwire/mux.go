package rpcwire

import (
	"encoding/binary"
	"io"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// Session is yamux on one connection.
//
// While yamux 0.1.2 closes a session, each goroutine that waits on a stream
// spins, and starves the one that would release it: 8,000 parked queries froze
// the process for 80 s. So a Session expires its streams before yamux closes.
type Session struct {
	mux *yamux.Session

	mu      sync.Mutex
	streams map[uint32]*Stream // nil once they are expired
}

// Multiplex starts yamux on a connection whose type byte has passed.
// Each tune may change how.
func Multiplex(conn net.Conn, dialled bool, tune ...func(*yamux.Config)) (_ *Session, err error) {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	// A server is watched by our probes, and the client is on this machine.
	config.EnableKeepAlive = false
	// On these two yamux would close a session that is only slow.
	config.ConnectionWriteTimeout, config.StreamOpenTimeout = 10*time.Minute, 0
	for _, change := range tune {
		change(config)
	}
	start := yamux.Server
	if dialled {
		start = yamux.Client
	}
	s := &Session{streams: map[uint32]*Stream{}}
	s.mux, err = start(&carrier{Conn: conn, ending: s.expire, hungUp: s.hungUp}, config)
	return s, err
}

// Open starts a stream.
func (s *Session) Open() (*Stream, error) { return s.track(s.mux.OpenStream()) }

// Accept waits for the peer's next stream. Its error is why the Session ended.
func (s *Session) Accept() (*Stream, error) { return s.track(s.mux.AcceptStream()) }

// Close ends the Session, and fails every read and write on its streams.
func (s *Session) Close() error {
	s.expire()
	return s.mux.Close()
}

// IsClosed reports whether the Session has ended, or is about to.
func (s *Session) IsClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.streams == nil
}

func (s *Session) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, st := range s.streams {
		Interrupt(st)
	}
	s.streams = nil
}

func (s *Session) hungUp(id uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if st := s.streams[id]; st != nil && st.onHangUp != nil {
		st.onHangUp()
	}
}

// Interrupt fails a connection's reads and writes, those under way too.
func Interrupt(conn net.Conn) { _ = conn.SetDeadline(time.Unix(1, 0)) }

func (s *Session) track(conn *yamux.Stream, err error) (*Stream, error) {
	if err != nil {
		return nil, err
	}
	st := &Stream{Stream: conn, session: s}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.streams == nil {
		Interrupt(st)
	} else {
		s.streams[st.StreamID()] = st
	}
	return st, nil
}

// carrier is the connection under a Session. It calls ending at the first sign
// that yamux will close.
type carrier struct {
	net.Conn
	ending  func()
	drained bool
	pending []byte

	hungUp func(stream uint32)
	header []byte // as much as has been read of the next frame's
	data   int    // what is left of the last frame
}

const headerSize, typeData = 12, 0

// follow finds the frames that close a stream. yamux tells of those only through a
// read, and a goroutine for that would double the cost of a parked query.
func (c *carrier) follow(p []byte) {
	const typeWindow, closing = 1, 0x4 | 0x8 // FIN and RST
	for len(p) > 0 {
		skipped := min(c.data, len(p))
		taken := min(headerSize-len(c.header), len(p)-skipped)
		c.data, c.header, p = c.data-skipped, append(c.header, p[skipped:skipped+taken]...), p[skipped+taken:]
		if h := c.header; len(h) == headerSize {
			if h[1] == typeData {
				c.data = int(binary.BigEndian.Uint32(h[8:]))
			}
			if h[1] <= typeWindow && binary.BigEndian.Uint16(h[2:])&closing != 0 {
				c.hungUp(binary.BigEndian.Uint32(h[4:]))
			}
			c.header = h[:0]
		}
	}
}

// Read lets the last message be handled first, if it emptied the socket. Reading
// again would only hold that up by a system call that finds nothing.
func (c *carrier) Read(p []byte) (int, error) {
	if c.drained {
		runtime.Gosched()
	}
	n, err := c.Conn.Read(p)
	c.drained = n < len(p)
	c.follow(p[:n])
	return c.watch(n, err)
}

// Write sends a small data frame as one packet. yamux writes the header and the
// data apart, which doubles the system calls of every RPC. It writes from one
// goroutine only.
func (c *carrier) Write(p []byte) (int, error) {
	const small = 16 << 10
	if len(c.pending) > 0 {
		frame := append(c.pending, p...)
		c.pending = frame[:0]
		if _, err := c.watch(c.Conn.Write(frame)); err != nil {
			return 0, err
		}
		return len(p), nil
	}
	if len(p) == headerSize && p[1] == typeData {
		if length := binary.BigEndian.Uint32(p[8:]); length > 0 && length <= small {
			c.pending = append(c.pending, p...)
			return len(p), nil
		}
	}
	return c.watch(c.Conn.Write(p))
}

func (c *carrier) Close() error {
	c.ending()
	return c.Conn.Close()
}

func (c *carrier) watch(n int, err error) (int, error) {
	if err != nil {
		c.ending()
	}
	return n, err
}
