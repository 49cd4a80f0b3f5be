package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// enterBoot runs in new mount and time namespaces, and keeps its PID, so that
// signals reach the agent. Before Linux 6.2, exec alone does not enter the latter.
const enterBoot = `mount --make-rprivate /proc &&
mount --bind "$0" /proc/sys/kernel/random/boot_id &&
exec nsenter --time=/proc/self/ns/time_for_children "$@"`

// A boot is what the kernel tells a client of its machine, from one power cut
// to the next. The zero value is this machine's own.
type boot struct {
	idFile string
	began  int64 // in seconds of this machine's uptime; 0 while the power is off
}

// end prepares the next boot of the node in dir, which must have no mounts left.
func (b *boot) end(dir string) error {
	if b.idFile == "" {
		// What the agent mounts in its namespace must be seen by the test, and by
		// the agent's next run. Private first, to share it with nothing else.
		for _, flags := range []uintptr{unix.MS_BIND, unix.MS_PRIVATE, unix.MS_SHARED} {
			if err := unix.Mount(dir, dir, "", flags, ""); err != nil {
				return fmt.Errorf("sharing the mounts under %s (NewBoots needs root): %w", dir, err)
			}
		}
	}
	*b = boot{idFile: filepath.Join(dir, "boot_id")}
	return os.WriteFile(b.idFile, []byte(newUUID()+"\n"), 0o644)
}

// enter returns the words that run a command in this boot. The first call
// switches the power on.
func (b *boot) enter() []string {
	if b.idFile == "" {
		return nil
	}
	if b.began == 0 {
		// unshare takes whole seconds. Rounding down would have the node up for
		// longer than the wall clock allows, which looks like a clock set back.
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only for an unknown clock
		time.Sleep(time.Second - time.Duration(now.Nsec))
		b.began = now.Sec + 1
	}
	return []string{
		"unshare", "--mount", "--propagation=unchanged", "--time", fmt.Sprintf("--boottime=%d", -b.began),
		"sh", "-c", enterBoot, b.idFile,
	}
}
