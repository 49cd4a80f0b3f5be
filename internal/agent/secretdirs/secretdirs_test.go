package secretdirs

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
	"go.etcd.io/bbolt"
)

// Mounting needs root and a real Nomad's state, so it is tested in e2e.

func TestFirstStartHasNoProblem(t *testing.T) {
	t.Parallel()
	must.SliceEmpty(t, Restore(t.TempDir(), t.TempDir()))
}

func TestUnreadableStateIsAProblem(t *testing.T) {
	t.Parallel()
	damaged, locked := t.TempDir(), t.TempDir()
	must.NoError(t, os.WriteFile(filepath.Join(damaged, "state.db"), make([]byte, 1<<16), 0o600))
	otherNomad, err := bbolt.Open(filepath.Join(locked, "state.db"), 0o600, nil)
	must.NoError(t, err)
	defer otherNomad.Close()

	for _, stateDir := range []string{damaged, locked} {
		problems := Restore(stateDir, t.TempDir())
		must.SliceLen(t, 1, problems)
		must.ErrorContains(t, problems[0], "cannot read Nomad's state")
	}
}

func TestNothingOutsideTheTaskIsTouched(t *testing.T) {
	t.Parallel()
	allocDir, outside := t.TempDir(), t.TempDir()
	precious := []string{filepath.Join(outside, "secrets", "file"), filepath.Join(allocDir, "secrets", "file")}
	for _, path := range precious {
		must.NoError(t, os.Mkdir(filepath.Dir(path), 0o755))
		must.NoError(t, os.WriteFile(path, nil, 0o600))
	}
	must.NoError(t, os.Mkdir(filepath.Join(allocDir, "alloc"), 0o755))
	must.NoError(t, os.Symlink(outside, filepath.Join(allocDir, "alloc", "link")))

	for _, task := range []string{"link", "link/.", "..", ""} {
		must.Error(t, dir{"alloc", task, "secrets", 1}.restore(allocDir), must.Sprintf("task %q", task))
	}
	for _, path := range precious {
		must.FileExists(t, path)
	}
}

func TestRunningAllocationsAreFoundByTheirProcesses(t *testing.T) {
	t.Parallel()
	unique := filepath.Base(filepath.Dir(t.TempDir()))
	task, executor, gone := unique+"-a", unique+"-b", unique+"-c"
	for _, cmd := range []*exec.Cmd{
		{Path: "/bin/sh", Args: []string{"sh"}, Env: []string{"NOMAD_ALLOC_ID=" + task}},
		{Path: "/bin/sh", Args: []string{"sh", "-s", `{"LogFile":"/alloc/` + executor + `/app/executor.out"}`}},
	} {
		in, err := cmd.StdinPipe()
		must.NoError(t, err)
		out, err := cmd.StdoutPipe()
		must.NoError(t, err)
		must.NoError(t, cmd.Start())
		t.Cleanup(func() { _, _ = in.Close(), cmd.Wait() })
		// A process in the middle of exec has no environment yet.
		_, _ = in.Write([]byte("echo\n"))
		_, err = out.Read(make([]byte, 1))
		must.NoError(t, err)
	}
	running, err := Running([]string{gone, executor, task})
	must.NoError(t, err)
	must.Eq(t, []string{task, executor}, running)
}

func TestOnlyAContainersMountsCountAsRunning(t *testing.T) {
	t.Parallel()
	sources := bindSources(`701 690 254:0 /data/alloc/container/app/secrets /secrets rw,relatime - ext4 /dev/vda rw
88 22 0:51 / /data/alloc/interrupted/app/secrets rw,noexec,relatime - tmpfs tmpfs rw,size=1024k
`)
	must.StrContains(t, sources, "container")
	must.StrNotContains(t, sources, "interrupted")
}
