package durable

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/nomad-holdover/holdover/internal/rundir"
)

// writer is the only goroutine that touches a File's disk.
type writer struct {
	*File
	progress chan struct{} // signalled for each record that is read
	loaded   chan struct{} // closed, under mu, once memory has the file's records
	gaveUp   bool          // under mu: memory went on without them

	store   backend // nil if the next write must make a new file
	handle  *os.File
	behind  bool // the store lacks changes, and is at behindPath
	partial bool // the store is new, and was never completed
	failed  bool // the last write did, so the next waits for retryEvery
	unread  bool // the file at Path has records that memory lacks
}

// behindPath is where a file is while it lacks changes. Were it opened in that
// state after a restart, evicted answers would come back.
func behindPath(path string) string { return path + ".behind" }

func (w *writer) run() {
	defer close(w.closed)
	defer w.release()
	// bbolt reads through a memory map, so a short file is a fault.
	debug.SetPanicOnFault(true)

	w.load()
	_ = w.wipe() // the last run may have been killed before it could

	var wipeDue <-chan time.Time
	for {
		wake, retry := w.wake, (<-chan time.Time)(nil)
		if w.failed {
			wake, retry = nil, time.After(retryEvery)
		}
		select {
		case <-wake:
		case <-retry:
		case <-wipeDue:
			if wipeDue = nil; w.wipe() == nil {
				continue
			}
		case result := <-w.erase:
			result <- errors.Join(w.flush(), w.wipe())
			continue
		case <-w.closing:
			_ = errors.Join(w.flush(), w.wipe()) // both have reported
			return
		}
		_ = w.flush()
		if wipeDue == nil {
			wipeDue = time.After(eraseAfter)
		}
	}
}

// flush writes the dirty rows in one batch, or all rows to a new file.
func (w *writer) flush() error {
	w.mu.Lock()
	done := w.next
	if done == nil {
		done = make(chan struct{})
	}
	w.next, w.writing = nil, done
	if w.store == nil {
		clear(w.dirty)
		for table, rows := range w.tables {
			for name := range rows {
				w.dirty[rowID{table, name}] = struct{}{}
			}
		}
	}
	batch := make(map[rowID]any, len(w.dirty))
	for id := range w.dirty {
		batch[id] = w.tables[id.table][id.name]
	}
	w.dirty = map[rowID]struct{}{}
	w.mu.Unlock()

	err := guard(func() error { return w.write(batch) })
	if w.failed = err != nil; w.failed {
		w.fallBehind(err)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		for id := range batch {
			w.dirty[id] = struct{}{}
		}
	}
	w.reportLocked(err)
	w.writing = nil
	close(done)
	return err
}

func (w *writer) write(batch map[rowID]any) error {
	if w.store == nil {
		if err := w.create(); err != nil {
			return err
		}
	}
	changes := make([]change, 0, len(batch))
	for id, value := range batch {
		c, err := sealRecord(w.opts.Sealer, w.store.key(w.opts.Sealer, id), id, value)
		if err != nil {
			return err
		}
		changes = append(changes, c)
	}
	if len(changes) > 0 {
		if err := w.store.write(changes); err != nil {
			return err
		}
	}
	if !w.behind {
		return nil
	}
	if err := os.Rename(behindPath(w.opts.Path), w.opts.Path); err != nil {
		return err
	}
	w.behind, w.partial = false, false
	return rundir.SyncDir(filepath.Dir(w.opts.Path))
}

// create starts a new file. The old one stays until the new one is complete,
// so that a power cut leaves one of the two.
func (w *writer) create() error {
	if w.unread {
		if err := w.discard(); w.unread {
			return err
		}
	}
	path := behindPath(w.opts.Path)
	if err := rundir.Remove(path); err != nil {
		return err
	}
	w.behind, w.partial = true, true
	if err := w.attach(path); err != nil {
		return err
	}
	return w.store.setHeader(newHeader(w.opts.Sealer))
}

// fallBehind deals with the file after a failed write. One that is sound is
// kept, since catching up takes less room and less writing than a new file.
func (w *writer) fallBehind(cause error) {
	damaged := errors.Is(cause, errDamaged)
	if damaged {
		w.reportLoss(fmt.Sprintf("%s was damaged, and is written again from memory", filepath.Base(w.opts.Path)))
	}
	if w.store != nil && !damaged && !w.partial &&
		(w.behind || os.Rename(w.opts.Path, behindPath(w.opts.Path)) == nil) {
		w.behind = true
		return
	}
	_ = w.discard() // if the disk refuses, the next new file takes its place
}

// discard lets go of the file, and takes it from where a later start would trust it.
func (w *writer) discard() error {
	w.release()
	w.behind, w.partial = false, false
	if w.unread && w.opts.History {
		if err := os.Rename(w.opts.Path, asidePath(w.opts.Path)); err != nil && !os.IsNotExist(err) {
			return err
		}
	}
	if err := rundir.Remove(w.opts.Path); err != nil {
		return err
	}
	w.unread = false
	return removeCopies(w.opts.Path)
}

func (w *writer) attach(path string) (err error) {
	w.store, err = w.open(path, w.openHandle)
	return err
}

// openHandle opens the file for bbolt, and keeps it for release.
func (w *writer) openHandle(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
	w.handle, err = os.OpenFile(name, flag, mode)
	return w.handle, err
}

// release lets go of the file. After a panic bbolt may hold its locks for
// good, so its Close is not waited for beyond a moment.
func (w *writer) release() {
	if store := w.store; store != nil {
		done := make(chan struct{})
		go func() {
			defer close(done)
			_ = guard(store.Close)
		}()
		select {
		case <-done:
		case <-time.After(time.Second):
		}
	}
	if w.handle != nil {
		_ = syscall.Flock(int(w.handle.Fd()), syscall.LOCK_UN)
		_ = w.handle.Close()
	}
	w.store, w.handle = nil, nil
}

var errDamaged = errors.New("it is damaged")

// guard turns the panics with which bbolt meets a damaged file into an error.
func guard(fn func() error) (err error) {
	defer func() {
		if recover() != nil {
			err = errDamaged
		}
	}()
	return fn()
}
