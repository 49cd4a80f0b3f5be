package api

import (
	"fmt"
	"net"
	"net/http"
	"os/user"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// claimHeader carries the caller's SUDO_USER, which anyone can set to anything.
const claimHeader = "X-Holdover-Sudo-User"

const uidPrefix = "uid "

// Accept gives each connection its peer's user ID, from the kernel, as its remote address.
func (l listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	peer := peerConn{Conn: conn}
	if raw, err := conn.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // without it the user is unknown
			if credentials, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				peer.name = uidPrefix + strconv.FormatUint(uint64(credentials.Uid), 10)
			}
		})
	}
	return peer, nil
}

type peerConn struct {
	net.Conn
	name string
}

func (c peerConn) RemoteAddr() net.Addr { return &net.UnixAddr{Net: "unix", Name: c.name} }

// caller names the local user behind a request.
func caller(r *http.Request) string {
	name := "an unknown user"
	if uid, ok := strings.CutPrefix(r.RemoteAddr, uidPrefix); ok {
		name = r.RemoteAddr
		if u, err := user.LookupId(uid); err == nil {
			name = u.Username
		}
	}
	if claim := r.Header.Get(claimHeader); claim != "" {
		name += fmt.Sprintf(" (claims to be %.32q)", claim)
	}
	return name
}
