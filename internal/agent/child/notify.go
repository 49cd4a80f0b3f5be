package child

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"
)

const (
	notifySocketEnv = "NOTIFY_SOCKET"
	maxNotifyBytes  = 4096 // systemd's own limit
)

// notifySocket stands in for systemd's. systemd listens to a unit's main
// process only, so we repeat what Nomad says as our own.
type notifySocket struct {
	conn    *net.UnixConn
	address string
	log     hclog.Logger
	reader  sync.WaitGroup
}

func listenNotify(dir string, log hclog.Logger) (*notifySocket, error) {
	if filepath.IsAbs(dir) {
		path := filepath.Join(dir, "notify.sock")
		_ = os.Remove(path) // left by a killed run; if it stays, listening fails
		s, err := listenNotifyAt(path, log)
		if err == nil {
			return s, nil
		}
		log.Debug("using an abstract socket for Nomad's notifications", "error", err)
	}
	// A read-only disk or a long path must not keep Nomad down. Anyone can write
	// to an abstract socket, but only Nomad is believed.
	s, err := listenNotifyAt("@holdover-notify-"+rand.Text(), log)
	if err != nil {
		return nil, fmt.Errorf("opening a socket for Nomad's notifications: %w", err)
	}
	return s, nil
}

func listenNotifyAt(address string, log hclog.Logger) (*notifySocket, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var optErr error
		err := raw.Control(func(fd uintptr) {
			optErr = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1)
		})
		return errors.Join(err, optErr)
	}}
	conn, err := config.ListenPacket(context.Background(), "unixgram", address)
	if err != nil {
		return nil, err
	}
	return &notifySocket{conn: conn.(*net.UnixConn), address: address, log: log}, nil
}

// relay repeats the messages of process pid until close. Tasks can inherit the
// socket's address, so other senders are dropped. The channel is closed at the
// first READY=1.
func (s *notifySocket) relay(pid int) <-chan struct{} {
	ready := make(chan struct{})
	markReady := sync.OnceFunc(func() { close(ready) })
	s.reader.Go(func() {
		buf := make([]byte, maxNotifyBytes)
		oob := make([]byte, unix.CmsgSpace(unix.SizeofUcred)) // no room for passed descriptors
		for {
			n, oobn, _, _, err := s.conn.ReadMsgUnix(buf, oob)
			if err != nil {
				if !errors.Is(err, net.ErrClosed) {
					s.log.Error("cannot read Nomad's notifications", "error", err)
				}
				return
			}
			if sender := senderPID(oob[:oobn]); sender != pid {
				s.log.Debug("dropped a notification that is not Nomad's", "pid", sender)
				continue
			}
			message := string(buf[:n])
			if slices.Contains(strings.Split(message, "\n"), daemon.SdNotifyReady) {
				markReady() // first, since systemd may answer with a SIGHUP at once
			}
			notifySystemd(message, s.log)
		}
	})
	return ready
}

func (s *notifySocket) close() {
	_ = s.conn.Close()
	s.reader.Wait()
	if filepath.IsAbs(s.address) {
		_ = os.Remove(s.address)
	}
}

// senderPID returns the PID that the kernel attached to a message, or zero.
func senderPID(oob []byte) int {
	messages, err := unix.ParseSocketControlMessage(oob)
	if err != nil || len(messages) == 0 {
		return 0
	}
	cred, err := unix.ParseUnixCredentials(&messages[0])
	if err != nil {
		return 0
	}
	return int(cred.Pid)
}

// notifyReloaded ends a reload that Nomad never heard of. Under
// Type=notify-reload systemd waits for both messages.
func notifyReloaded(log hclog.Logger) {
	notifySystemd(daemon.SdNotifyReloading+"\n"+daemon.SdNotifyMonotonicUsec(), log)
	notifySystemd(daemon.SdNotifyReady, log)
}

// notifySystemd does nothing when we do not run under systemd.
func notifySystemd(message string, log hclog.Logger) {
	if _, err := daemon.SdNotify(false, message); err != nil {
		log.Warn("could not notify systemd", "error", err)
	}
}
