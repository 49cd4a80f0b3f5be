package rpcwire

import (
	"io"
	"net"
)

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
