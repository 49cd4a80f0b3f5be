// Package durable keeps typed records in memory and, sealed, on disk.
//
// Memory is the truth: reads never touch the disk, and no method fails. One
// goroutine for each File writes changes in batches. A disk that is corrupt,
// full, read-only or hung costs only durability, which Health reports.
//
// What is deleted or overwritten is erased from the disk within eraseAfter of
// the write, at Erase and at Close.
//
// A File is either a set of Tables on bbolt, or one Log on raft-boltdb.
// Records are shared with the writer, so they must not be changed once set.
package durable

import (
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/internal/durable/seal"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	// These bound how long a hung disk can hold us up. openTimeout starts again
	// with each record that is read.
	openTimeout  = 5 * time.Second
	syncTimeout  = 2 * time.Second
	eraseTimeout = 30 * time.Second

	retryEvery = 5 * time.Second
)

var errSlow = errors.New("the disk does not answer")

// Options say where a File lives. With no Sealer it lives in memory alone.
type Options struct {
	Path   string
	Sealer *seal.Sealer
	Log    hclog.Logger
	// Former are keys that the file may still be sealed with. Such a file is
	// rewritten with Sealer, and Sync waits for that.
	Former []*seal.Sealer
	// History marks a Log that holds no secret and never goes out of date. If it
	// cannot be read it is set aside for a later start, where any other file is
	// deleted.
	History bool
}

// Health is what an operator needs to know of a File.
type Health struct {
	Problem  string // why changes do not reach the disk; empty when they do
	Lost     string // what could not be read
	Failures uint64
}

type rowID struct{ table, name string }

// records are rows by table and name. A row is encoded until a Table claims it.
type records map[string]map[string]any

func (r records) put(id rowID, row any) {
	if r[id.table] == nil {
		r[id.table] = map[string]any{}
	}
	r[id.table][id.name] = row
}

// File is one file on disk and its records.
type File struct {
	opts    Options
	open    opener
	wake    chan struct{}
	erase   chan chan<- error
	closing chan struct{}
	closed  chan struct{}
	once    sync.Once
	changed wait.Signal

	mu      sync.Mutex
	tables  records
	dirty   map[rowID]struct{}
	next    chan struct{} // closed once the urgent changes made so far were tried
	writing chan struct{} // the same, for the batch under way
	health  Health
}

// Open opens or creates a file of Tables.
func Open(opts Options) *File { return openFile(opts, openBolt) }

func openFile(opts Options, open opener) *File {
	f := &File{
		opts:    opts,
		open:    open,
		wake:    make(chan struct{}, 1),
		erase:   make(chan chan<- error),
		closing: make(chan struct{}),
		closed:  make(chan struct{}),
		tables:  records{},
		dirty:   map[rowID]struct{}{},
	}
	if opts.Sealer == nil {
		f.health.Problem = "kept in memory only"
		close(f.closed)
		return f
	}

	w := &writer{File: f, progress: make(chan struct{}, 1), loaded: make(chan struct{})}
	go w.run()
	w.awaitLoad()
	return f
}

// Sync waits a bounded time for the changes made so far, other than those left
// for later, and reports whether they are on disk.
func (f *File) Sync() bool {
	f.mu.Lock()
	done, broken := f.next, f.health.Problem != ""
	if done == nil {
		done = f.writing
	}
	f.mu.Unlock()
	if broken || done == nil {
		return !broken
	}

	timeout := time.NewTimer(syncTimeout)
	defer timeout.Stop()
	select {
	case <-done:
		return f.Health().Problem == ""
	case <-f.closed:
	case <-timeout.C:
		f.mu.Lock()
		defer f.mu.Unlock()
		// The writer clears this when it returns, so it must still be out.
		if f.writing != nil || f.next != nil {
			f.reportLocked(errSlow)
		}
	}
	return false
}

// Erase writes every change, and then wipes from the disk all that was ever
// deleted or overwritten. It waits a bounded time, and reports whether both are done.
func (f *File) Erase() bool {
	result, timeout := make(chan error, 1), time.After(eraseTimeout)
	for request := f.erase; ; request = nil {
		select {
		case request <- result:
		case err := <-result:
			return err == nil
		case <-f.closed:
			return false
		case <-timeout:
			return false
		}
	}
}

// Health reports on the disk.
func (f *File) Health() Health {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.health
}

// HealthChanged returns a channel that is closed when writes next begin or cease to fail.
func (f *File) HealthChanged() <-chan struct{} { return f.changed.Next() }

// Close writes what is left, and erases. A writer stuck on a hung disk is left
// behind, since nothing can interrupt it.
func (f *File) Close() {
	f.once.Do(func() { close(f.closing) })
	select {
	case <-f.closed:
	case <-time.After(syncTimeout):
	}
}

// markLocked notes that a row differs from the disk.
func (f *File) markLocked(id rowID, urgent bool) {
	if f.opts.Sealer == nil {
		return
	}
	f.dirty[id] = struct{}{}
	if urgent {
		f.wakeLocked()
	}
}

// wakeLocked starts a write, which Sync waits for.
func (f *File) wakeLocked() {
	if f.next == nil {
		f.next = make(chan struct{})
	}
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

// reportLocked records the result of a write, and logs when it is news.
func (f *File) reportLocked(err error) {
	was := f.health.Problem
	if (err == nil) != (was == "") {
		f.changed.Broadcast()
	}
	if err == nil {
		f.health.Problem = ""
		if was != "" {
			f.opts.Log.Info("storage is durable again", "file", f.opts.Path)
		}
		return
	}
	f.health.Problem = err.Error()
	f.health.Failures++
	if was == "" {
		f.opts.Log.Error("storage is NOT DURABLE: changes will not outlive this agent", "file", f.opts.Path, "error", err)
	}
}

func (f *File) reportLoss(what string) {
	f.mu.Lock()
	f.health.Lost = what
	f.mu.Unlock()
	f.opts.Log.Error("stored data was lost", "file", f.opts.Path, "detail", what)
}
