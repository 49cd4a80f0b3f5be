// Package privatedir keeps what must outlast the agent but not the machine's power.
//
// It uses each task's private/ directory. Nomad mounts that in memory, and deletes
// it with the allocation. A task can write there too, so every file is sealed, and
// no link is followed out of it. Without root the directory is on the disk, so the
// seal names the boot, and its key is then one that ends with the power.
package privatedir

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable/seal"
)

const (
	prefix = "holdover-"
	// maxFile is above the largest answer.
	maxFile = 129 << 20
	// nomadsRoom is left free for Nomad, which fails a task whose token it cannot write.
	nomadsRoom = 512 << 10
)

// Dirs is the private directories of a node's tasks. With no Sealer it keeps nothing.
type Dirs struct {
	AllocDir string
	BootID   string
	Sealer   *seal.Sealer
	// Former are keys that files may still be sealed with.
	Former []*seal.Sealer
	// BootKey, if set, takes the place of Sealer in a directory that is on the disk.
	BootKey *seal.BootKey
	Log     hclog.Logger

	mu     sync.Mutex
	warned map[servicecache.Owner]bool
}

// Write replaces a file. It reports a failure only to the log, since all that is
// lost is help after an agent restart.
func (d *Dirs) Write(task servicecache.Owner, name string, content []byte) {
	if d.Sealer == nil {
		return
	}
	err := d.in(task, func(dir *os.Root) error {
		inMemory, err := makeRoom(dir, len(content)+seal.Overhead)
		if err != nil {
			return err
		}
		sealer, err := d.sealerFor(content, inMemory)
		if err != nil {
			return err
		}
		sealed, next := sealer.Seal(d.place(task, name), content), prefix+"next"
		_ = dir.RemoveAll(next) // the exclusive create says if it is still there
		file, err := dir.OpenFile(next, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = file.Write(sealed)
		if err = errors.Join(err, file.Close()); err != nil {
			return errors.Join(err, dir.Remove(next))
		}
		return dir.Rename(next, prefix+name)
	})
	if err != nil {
		d.Remove(task, name) // an older one must not be taken for it
		d.logFailure(task, err)
	}
}

// Remove deletes a file, if it is there.
func (d *Dirs) Remove(task servicecache.Owner, name string) {
	_ = d.in(task, func(dir *os.Root) error { return dir.Remove(prefix + name) })
}

// Read returns a file that was written since the machine booted.
func (d *Dirs) Read(task servicecache.Owner, name string) (content []byte, ok bool) {
	content, _, err := d.read(task, name)
	return content, err == nil
}

func (d *Dirs) read(task servicecache.Owner, name string) (content []byte, outdated bool, err error) {
	err = d.in(task, func(dir *os.Root) error {
		file, err := dir.OpenFile(prefix+name, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || d.Sealer == nil {
			return os.ErrInvalid
		}
		if content, err = io.ReadAll(io.LimitReader(file, maxFile)); err == nil {
			content, outdated, err = d.unseal(task, name, content)
		}
		return err
	})
	return content, outdated, err
}

// Each calls visit with every file that can be read, and deletes the others. It seals
// again those of a former key, which the next start may not have.
func (d *Dirs) Each(visit func(task servicecache.Owner, name string, content []byte)) {
	allocs, _ := os.ReadDir(d.AllocDir) // there is none before the first run
	for _, alloc := range allocs {
		tasks, _ := os.ReadDir(filepath.Join(d.AllocDir, alloc.Name()))
		for _, task := range tasks {
			owner := servicecache.Owner{AllocID: alloc.Name(), Task: task.Name()}
			files, _ := os.ReadDir(filepath.Join(d.AllocDir, owner.AllocID, owner.Task, "private"))
			for _, file := range files {
				name, ours := strings.CutPrefix(file.Name(), prefix)
				if !ours {
					continue
				}
				content, outdated, err := d.read(owner, name)
				if err != nil {
					// An empty file gives nothing away, and still counts if its key comes back.
					if info, err := file.Info(); err != nil || info.Size() != seal.Overhead {
						d.Remove(owner, name)
					}
					continue
				}
				if outdated {
					d.Write(owner, name, content)
				}
				visit(owner, name, content)
			}
		}
	}
}

func (d *Dirs) in(task servicecache.Owner, do func(*os.Root) error) error {
	taskDir, err := os.OpenRoot(filepath.Join(d.AllocDir, task.AllocID))
	if err != nil {
		return err
	}
	defer taskDir.Close()
	dir, err := taskDir.OpenRoot(filepath.Join(task.Task, "private"))
	if err != nil {
		return err
	}
	defer dir.Close()
	return do(dir)
}

// makeRoom enlarges Nomad's mount, which holds 1 MB, and reports whether there is one.
func makeRoom(dir *os.Root, size int) (inMemory bool, _ error) {
	file, err := dir.Open(".")
	if err != nil {
		return false, err
	}
	defer file.Close()
	var fs unix.Statfs_t
	if err := unix.Fstatfs(int(file.Fd()), &fs); err != nil {
		return false, err
	}
	lacking := int64(size) + nomadsRoom - int64(fs.Bavail)*fs.Bsize
	if fs.Type != unix.TMPFS_MAGIC || lacking <= 0 {
		return fs.Type == unix.TMPFS_MAGIC, nil
	}
	const kept = unix.MS_NOEXEC | unix.MS_NOSUID | unix.MS_NODEV // statfs has these under the same bits
	return true, unix.Mount("", fmt.Sprintf("/proc/self/fd/%d", file.Fd()), "", uintptr(unix.MS_REMOUNT|fs.Flags&kept),
		fmt.Sprintf("size=%d", int64(fs.Blocks)*fs.Bsize+lacking))
}
