package agent

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
)

// follower notices a reload that went round us: PUT /v1/agent/reload, from Nomad
// 2.0.3, or a SIGHUP to Nomad's own PID. Nomad then reads our copies, which lack
// the operator's edits, and takes certificates that the relays do not have.
//
// The only sign is that it reads its files, in an order in which no backup does.
// It does so after our own reloads too, so that counts only if there is something
// that we have not tried to load.
type follower struct {
	args  []string
	tried atomic.Pointer[[sha256.Size]byte]
	due   chan struct{}
}

func newFollower(args []string) *follower {
	f := &follower{args: args, due: make(chan struct{}, 1)}
	f.note()
	return f
}

// note comes before each reload.
func (f *follower) note() { f.tried.Store(new(f.inputs())) }

// inputs stands for all that a reload would read.
func (f *follower) inputs() [sha256.Size]byte {
	config, err := nomadconfig.Load(f.args, os.Environ())
	if err != nil {
		return sha256.Sum256([]byte(err.Error()))
	}
	var paths []string
	for _, tls := range tlsSettings(config) {
		if tls != nil {
			paths = append(paths, tls.CAFile, tls.CertFile, tls.KeyFile)
			if tls.CAPath != "" {
				roots, _ := os.ReadDir(tls.CAPath) // as below
				for _, root := range roots {
					paths = append(paths, filepath.Join(tls.CAPath, root.Name()))
				}
			}
		}
	}
	slices.Sort(paths)
	all := sha256.New()
	_, _ = fmt.Fprintf(all, "%q", config.Site.Secrets)
	for _, path := range append(config.Files(), paths...) {
		content, _ := os.ReadFile(path) // the reload says what cannot be read
		_, _ = fmt.Fprintf(all, "%q %d %s", path, len(content), content)
	}
	return [sha256.Size]byte(all.Sum(nil))
}

// watch returns the worker that signals on due once those files have been read in
// that order. It watches their folder, since they are replaced.
func (f *follower) watch(reads []string) (func(context.Context), error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	events := os.NewFile(uintptr(fd), "inotify")
	// Without the opens between them, the kernel would fold equal events into one.
	dir := filepath.Dir(reads[0])
	if _, err := unix.InotifyAddWatch(fd, dir, unix.IN_OPEN|unix.IN_CLOSE_NOWRITE); err != nil {
		return nil, errors.Join(os.NewSyscallError("inotify_add_watch", err), events.Close())
	}
	return func(ctx context.Context) {
		context.AfterFunc(ctx, func() { _ = events.Close() })
		batch, latest := make([]byte, 4096), make([]string, len(reads))
		for {
			n, err := events.Read(batch)
			if err != nil {
				return
			}
			for _, name := range closed(batch[:n]) {
				path := filepath.Join(dir, name)
				if !slices.Contains(reads, path) {
					continue
				}
				if latest = append(latest[1:], path); slices.Equal(latest, reads) && f.inputs() != *f.tried.Load() {
					select {
					case f.due <- struct{}{}:
					default:
					}
				}
			}
		}
	}, nil
}

// closed returns the files that a batch of inotify events says were read.
func closed(batch []byte) (names []string) {
	const header = unix.SizeofInotifyEvent // the watch, the mask, a cookie and the length of the name
	for len(batch) >= header {
		end := header + int(binary.NativeEndian.Uint32(batch[header-4:]))
		if binary.NativeEndian.Uint32(batch[4:])&unix.IN_CLOSE_NOWRITE != 0 {
			names = append(names, string(bytes.TrimRight(batch[header:end], "\x00")))
		}
		batch = batch[end:]
	}
	return names
}
