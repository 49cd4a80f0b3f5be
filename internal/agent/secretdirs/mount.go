package secretdirs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// marker is the file by which Nomad knows that it need not mount a directory.
const marker = ".nomad-mount"

// onDisk reports whether what Nomad writes to d could reach the disk. It is
// false for a task that has no directory yet, which Nomad will build.
func (d dir) onDisk(allocDir string) bool {
	task, err := openBelow(allocDir, d.allocID, d.task)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer task.Close()
	opened, err := openBelow(pathOf(task), d.name)
	if err != nil {
		return true
	}
	defer opened.Close()
	return !isTmpfs(opened)
}

// restore deletes before it mounts, so that no failure leaves plaintext hidden.
func (d dir) restore(allocDir string) error {
	task, err := openBelow(allocDir, d.allocID, d.task)
	if err != nil {
		return err
	}
	defer task.Close()
	uid, gid, err := nobody()
	if err != nil {
		return err
	}

	// The directory itself goes too, since the task may have made it a link.
	path := filepath.Join(pathOf(task), d.name)
	if err := os.RemoveAll(path); err != nil {
		return fmt.Errorf("deleting what is on the disk: %w", err)
	}
	if err := os.Mkdir(path, 0o700); err != nil {
		return err
	}
	bare, err := openBelow(pathOf(task), d.name)
	if err != nil {
		return err
	}
	defer bare.Close()
	// The task needs its directory even if the mount fails.
	if err := errors.Join(handOver(bare, uid, gid), mountTmpfs(pathOf(bare), d.sizeMB)); err != nil {
		return err
	}

	mounted, err := openBelow(pathOf(task), d.name)
	if err != nil {
		return err
	}
	defer mounted.Close()
	mark, err := os.OpenFile(filepath.Join(pathOf(mounted), marker), os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	return errors.Join(mark.Close(), handOver(mounted, uid, gid))
}

func mountTmpfs(path string, sizeMB uint64) error {
	size := fmt.Sprintf("size=%dm", sizeMB)
	err := unix.Mount("tmpfs", path, "tmpfs", unix.MS_NOEXEC, size+",noswap")
	if err != nil { // noswap came with Linux 6.4
		err = unix.Mount("tmpfs", path, "tmpfs", unix.MS_NOEXEC, size)
	}
	return os.NewSyscallError("mount", err)
}

// handOver gives a directory the owner and mode that Nomad does.
func handOver(dir *os.File, uid, gid int) error {
	return errors.Join(dir.Chmod(0o777), dir.Chown(uid, gid))
}

func nobody() (uid, gid int, err error) {
	u, err := user.Lookup("nobody")
	if err != nil {
		return 0, 0, err
	}
	uid, uidErr := strconv.Atoi(u.Uid)
	gid, gidErr := strconv.Atoi(u.Gid)
	return uid, gid, errors.Join(uidErr, gidErr)
}

// openBelow opens a directory, and follows no link below base.
func openBelow(base string, names ...string) (*os.File, error) {
	dir, err := os.Open(base)
	for _, name := range names {
		if err != nil {
			break
		}
		parent := dir
		if name != filepath.Base(name) || name == "." || !filepath.IsLocal(name) {
			dir, err = nil, fmt.Errorf("%q is not the name of a directory", name)
		} else {
			dir, err = os.OpenFile(filepath.Join(pathOf(parent), name), unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		}
		_ = parent.Close()
	}
	return dir, err
}

// pathOf names an open directory in a way that no rename or link can redirect.
func pathOf(dir *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", dir.Fd()) }

func isTmpfs(dir *os.File) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(int(dir.Fd()), &stat) == nil && stat.Type == unix.TMPFS_MAGIC
}
