//go:build full

package operate

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/scenario"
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
		status, err := scenario.ReadStatus(t, s.client)
		if err == nil && !status.Cache.Durable {
			err = fmt.Errorf("not durable: %v", status.Warnings)
		}
		return err
	}

	// Full from the start, and then mended.
	s.restartAfter(func() {
		mount(0)
		t.Cleanup(func() { _ = syscall.Unmount(s.home, syscall.MNT_DETACH) })
		fill()
	}, "not-durable", "no space")
	s.rideOut(false)
	must.NoError(t, os.Remove(filler))
	scenario.Eventually(t, scenario.Patience, durable)
	s.rideOut(true)

	s.restartAfter(func() { mount(syscall.MS_REMOUNT | syscall.MS_RDONLY) }, "not-durable", "read-only")
	s.rideOut(false)

	// Filling up under a running agent. Traffic still flows.
	must.NoError(t, s.client.Stop(t.Context(), syscall.SIGTERM))
	mount(syscall.MS_REMOUNT)
	must.NoError(t, s.client.Start(t.Context()))
	scenario.Eventually(t, scenario.Patience, durable, s.refilled())
	fill()
	large := fmt.Sprintf("%050000d", 2)
	scenario.PutEverywhere(t, s.cluster, "app", large)
	scenario.Eventually(t, scenario.Patience, scenario.Rendered(large, s.tasks...), scenario.Running(2, s.tasks...), s.warns("not-durable", ""))
	must.NoError(t, os.Remove(filler))
	scenario.Eventually(t, scenario.Patience, durable)
}
