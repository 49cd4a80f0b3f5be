package revive

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/nomad-holdover/holdover/internal/clock"
)

// files are those of an allocation that outlive its destruction. Meanwhile they
// wait beside its directory, where a rename can reach.
type files struct {
	allocDir, id string
	kept         []string      // within its directory
	failedAt     clock.Instant // tells them from those of a revival that was given up
}

func (r *Reviver) filesOf(id string, rec record) files {
	f := files{r.AllocDir, id, []string{"alloc/logs"}, rec.FailedAt}
	if needs := r.Workloads(id); needs.Sticky {
		f.kept = append(f.kept, "alloc/data")
		for _, t := range needs.Tasks {
			f.kept = append(f.kept, filepath.Join(t.Name, "local"))
		}
	}
	return f
}

func (f files) aside() string { return "holdover-kept-" + f.id }

// setAside leaves a directory that is aside already: the one in its place is
// then an empty one that Nomad has made since.
func (f files) setAside() error {
	return f.each(func(root *os.Root, home, aside string) error {
		if !isDir(root, home) || isDir(root, aside) {
			return nil
		}
		return move(root, home, aside, 0o700)
	})
}

// putBack comes before Nomad builds the directory, which keeps what it finds.
func (f files) putBack() error {
	err := f.each(func(root *os.Root, home, aside string) error {
		if !isDir(root, aside) {
			return nil
		}
		if err := root.RemoveAll(home); err != nil {
			return err
		}
		return move(root, aside, home, 0o755)
	})
	_ = os.Remove(filepath.Join(f.allocDir, f.aside())) // if it is empty
	return err
}

// discard is for an allocation that the servers have taken from the node.
func (f files) discard() error { return os.RemoveAll(filepath.Join(f.allocDir, f.aside())) }

// each works through a root, since tasks can make links in their directories.
func (f files) each(do func(root *os.Root, home, aside string) error) error {
	root, err := os.OpenRoot(f.allocDir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, path := range f.kept {
		if err := do(root, filepath.Join(f.id, path), filepath.Join(f.aside(), fmt.Sprintf("%d-%s", f.failedAt, url.PathEscape(path)))); err != nil {
			return err
		}
	}
	return nil
}

func isDir(root *os.Root, path string) bool {
	info, err := root.Lstat(path)
	return err == nil && info.IsDir()
}

// move is durable when it returns.
func move(root *os.Root, from, to string, parents fs.FileMode) error {
	if err := root.MkdirAll(filepath.Dir(to), parents); err != nil {
		return err
	}
	if err := root.Rename(from, to); err != nil {
		return err
	}
	for path := to; path != "."; {
		path = filepath.Dir(path)
		dir, err := root.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(dir.Sync(), dir.Close()); err != nil {
			return err
		}
	}
	return nil
}
