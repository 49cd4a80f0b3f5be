package wire

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Download is somebody else's endless download over the wire, on a route of
// its own. It returns how many bytes arrived when the context ends. Give the
// wire a rate first.
func (w *Wire) Download(ctx context.Context) (int64, error) {
	// Reno fills a queue until it overflows, and is in every kernel. The
	// machine's default may be BBR, which keeps queues short.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		failed := raw.Control(func(fd uintptr) {
			err = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
		})
		return errors.Join(failed, err)
	}}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	addr := net.JoinHostPort("127.0.0.3", port)
	if _, err := w.Route(addr, listener.Addr().String()); err != nil {
		return 0, err
	}
	receiver, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return 0, err
	}
	defer receiver.Close()
	defer context.AfterFunc(ctx, func() { _ = errors.Join(listener.Close(), receiver.Close()) })()
	sender, err := listener.Accept()
	if err != nil {
		return 0, err
	}

	var sending sync.WaitGroup
	sending.Go(func() {
		for block := make([]byte, 16<<10); ; {
			if _, err := sender.Write(block); err != nil {
				return
			}
		}
	})
	received, err := io.Copy(io.Discard, receiver)
	_ = sender.(*net.TCPConn).SetLinger(0) // or what is buffered would go on being sent
	_ = sender.Close()
	sending.Wait()
	if ctx.Err() != nil {
		return received, nil
	}
	return received, errors.Join(errors.New("the download ended early"), err)
}
