package parking

import (
	"io"
	"net"
	"slices"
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
