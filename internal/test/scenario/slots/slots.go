// Package slots decides when a scenario may start, so that the tests of many
// packages can run side by side without starving each other of CPU.
//
// A scenario needs the cores while its cluster starts, and then mostly sleeps.
// So a few may always run, and more start one at a time, each after the machine
// has had CPU to spare.
//
// A slot is a locked file under $TMPDIR. It counts for all of a user's
// processes, in any network namespace, and is free once its process dies.
package slots

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"
)

const (
	leastPerCore, mostPerCore = 2, 12

	// A start sleeps too, as during an election, so a shorter look at the CPU
	// would let several clusters start at once.
	window = 1500 * time.Millisecond
	// spareCores must have been idle during the window. They are left for the
	// running scenarios, some of which time what happens when they wake.
	spareCores = 0.6

	// quietLooks bounds the wait for quiet, since other programs may never stop.
	quietLooks = 20
)

type pool struct {
	dir         string
	least, most int
	hasRoom     func() (bool, error) // takes a while, which paces the waiting

	queue sync.Mutex // so that one thread waits in flock, and not one for each test
}

var machine = &pool{
	dir:   filepath.Join(os.TempDir(), fmt.Sprint("holdover-test-slots-", os.Getuid())),
	least: leastPerCore * runtime.GOMAXPROCS(0),
	most:  mostPerCore * runtime.GOMAXPROCS(0),
	hasRoom: func() (bool, error) {
		idle, err := idleCores(window)
		return idle >= spareCores, err
	},
}

// Take waits until a scenario may start. Close the slot when the scenario ends.
func Take() (io.Closer, error) { return machine.take() }

// Pause lets no scenario start until the result is closed. It returns once the
// machine has CPU to spare, or after 30 s.
func Pause() (io.Closer, error) { return machine.pause() }

func (p *pool) pause() (io.Closer, error) {
	paused, err := p.lock("pause", syscall.LOCK_SH)
	if err != nil {
		return nil, err
	}
	for range quietLooks {
		if room, err := p.hasRoom(); err != nil {
			return nil, errors.Join(err, paused.Close())
		} else if room {
			break
		}
	}
	return paused, nil
}

func (p *pool) take() (io.Closer, error) {
	p.queue.Lock()
	defer p.queue.Unlock()
	// Only the process at the head of the queue counts and takes slots.
	head, err := p.lock("head", syscall.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer head.Close()

	for room := false; ; {
		taken, free, err := p.count()
		if err != nil {
			return nil, err
		}
		if taken < p.least || taken < p.most && room {
			unpaused, err := p.lock("pause", syscall.LOCK_EX)
			if err != nil {
				return nil, err
			}
			defer unpaused.Close()
			return p.lock(free, syscall.LOCK_EX)
		}
		if room, err = p.hasRoom(); err != nil {
			return nil, err
		}
	}
}

// count returns how many slots are taken, and the name of a free one.
func (p *pool) count() (taken int, free string, err error) {
	for i := range p.most {
		name := fmt.Sprint(i)
		switch slot, err := p.lock(name, syscall.LOCK_EX|syscall.LOCK_NB); {
		case errors.Is(err, syscall.EWOULDBLOCK):
			taken++
		case err != nil:
			return 0, "", err
		default:
			free = name
			_ = slot.Close()
		}
	}
	return taken, free, nil
}

func (p *pool) lock(name string, how int) (io.Closer, error) {
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(p.dir, name), os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), how); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("locking %s: %w", file.Name(), err)
	}
	return lockedFile{file}, nil
}

type lockedFile struct{ file *os.File }

// Close unlocks first. A child that is between fork and exec holds a copy of the
// file, which would keep the lock.
func (l lockedFile) Close() error {
	return errors.Join(syscall.Flock(int(l.file.Fd()), syscall.LOCK_UN), l.file.Close())
}
