package nomadlink

import (
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// busyBytes is more than probes and heartbeats move.
const busyBytes = 4096

// meter tells a session that is silent from one that is slow. On a narrow link
// a probe queues behind a large message, and only the bytes that move show that
// the server is there.
type meter struct {
	net.Conn
	socket   net.Conn // beneath TLS
	received atomic.Uint64
	question atomic.Pointer[question]
}

// question is the first probe since the server's last reply.
type question struct {
	at              time.Time
	received, acked uint64
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.Conn.Read(p)
	m.received.Add(uint64(n))
	return n, err
}

func (m *meter) now() *question {
	return &question{time.Now(), m.received.Load(), m.info().Bytes_acked}
}

func (m *meter) asked() { m.question.CompareAndSwap(nil, m.now()) }

func (m *meter) answered() { m.question.Store(nil) }

// silence is how long a probe has gone unanswered with little moving, or zero.
func (m *meter) silence() time.Duration {
	q := m.question.Load()
	if q == nil {
		return 0
	}
	// A stalled peer's kernel also takes what we send, but leaves no backlog.
	now := m.now()
	if now.received > q.received+busyBytes || now.acked > q.acked+busyBytes && m.info().Unacked > 0 {
		m.question.CompareAndSwap(q, now)
		return 0
	}
	return time.Since(q.at)
}

func (m *meter) info() (info unix.TCPInfo) {
	socket, ok := m.socket.(syscall.Conn)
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
