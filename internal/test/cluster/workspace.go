package cluster

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/nomad-holdover/holdover/internal/rundir"
)

const (
	// ownerVariable holds an agent's directory, which is unique. Executors and
	// tasks leave the agent's session and outlive it, but they inherit this, so
	// it is what proves that a process descends from an agent of ours.
	ownerVariable = "TESTCLUSTER_OWNER"

	// janitorVariable turns any program that links this package into the
	// janitor of the workspace that it names.
	janitorVariable = "TESTCLUSTER_JANITOR"

	// Unix socket paths end at 107 bytes and Nomad's are deep, so $TMPDIR is
	// not used.
	workspacePrefix = "/tmp/tc"
)

func init() {
	dir := os.Getenv(janitorVariable)
	if !strings.HasPrefix(dir, workspacePrefix) {
		return
	}
	// The pipe closes when the parent ends, however it ends.
	_, _ = io.Copy(io.Discard, os.Stdin)
	if sweep(dir) != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

// A workspace is a directory that does not outlive this program, and neither
// do the processes that it owns.
type workspace struct {
	dir     string
	janitor *exec.Cmd
	alive   io.Closer
}

func newWorkspace() (*workspace, error) {
	dir, err := os.MkdirTemp(filepath.Split(workspacePrefix))
	if err != nil {
		return nil, err
	}
	dir = filepath.Clean(dir)
	self := "/proc/self/exe"
	if filepath.Ext(os.Args[0]) == ".sh" {
		self = os.Args[0] // see emulate-arm64.sh
	}
	janitor := exec.Command(self)
	janitor.Args = []string{"testcluster-janitor"}
	janitor.Env = []string{janitorVariable + "=" + dir}
	janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of Ctrl-C's reach
	alive, err := janitor.StdinPipe()
	if err == nil {
		err = janitor.Start()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting the janitor: %w", err), os.Remove(dir))
	}
	return &workspace{dir: dir, janitor: janitor, alive: alive}, nil
}

func (w *workspace) close() error {
	err := sweep(w.dir)
	// The janitor has nothing left to do, so its kill status says nothing.
	_ = w.janitor.Process.Kill()
	_ = w.janitor.Wait()
	return err
}

// sweep removes every trace of the agents under dir.
func sweep(dir string) error {
	if err := errors.Join(killOwned(dir), unmountUnder(dir)); err != nil {
		return err
	}
	removeCgroups(dir)
	// Tests of hostile disks leave directories that their owner cannot write.
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		if dataDir := filepath.Dir(path); path == rundir.Home(dataDir) {
			removeRuntimeDirs(dataDir)
		}
		return nil
	})
	return os.RemoveAll(dir)
}

// removeRuntimeDirs removes what a killed Holdover leaves in this machine's own folders.
func removeRuntimeDirs(dataDir string) {
	info, err := os.Stat(dataDir)
	if err != nil {
		return
	}
	owner := int(info.Sys().(*syscall.Stat_t).Uid)
	for _, path := range append(glob(rundir.SpareOf(owner, dataDir)+"*"), rundir.MemoryOf(owner, dataDir)) {
		_ = os.RemoveAll(path)
	}
}

// unmountUnder drops the tmpfs mounts that Nomad makes when it is root.
func unmountUnder(dir string) error {
	table, err := os.ReadFile("/proc/self/mounts")
	if err != nil {
		return err
	}
	for _, line := range slices.Backward(strings.Split(string(table), "\n")) {
		if fields := strings.Fields(line); len(fields) > 1 && strings.HasPrefix(fields[1], dir+"/") {
			if e := syscall.Unmount(fields[1], syscall.MNT_DETACH); e != nil {
				err = errors.Join(err, fmt.Errorf("unmounting %s: %w", fields[1], e))
			}
		}
	}
	return err
}

// removeCgroups removes the empty cgroups, v1 or v2, that Nomad as root named
// after the allocations under dir.
func removeCgroups(dir string) {
	for _, alloc := range glob(dir, "*/data/alloc/*-*") {
		for _, parent := range []string{"*/nomad", "*/nomad/*", "nomad.slice/*"} {
			for _, cgroup := range glob("/sys/fs/cgroup", parent, filepath.Base(alloc)+".*") {
				_ = syscall.Rmdir(cgroup) // harmless if it stays
			}
		}
	}
}

func glob(elements ...string) []string {
	matches, _ := filepath.Glob(filepath.Join(elements...)) // fails only on a bad pattern
	return matches
}
