package revive

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/rundir"
)

// files keeps an allocation's directory from Nomad while Nomad destroys the
// allocation. The directory moves whole, in one rename: the mounts inside it
// move along, whereas a mount point such as alloc/logs cannot be renamed itself.
type files struct {
	home   string // where Nomad has the directory
	holder string // beside home, and only for us to enter
	aside  string // in holder, and named for the failure, since an earlier revival may have been given up
}

func (r *Reviver) filesOf(id string, rec record) files {
	holder := filepath.Join(r.AllocDir, "holdover-kept-"+id)
	return files{filepath.Join(r.AllocDir, id), holder, filepath.Join(holder, fmt.Sprint(rec.FailedAt))}
}

// setAside does nothing if the directory is aside already. The directory at home
// is then an empty one that Nomad has made since.
func (f files) setAside() error {
	if absent(f.home) || present(f.aside) {
		return nil
	}
	if err := os.MkdirAll(f.holder, 0o700); err != nil {
		return err
	}
	return f.move(f.home, f.aside)
}

// putBack comes before Nomad builds the directory, which keeps what it finds.
func (f files) putBack() error {
	if _, err := os.Lstat(f.aside); !errors.Is(err, fs.ErrNotExist) {
		if err != nil {
			return err
		}
		if err := remove(f.home); err != nil {
			return err
		}
		if err := f.move(f.aside, f.home); err != nil {
			return err
		}
	}
	_ = unix.Rmdir(f.holder) // if it is empty
	return nil
}

// forgetTurns removes the private directory of each task that never started. That has
// only Nomad's own files, and would pass for a sign that the task is rendering again.
func (f files) forgetTurns(a *allocrunner.Alloc) (err error) {
	for _, t := range a.Tasks {
		if !t.Started {
			err = errors.Join(err, remove(filepath.Join(f.home, t.Name, "private")))
		}
	}
	return err
}

// discard is for an allocation that the servers no longer list, whose directory
// Nomad would have removed.
func (f files) discard() error { return remove(f.holder) }

// move is durable when it returns.
func (f files) move(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return errors.Join(rundir.SyncDir(f.holder), rundir.SyncDir(filepath.Dir(f.holder)))
}

// present and absent are both false for a path that cannot be looked at.
func present(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func absent(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// remove unmounts first, so that it deletes nothing through a mount.
func remove(dir string) error {
	if absent(dir) {
		return nil
	}
	parent, err := filepath.EvalSymlinks(filepath.Dir(dir))
	if err != nil {
		return err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(filepath.Join(parent, filepath.Base(dir))))
	if err != nil {
		return err
	}
	for _, mount := range slices.Backward(mounts) {
		// An unmount can spread to the mount's copies, which are then not found.
		if err := unix.Unmount(mount.Mountpoint, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("unmounting %s: %w", mount.Mountpoint, err)
		}
	}
	return os.RemoveAll(dir)
}
