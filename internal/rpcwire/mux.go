package rpcwire

import (
	"encoding/binary"
	"io"
	"net"

	"github.com/hashicorp/yamux"
)

// Multiplex starts yamux on a connection whose type byte has passed.
func Multiplex(conn net.Conn, dialled bool) (*yamux.Session, error) {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	if dialled {
		return yamux.Client(&joinedWrites{Conn: conn}, config)
	}
	// The client is on this machine, and may be slow but is never cut off.
	config.EnableKeepAlive = false
	return yamux.Server(&joinedWrites{Conn: conn}, config)
}

// joinedWrites sends a yamux data frame as one packet. yamux writes the header
// and the data apart, which doubles the system calls of every RPC. It writes
// from one goroutine only.
type joinedWrites struct {
	net.Conn
	pending []byte
}

func (c *joinedWrites) Write(p []byte) (int, error) {
	const headerSize, typeData = 12, 0
	if len(c.pending) > 0 {
		frame := append(c.pending, p...)
		c.pending = frame[:0]
		if _, err := c.Conn.Write(frame); err != nil {
			return 0, err
		}
		return len(p), nil
	}
	if len(p) == headerSize && p[1] == typeData && binary.BigEndian.Uint32(p[8:]) > 0 {
		c.pending = append(c.pending, p...)
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// Splice copies both ways until both sides have finished, and closes them.
func Splice(a, b net.Conn) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		pipe(a, b)
	}()
	pipe(b, a)
	<-done
	_, _ = a.Close(), b.Close()
}

func pipe(to, from net.Conn) {
	_, err := io.Copy(to, from)
	if half, ok := to.(interface{ CloseWrite() error }); ok && err == nil {
		_ = half.CloseWrite()
	} else {
		_ = to.Close() // on a yamux stream this too closes only our half
	}
	if err != nil {
		_ = from.Close()
	}
}
