//go:build full

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

// TestFullDiskThatIsFullOrReadOnly mounts a small file system, so it needs root.
func TestFullDiskThatIsFullOrReadOnly(t *testing.T) {
	t.Parallel()
	s := startDiskScenario(t)
	mount := func(flags uintptr) {
		must.NoError(t, syscall.Mount("tmpfs", s.home, "tmpfs", flags, "size=2m,mode=0700"), must.Sprint("this test must run as root"))
	}
	filler := filepath.Join(s.home, "filler")
	fill := func() { must.ErrorIs(t, os.WriteFile(filler, make([]byte, 4<<20), 0o600), syscall.ENOSPC) }
	durable := func() error {
		status, err := readStatus(t, s.client)
		if err == nil && !status.Cache.Durable {
			err = fmt.Errorf("not durable: %v", status.Warnings)
		}
		return err
	}

	// Full from the start, and then mended.
	s.restartAfter(func() {
		mount(0)
		t.Cleanup(func() { _ = syscall.Unmount(s.home, syscall.MNT_DETACH) })
		must.NoError(t, os.WriteFile(filepath.Join(s.home, "key"), []byte("0123456789abcdef"), 0o600))
		fill()
	}, "not-durable", "no space")
	s.rideOut(false)
	must.NoError(t, os.Remove(filler))
	eventually(t, patience, durable)
	s.rideOut(true)

	s.restartAfter(func() { mount(syscall.MS_REMOUNT | syscall.MS_RDONLY) }, "not-durable", "read-only")
	s.rideOut(false)

	// Filling up under a running agent. Traffic still flows.
	must.NoError(t, s.client.Stop(t.Context(), syscall.SIGTERM))
	mount(syscall.MS_REMOUNT)
	must.NoError(t, s.client.Start(t.Context()))
	eventually(t, patience, durable, s.refilled())
	fill()
	large := fmt.Sprintf("%050000d", 2)
	putEverywhere(t, s.cluster, "app", large)
	eventually(t, patience, rendered(large, s.tasks...), running(2, s.tasks...), s.warns("not-durable", ""))
	must.NoError(t, os.Remove(filler))
	eventually(t, patience, durable)
}
