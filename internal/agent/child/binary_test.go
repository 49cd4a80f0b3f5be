package child

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
)

func TestFind(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	self, err := os.Executable()
	must.NoError(t, err)
	must.NoError(t, os.Symlink(self, filepath.Join(dir, "link")))
	must.NoError(t, os.WriteFile(filepath.Join(dir, "nomad"), []byte("#!/bin/sh\n"), 0o755))
	must.NoError(t, os.WriteFile(filepath.Join(dir, "plain"), nil, 0o644))

	path, err := Find("nomad")
	must.NoError(t, err)
	must.Eq(t, filepath.Join(dir, "nomad"), path)

	for name, want := range map[string]string{
		"absent":        "on PATH",
		dir + "/absent": "does not exist",
		dir + "/plain":  "not executable",
		dir:             "is a directory",
		"link":          "Holdover itself",
	} {
		_, err := Find(name)
		must.ErrorContains(t, err, want)
		must.ErrorContains(t, err, "-nomad-bin")
	}
}

func TestExec(t *testing.T) {
	t.Parallel()
	n := startNode(t, "as-exec")
	must.Eq(t, n.cmd.Process.Pid, n.nomadPID)
	must.Eq(t, n.systemd.LocalAddr().String(), n.notifyAddress)
	must.False(t, n.ignoresSignals)

	must.ErrorIs(t, Exec(t.TempDir()+"/absent", nil, nil), os.ErrNotExist)
}
