package allocs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/revive"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// lockWait lets a Nomad that was killed with us release its database.
const lockWait = time.Second

// stateFile is the Nomad client's own database. It is written only while Nomad
// is not running, and only by update.
type stateFile string

func stateFileIn(dir string) stateFile { return stateFile(filepath.Join(dir, "state.db")) }

// written is when Nomad last wrote the file, in Unix nanoseconds, or zero.
func (f stateFile) written() int64 {
	info, err := os.Stat(string(f))
	if err != nil {
		return 0
	}
	return info.ModTime().UnixNano()
}

// head is a digest of the first two pages, one of which every transaction
// rewrites. It is zero if they cannot be read.
func (f stateFile) head() (digest servicecache.Digest) {
	file, err := os.Open(string(f))
	if err != nil {
		return digest
	}
	defer file.Close()
	pages := make([]byte, 2*os.Getpagesize())
	if _, err := io.ReadFull(file, pages); err != nil {
		return digest
	}
	return servicecache.Sum(string(pages))
}

// progress returns how far each task is. Nothing on the wire tells of that
// while Nomad waits for its first list: it reports on no allocation until then.
func (f stateFile) progress() (map[servicecache.Owner]allocrunner.Progress, error) {
	tasks := map[servicecache.Owner]allocrunner.Progress{}
	return tasks, f.view(func(allocs *bbolt.Bucket) error {
		return allocs.ForEachBucket(func(id []byte) error {
			return eachTask(allocs.Bucket(id), func(name string, state rpcwire.Value) {
				if !betweenStarts(state) {
					tasks[servicecache.Owner{AllocID: string(id), Task: name}] = readProgress(state)
				}
			})
		})
	})
}

// noteStarts tells the registry of first starts that Nomad stored but had yet to
// report when it stopped, which on a bad link takes it many seconds. Those tasks
// would otherwise pass for new, and get nothing from the cache.
func (f stateFile) noteStarts(tasks *allocrunner.Registry) error {
	unstarted := func(t allocrunner.Task) bool { return !t.Started }
	ours := slices.DeleteFunc(tasks.Allocs(), func(a *allocrunner.Alloc) bool { return !slices.ContainsFunc(a.Tasks, unstarted) })
	if len(ours) == 0 {
		return nil
	}
	return f.view(func(allocs *bbolt.Bucket) (err error) {
		for _, a := range ours {
			if stored := allocs.Bucket([]byte(a.ID)); stored != nil {
				err = errors.Join(err, eachTask(stored, func(name string, state rpcwire.Value) {
					if t, p := a.Task(name), readProgress(state); t != nil && !t.Started && p.Started {
						tasks.Report(a.ID, map[string]allocrunner.Progress{name: p})
					}
				}))
			}
		}
		return err
	})
}

// rebooted returns the allocations with a task that was found dead since then.
func (f stateFile) rebooted(since time.Time) (ids []string, err error) {
	err = f.view(func(allocs *bbolt.Bucket) error {
		return allocs.ForEachBucket(func(id []byte) error {
			return eachTask(allocs.Bucket(id), func(_ string, state rpcwire.Value) {
				for event := range state.Get("Events").Items() {
					if event.Get("Type").Text() == eventLostInReboot && int64(event.Get("Time").Uint()) >= since.UnixNano() {
						ids = append(ids, string(id))
					}
				}
			})
		})
	})
	return ids, err
}

// holds returns how much of an allocation is stored.
func (f stateFile) holds(id string) (held revive.Holding, err error) {
	err = f.view(func(allocs *bbolt.Bucket) error {
		alloc := allocs.Bucket([]byte(id))
		if alloc == nil {
			return nil
		}
		held = revive.Body
		return eachTask(alloc, func(_ string, state rpcwire.Value) {
			if held = max(held, revive.Tasks); readProgress(state).Failed {
				held = revive.Failure
			}
		})
	})
	return held, err
}

// patiently repeats a read that one of Nomad's writes has spoilt. Nomad writes a
// lot just after it starts.
func patiently[T any](read func() (T, error)) (T, error) {
	const tries = 20
	result, err := read()
	for try := 1; errors.Is(err, revive.ErrBusy) && try < tries; try++ {
		result, err = read()
	}
	return result, err
}

func eachTask(alloc *bbolt.Bucket, visit func(name string, state rpcwire.Value)) error {
	return alloc.ForEachBucket(func(key []byte) error {
		name, isTask := bytes.CutPrefix(key, []byte("task-"))
		if state := alloc.Bucket(key).Get([]byte("task_state")); isTask && state != nil {
			visit(string(name), state)
		}
		return nil
	})
}

// view calls read with the allocations, if there are any.
func (f stateFile) view(read func(allocs *bbolt.Bucket) error) error {
	return f.viewBucket("allocations", read)
}

func (f stateFile) viewBucket(name string, read func(*bbolt.Bucket) error) error {
	copied := func(string, int, os.FileMode) (*os.File, error) { return f.copyToMemory() }
	return f.open(bbolt.Options{ReadOnly: true, OpenFile: copied}, func(db *bbolt.DB) error {
		return db.View(func(tx *bbolt.Tx) error {
			if bucket := tx.Bucket([]byte(name)); bucket != nil {
				return read(bucket)
			}
			return nil
		})
	})
}

// update makes one transaction, which is durable when it returns. It fails if a
// Nomad is running. Nomad takes a file that we created for one to upgrade.
func (f stateFile) update(change func(*bbolt.Tx) error) error {
	if err := os.MkdirAll(filepath.Dir(string(f)), 0o700); err != nil {
		return err
	}
	return f.open(bbolt.Options{Timeout: lockWait}, func(db *bbolt.DB) error { return db.Update(change) })
}

func (f stateFile) open(options bbolt.Options, use func(*bbolt.DB) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if damage := recover(); damage != nil { // how bbolt meets a bad page
			err = fmt.Errorf("%v", damage)
		}
	}()
	db, err := bbolt.Open(string(f), 0o600, &options)
	if err != nil {
		return err
	}
	defer db.Close()
	return use(db)
}

// betweenStarts reports whether a task is pending for any reason but the list.
// Status would blame that on a reboot.
func betweenStarts(state rpcwire.Value) bool {
	events := slices.Collect(state.Get("Events").Items())
	waits := len(events) > 0 && events[len(events)-1].Get("Type").Text() == eventLostInReboot
	return state.Get("State").Text() == "pending" && !waits
}

// copyToMemory is needed because Nomad keeps the file locked. It holds secrets,
// so the copy touches no disk.
func (f stateFile) copyToMemory() (*os.File, error) {
	before := f.head()
	original, err := os.Open(string(f))
	if err != nil {
		return nil, err
	}
	defer original.Close()
	fd, err := unix.MemfdCreate("state", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	copied := os.NewFile(uintptr(fd), string(f))
	// A transaction overwrites no page that the one before it uses.
	if _, err = io.Copy(copied, original); err == nil && f.head() != before {
		err = revive.ErrBusy
	}
	if err != nil {
		_ = copied.Close()
		return nil, err
	}
	return copied, nil
}
