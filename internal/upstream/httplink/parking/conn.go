package parking

import (
	"io"
	"net"
	"slices"
	"sync/atomic"
)

// conn is a connection with what has been read of its next request.
type conn struct {
	net.Conn
	ahead []byte
}

// readAhead does not wrap a connection twice, since it may be parked any number of times.
func readAhead(taken net.Conn, ahead []byte) *conn {
	if c, ok := taken.(*conn); ok {
		return &conn{c.Conn, slices.Concat(ahead, c.ahead)}
	}
	return &conn{taken, slices.Concat(ahead)}
}

// await returns once there is something to read.
func (c *conn) await() (err error) {
	if len(c.ahead) == 0 {
		c.ahead = make([]byte, 1)
		_, err = io.ReadFull(c.Conn, c.ahead)
	}
	return err
}

func (c *conn) Read(p []byte) (int, error) {
	if len(c.ahead) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.ahead)
	c.ahead = c.ahead[n:]
	return n, nil
}

// NetConn returns the connection within, as that of a tls.Conn does.
func (c *conn) NetConn() net.Conn { return c.Conn }

// single is a net.Listener with one connection.
type single struct {
	conn  net.Conn
	taken atomic.Bool
}

func listenerOf(conn net.Conn) net.Listener { return &single{conn: conn} }

func (s *single) Addr() net.Addr { return s.conn.LocalAddr() }

func (s *single) Accept() (net.Conn, error) {
	if s.taken.Swap(true) {
		return nil, net.ErrClosed
	}
	return s.conn, nil
}

// Close closes the connection if a server that has stopped did not take it.
func (s *single) Close() error {
	if s.taken.Swap(true) {
		return nil
	}
	return s.conn.Close()
}
