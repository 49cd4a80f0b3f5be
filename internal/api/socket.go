package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	socketName = "api.sock"

	// maxSocketPath is the room in a sockaddr_un, less the final NUL.
	maxSocketPath = 107
)

// Listen opens the socket in dir, which only this user may be able to enter.
// It replaces a socket that a killed agent left; closing it removes the file.
func Listen(dir string) (net.Listener, error) {
	path := filepath.Join(dir, socketName)
	if conn, err := dial(context.Background(), dir); err == nil {
		_ = conn.Close()
		return nil, fmt.Errorf("another agent answers on %s; stop it, or use another data_dir", path)
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("removing the last agent's socket: %w", err)
	}

	address, release, err := socketAddress(dir)
	if err != nil {
		return nil, fmt.Errorf("listening on %s: %w", path, err)
	}
	inner, err := net.Listen("unix", address)
	if err != nil {
		release()
		return nil, fmt.Errorf("listening on %s: %w", path, err)
	}
	l := listener{inner, release}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(fmt.Errorf("making the socket private: %w", err), l.Close())
	}
	return l, nil
}

// listener keeps its address valid until Close has unlinked the socket by it.
type listener struct {
	net.Listener
	release func()
}

func (l listener) Close() error {
	defer l.release()
	return l.Listener.Close()
}

func dial(ctx context.Context, dir string) (net.Conn, error) {
	address, release, err := socketAddress(dir)
	if err != nil {
		return nil, err
	}
	defer release()
	return new(net.Dialer).DialContext(ctx, "unix", address)
}

// socketAddress names the socket within the kernel's limit, if need be through
// a descriptor of its directory. The name holds until release is called.
func socketAddress(dir string) (address string, release func(), err error) {
	if path := filepath.Join(dir, socketName); len(path) <= maxSocketPath {
		return path, func() {}, nil
	}
	f, err := os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/self/fd/%d/%s", f.Fd(), socketName), func() { _ = f.Close() }, nil
}
