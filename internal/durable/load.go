package durable

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// awaitLoad waits for as long as the writer keeps reading records.
func (w *writer) awaitLoad() {
	for stalled := false; !stalled; {
		select {
		case <-w.loaded:
			return
		case <-w.progress:
		case <-time.After(openTimeout):
			stalled = true
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case <-w.loaded:
	default:
		w.gaveUp = true
		w.reportLocked(errSlow)
	}
}

// load gives memory every record of the file, or none: part of a file could
// pair an answer with the wrong state of its task.
func (w *writer) load() {
	name := filepath.Base(w.opts.Path)
	rows, outdated, err := w.read(w.opts.Path)
	if _, behind := os.Stat(behindPath(w.opts.Path)); behind == nil && errors.Is(err, fs.ErrNotExist) {
		err = errors.New("it had missed writes")
	}
	if outdated {
		w.release()
	}
	if w.opts.History {
		if earlier := w.takeBack(); earlier != nil {
			rows, err = joinLogs(earlier, rows), nil
		}
	}
	if err != nil {
		if w.unread = !errors.Is(err, fs.ErrNotExist); w.unread {
			w.reportLoss(fmt.Sprintf("%s could not be used (%v)", name, err))
		}
		_ = w.flush() // so that Health is true from the start
	}

	w.mu.Lock()
	late := w.gaveUp && err == nil
	if !w.gaveUp && err == nil {
		w.tables = rows
	}
	if late || w.store == nil {
		w.wakeLocked()
	}
	close(w.loaded)
	w.mu.Unlock()
	if late {
		// These records are out of date: this run could not have evicted them.
		w.unread = true
		_ = w.discard() // or create tries again
	}
}

// read leaves the file attached, unless it fails.
func (w *writer) read(path string) (rows records, outdated bool, err error) {
	if info, err := os.Stat(path); err != nil {
		return nil, false, err
	} else if info.Size() == 0 {
		return nil, false, errors.New("it is empty")
	}
	rows = records{}
	err = guard(func() error {
		if err := w.attach(path); err != nil {
			return err
		}
		sealer, old, err := readHeader(w.store.header(), w.opts)
		if outdated = old; err != nil {
			return err
		}
		return w.store.each(func(c change) error {
			name, value, err := unsealRecord(sealer, c)
			rows.put(rowID{c.table, name}, value)
			select {
			case w.progress <- struct{}{}:
			default:
			}
			return err
		})
	})
	if err != nil {
		w.release()
		return nil, false, err
	}
	return rows, outdated, nil
}

// asidePath is where a History waits that could not be read.
func asidePath(path string) string { return path + ".aside" }

// takeBack puts the History that was set aside in its place again, if it can
// now be read, and returns its records.
func (w *writer) takeBack() records {
	aside := &writer{File: w.File, progress: w.progress}
	rows, _, err := aside.read(asidePath(w.opts.Path))
	aside.release()
	if err != nil || os.Rename(asidePath(w.opts.Path), w.opts.Path) != nil {
		return nil
	}
	w.release()
	return rows
}

// joinLogs appends the entries of later to earlier.
func joinLogs(earlier, later records) records {
	var last uint64
	for name := range earlier[logTable] {
		last = max(last, binary.BigEndian.Uint64([]byte(name)))
	}
	for _, name := range slices.Sorted(maps.Keys(later[logTable])) {
		last++
		earlier.put(rowID{logTable, positionName(last)}, later[logTable][name])
	}
	return earlier
}
