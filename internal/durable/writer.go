package durable

import (
	"errors"
	"fmt"
	"io/fs"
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
	store   backend // nil while there is no usable file
	handle  *os.File
	behind  bool // the file has missed a write, and is parked at behindPath
	partial bool // the file is ours, but was never completed
}

// behindPath is where a file waits while it lacks changes. Were it opened in
// that state after a restart, evicted answers would come back.
func (w *writer) behindPath() string { return w.opts.Path + ".behind" }

func (w *writer) run(loaded chan<- map[string]map[string]any, gaveUp <-chan struct{}) {
	defer close(w.closed)
	defer w.release()
	// bbolt reads through a memory map, so a short file is a fault.
	debug.SetPanicOnFault(true)

	tables := w.load()
	if w.store == nil {
		w.flush()
	}
	select {
	case loaded <- tables:
	case <-gaveUp:
		w.release() // memory went on without these records
	}

	for {
		wake, retry := w.wake, (<-chan time.Time)(nil)
		if w.store == nil || w.behind {
			wake, retry = nil, time.After(retryEvery)
		}
		select {
		case <-wake:
		case <-retry:
		case <-w.closing:
			w.flush()
			return
		}
		w.flush()
	}
}

// load reads every record, or none: part of a file could pair an answer with
// the wrong state of its task.
func (w *writer) load() map[string]map[string]any {
	tables := map[string]map[string]any{}
	info, err := os.Stat(w.opts.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if _, err := os.Stat(w.behindPath()); err == nil {
			w.discard(w.behindPath(), errors.New("it had missed writes"))
		}
		return tables
	case err == nil && info.Size() == 0:
		err = errors.New("it is empty")
	case err == nil:
		err = guard(func() error {
			if err := w.attach(); err != nil {
				return err
			}
			if err := checkHeader(w.store, w.opts.Sealer); err != nil {
				return err
			}
			return w.store.each(func(c change) error {
				name, value, err := unsealRecord(w.opts.Sealer, c)
				if err != nil {
					return err
				}
				if tables[c.table] == nil {
					tables[c.table] = map[string]any{}
				}
				tables[c.table][name] = value
				return nil
			})
		})
	}
	if err != nil {
		w.discard(w.opts.Path, err)
		clear(tables)
	}
	return tables
}

// flush writes the dirty rows in one batch, or all rows to a new file.
func (w *writer) flush() {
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
	if err != nil {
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
	if w.behind {
		if err := os.Rename(w.behindPath(), w.opts.Path); err != nil {
			return err
		}
	}
	w.behind, w.partial = false, false
	return nil
}

func (w *writer) create() error {
	if _, err := os.Lstat(w.opts.Path); err == nil {
		if _, err := rundir.SetAside(w.opts.Path); err != nil {
			return err
		}
	}
	w.partial = true
	if err := w.attach(); err != nil {
		return err
	}
	if err := w.store.setHeader(newHeader(w.opts.Sealer)); err != nil {
		return err
	}
	return rundir.SyncDir(filepath.Dir(w.opts.Path))
}

// fallBehind deals with the file after a failed write.
func (w *writer) fallBehind(cause error) {
	switch {
	case w.partial:
		w.release()
		_ = os.Remove(w.opts.Path)
		w.partial = false
	case w.store == nil:
	case errors.Is(cause, errDamaged) && w.behind:
		w.discard(w.behindPath(), cause)
	case errors.Is(cause, errDamaged):
		w.discard(w.opts.Path, cause)
	case w.behind:
	case os.Rename(w.opts.Path, w.behindPath()) == nil:
		w.behind = true
	default:
		w.release() // it is set aside once the disk takes writes again
	}
}

func (w *writer) discard(path string, cause error) {
	w.release()
	w.behind = false
	what := fmt.Sprintf("%s could not be used (%v)", filepath.Base(w.opts.Path), cause)
	if aside, err := rundir.SetAside(path); err == nil {
		what += " and was set aside as " + filepath.Base(aside)
	}
	w.reportLoss(what)
}

func (w *writer) attach() (err error) {
	w.store, err = w.open(w.opts.Path, func(name string, flag int, mode os.FileMode) (*os.File, error) {
		var err error
		w.handle, err = os.OpenFile(name, flag, mode)
		return w.handle, err
	})
	return err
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
