package agent

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/nomad-holdover/holdover/client/allocrunner"
)

type callerKey struct{}

// caller is the other end of a connection to a relay.
type caller struct {
	conn    net.Conn
	once    sync.Once
	isNomad bool
}

func withCaller(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, callerKey{}, &caller{conn: conn})
}

// fromNomad reports whether a request is surely Nomad's own. For a task in the service
// mesh, Nomad also carries the task's calls.
func (n *node) fromNomad(ctx context.Context) bool {
	c, ok := ctx.Value(callerKey{}).(*caller)
	if !ok || slices.ContainsFunc(n.tasks.Allocs(), func(a *allocrunner.Alloc) bool { return n.watch.Workload(a.ID).Mesh }) {
		return false
	}
	c.once.Do(func() { c.isNomad = dialedBy(c.conn, int(n.nomadPID.Load())) })
	return c.isNomad
}

// dialedBy reports whether a process has the other end of a local connection.
func dialedBy(conn net.Conn, pid int) bool {
	if wrapped, ok := conn.(interface{ NetConn() net.Conn }); ok {
		return dialedBy(wrapped.NetConn(), pid)
	}
	if local, ok := conn.(*net.UnixConn); ok {
		var peer *unix.Ucred
		if raw, err := local.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
		}
		return peer != nil && int(peer.Pid) == pid
	}
	socket, dir := socketOf(conn), fmt.Sprintf("/proc/%d/fd/", pid)
	files, _ := os.ReadDir(dir) // what cannot be read is not Nomad's
	return socket != "" && slices.ContainsFunc(files, func(file os.DirEntry) bool {
		target, _ := os.Readlink(dir + file.Name())
		return target == socket
	})
}

// socketOf returns how /proc names the other end of a connection on loopback.
func socketOf(conn net.Conn) string {
	from, _ := conn.RemoteAddr().(*net.TCPAddr)
	to, _ := conn.LocalAddr().(*net.TCPAddr)
	table, err := os.Open("/proc/net/tcp")
	if err != nil {
		return ""
	}
	defer table.Close()
	const inode = 9
	for rows := bufio.NewScanner(table); from != nil && to != nil && rows.Scan(); {
		row := strings.Fields(rows.Text())
		if len(row) > inode && strings.HasSuffix(row[1], fmt.Sprintf(":%04X", from.Port)) && strings.HasSuffix(row[2], fmt.Sprintf(":%04X", to.Port)) {
			return "socket:[" + row[inode] + "]"
		}
	}
	return ""
}
