package rundir

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// Claim is a directory in /run or /tmp that one agent has to itself.
type Claim struct {
	Dir  string
	lock *os.File
}

// Take makes the directory and locks it. systemd-tmpfiles leaves a locked directory
// alone. Other cleaners may delete it, so Take is called again before each write.
func (c *Claim) Take() error {
	if err := Make(c.Dir); err != nil {
		return err
	}
	dir, err := os.Open(c.Dir)
	if err != nil {
		return err
	}
	if c.lock != nil && sameDir(c.lock, dir) {
		return dir.Close()
	}
	// Agents in two containers can share /run, and have the same path for data_dir.
	if errors.Is(syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		return errors.Join(fmt.Errorf("%s is in use by another agent", c.Dir), dir.Close())
	}
	if c.lock != nil {
		_ = c.lock.Close()
	}
	c.lock = dir
	return nil
}

// Release deletes the directory, if Take has succeeded.
func (c *Claim) Release() {
	if c.lock != nil {
		_ = os.RemoveAll(c.Dir)
		_ = c.lock.Close()
		c.lock = nil
	}
}

func sameDir(a, b *os.File) bool {
	first, err1 := a.Stat()
	second, err2 := b.Stat()
	return err1 == nil && err2 == nil && os.SameFile(first, second)
}
