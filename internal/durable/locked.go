package durable

import (
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/nomad-holdover/holdover/internal/rundir"
)

// Locked is a file of Tables that waits under another name while its key is away. A
// new file stands in for it meanwhile. It must be dropped as soon as the stand-in has
// anything that it lacks, so whoever finds it may take it to be current.
type Locked struct {
	Options // of the stand-in

	waits    atomic.Bool
	dropping sync.Mutex  // so that every caller of Drop waits for the deletion
	doomed   atomic.Bool // it has been dropped, but is still on the disk
}

func (l *Locked) path() string { return l.Path + ".locked" }

// SetAside moves the file out of the way if it has a key that we lack. It comes before Open.
func (l *Locked) SetAside() error {
	if _, err := os.Lstat(l.path()); err != nil {
		if !errors.Is(l.tryKeys(l.Path), errOtherKey) {
			return nil
		}
		if err := os.Rename(l.Path, l.path()); err != nil {
			return err
		}
	}
	l.waits.Store(true)
	return rundir.SyncDir(filepath.Dir(l.Path))
}

// TakeBack puts the file in the place of its stand-in, or deletes it if its key is lost
// for good. It comes before Open.
func (l *Locked) TakeBack() (back bool, _ error) {
	if _, err := os.Lstat(l.path()); err != nil {
		return false, nil
	}
	if l.tryKeys(l.path()) != nil {
		return false, rundir.Remove(l.path())
	}
	if err := os.Rename(l.path(), l.Path); err != nil {
		return false, err
	}
	return true, rundir.SyncDir(filepath.Dir(l.Path))
}

// Waits reports whether the file has been set aside, and is still current.
func (l *Locked) Waits() bool { return l.waits.Load() }

// Drop deletes the file, if it waits. It is cheap otherwise.
func (l *Locked) Drop() {
	if !l.waits.Load() {
		return
	}
	l.dropping.Lock()
	defer l.dropping.Unlock()
	if l.waits.Load() {
		l.doomed.Store(true)
		l.Gone()
		l.waits.Store(false)
		l.Log.Warn("the file that waited for its key is out of date now, and is deleted", "file", l.path())
	}
}

// Gone tries again if Drop has failed, and reports whether nothing outdated is left.
func (l *Locked) Gone() bool {
	if l.doomed.Load() && rundir.Bounded(func() error { return rundir.Remove(l.path()) }) == nil {
		l.doomed.Store(false)
	}
	return !l.doomed.Load()
}

// tryKeys returns nil if one of our keys opens the file at path.
func (l *Locked) tryKeys(path string) error {
	if _, err := os.Stat(path); err != nil {
		return err // opening would create it
	}
	if l.Sealer == nil {
		return errOtherKey
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true)) // bbolt faults on a short file
	w := &writer{File: &File{open: openBolt}}
	defer w.release()
	return guard(func() error {
		if err := w.attach(path); err != nil {
			return err
		}
		_, _, err := readHeader(w.store.header(), l.Options)
		return err
	})
}
