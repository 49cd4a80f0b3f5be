package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// owns reports whether pid is a live descendant of an agent at or under dir.
// A zombie has no environment, and so counts as dead.
func owns(dir string, pid int) bool {
	environ, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	if err != nil {
		return false
	}
	for entry := range bytes.SplitSeq(environ, []byte{0}) {
		if owner, ok := strings.CutPrefix(string(entry), ownerVariable+"="); ok {
			return strings.HasPrefix(owner+"/", dir+"/")
		}
	}
	return false
}

func ownedPIDs(dir string) []int {
	var pids []int
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && owns(dir, pid) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// killOwned kills what dir owns as a power cut would: all are stopped first,
// so that none sees another die.
func killOwned(dir string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	return awaitNone(ctx, "the processes of "+dir+" to die", func() []int {
		pids := ownedPIDs(dir)
		for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
			for _, pid := range pids {
				_ = syscall.Kill(pid, signal) // it may just have exited
			}
		}
		return pids
	})
}

// templateWriters returns the subprocesses through which Nomad writes templates.
func templateWriters(dir string) []int {
	return slices.DeleteFunc(ownedPIDs(dir), func(pid int) bool {
		return !strings.Contains(readFile(fmt.Sprintf("/proc/%d/cmdline", pid)), "\x00template-render\x00")
	})
}

// awaitNone repeats pass until it finds no process twice in a row. A process in
// the middle of exec has no environment, so one empty pass proves too little.
func awaitNone(ctx context.Context, what string, pass func() []int) error {
	emptyPasses := 0
	return poll(ctx, what, func(context.Context) error {
		if pids := pass(); len(pids) > 0 {
			emptyPasses = 0
			return fmt.Errorf("%v are left", pids)
		}
		if emptyPasses++; emptyPasses < 2 {
			return errors.New("one may be in the middle of exec")
		}
		return nil
	})
}
