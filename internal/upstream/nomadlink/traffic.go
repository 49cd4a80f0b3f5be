package nomadlink

import (
	"net"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// busyBytes is more than probes and the server's keepalives move.
const busyBytes = 4096

// meter measures a connection's traffic. On a slow link a probe queues behind a
// large message, and only the bytes that move show that the server is there.
type meter struct {
	net.Conn
	received atomic.Uint64
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.Conn.Read(p)
	m.received.Add(uint64(n))
	return n, err
}

// watch returns a function that reports whether much has moved since.
func (m *meter) watch() (busy func() bool) {
	received, before := m.received.Load(), m.info()
	return func() bool {
		now := m.info()
		// A stalled peer's kernel also takes what we send, but leaves no backlog.
		sending := now.Bytes_acked > before.Bytes_acked+busyBytes && now.Unacked > 0
		return sending || m.received.Load() > received+busyBytes
	}
}

func (m *meter) info() (info unix.TCPInfo) {
	conn := m.Conn
	if secured, ok := conn.(abruptTLS); ok {
		conn = secured.NetConn()
	}
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return info
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if got, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				info = *got
			}
		})
	}
	return info
}
