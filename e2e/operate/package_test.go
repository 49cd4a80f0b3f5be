//go:build full

package operate

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

func TestFullUnpackedDebRidesOutOutage(t *testing.T) {
	t.Parallel()
	dist, root := t.TempDir(), t.TempDir()
	run := func(dir string, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
		cmd.Dir = dir
		cmd.Env = append(os.Environ(), "PACKAGE_ARCHS="+runtime.GOARCH, "PACKAGE_FORMATS=deb", "PACKAGE_DIR="+dist, "PACKAGE_VERSION=1.2.3")
		out, err := cmd.CombinedOutput()
		must.NoError(t, err, must.Sprintf("%v: %s", args, out))
		return string(out)
	}
	run("../..", "nice", "make", "package") // other scenarios are running
	run(dist, "sha256sum", "--check", "holdover_1.2.3_SHA256SUMS")
	run(dist, "dpkg-deb", "--extract", "holdover_1.2.3_linux_"+runtime.GOARCH+".deb", root)

	program := filepath.Join(root, "usr/bin/holdover")
	must.StrContains(t, run(root, program, "version"), "1.2.3")
	for _, name := range []string{"holdover.conf", "alerts.yml", "dashboard.json"} {
		must.FileExists(t, filepath.Join(root, "usr/share/holdover", name))
	}
	must.FileExists(t, filepath.Join(root, "usr/share/bash-completion/completions/holdover"))
	// Nothing lands where systemd would read it, so installing switches nothing.
	must.Eq(t, "", run(root, "find", ".", "-name", "systemd"))

	scenario.RideOutOutage(t, cluster.Options{Vault: true, Consul: true}, cluster.ClientOptions{Holdover: program})
}
