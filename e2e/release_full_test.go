//go:build full

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/programs"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const releasedCommit = "cc8fadf"

// buildRelease builds the released commit from git's history. It takes today's
// versions of the libraries, which are at hand without a network.
func buildRelease(t *testing.T) (binary string) {
	t.Helper()
	root, err := programs.ModuleRoot()
	must.NoError(t, err)
	if err := exec.CommandContext(t.Context(), "git", "-C", root, "cat-file", "-e", releasedCommit+"^{commit}").Run(); err != nil {
		t.Skipf("this checkout lacks the released commit %s (%v); run `git fetch --unshallow` in a clone", releasedCommit, err)
	}
	dir := t.TempDir()
	for _, args := range [][]string{
		{"git", "-C", root, "archive", "-o", filepath.Join(dir, "release.tar"), releasedCommit},
		{"tar", "-xf", "release.tar"},
		{"cp", filepath.Join(root, "go.mod"), filepath.Join(root, "go.sum"), "."},
		{"go", "build", "-buildvcs=false", "-o", "holdover", "."},
	} {
		cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off")
		out, err := cmd.CombinedOutput()
		must.NoError(t, err, must.Sprintf("%s: %s", args, out))
	}
	return filepath.Join(dir, "holdover")
}

func TestFullTheReleasesDirectoryAndCommandsWorkAfterAnUpgradeInAnOutage(t *testing.T) {
	t.Parallel()
	ctx, release := t.Context(), buildRelease(t)
	c := startCluster(t, cluster.Options{Vault: true, Consul: true})
	putEverywhere(t, c, "app", "one")
	client := startClient(t, c, cluster.ClientOptions{Holdover: release})
	tasks := runJobs(t, client, readers("app", "app")...)
	c.Links().Refuse()
	eventually(t, patience, tasksAre(t, client, structs.StateStale, tasks...), func() error {
		if outages := readHistory(t, client); len(outages) != len(allKinds) {
			return fmt.Errorf("the release has recorded %d outages", len(outages))
		}
		return nil
	})

	// With the files gone, only the release's cache can bring them back.
	must.NoError(t, client.Stop(ctx, syscall.SIGTERM))
	for _, task := range tasks {
		must.NoError(t, os.Remove(task.RenderedPath(0)))
	}
	client.Options.Holdover = holdoverBinary(t)
	must.NoError(t, client.Start(ctx))
	client.Options.Holdover = release // from here on, only for commands
	eventually(t, patience, rendered("one", tasks...), tasksAre(t, client, structs.StateStale, tasks...))

	mustPrint(t, holdover(t, client, "status"), 2, "3 stale", "^nomad down", "^consul down", "^vault down", `app-consul app stale \d+s`)
	mustPrint(t, holdover(t, client, "status", "-t={{len .Tasks}} tasks"), 2, "^3 tasks")
	mustPrint(t, holdover(t, client, "alloc", "status", tasks[2].AllocID[:8]), 0, `^vault secret "kv1/app" stale`, `^vault \(token\) stale`)
	mustPrint(t, holdover(t, client, "history"), 0, "Z nomad ", "Z consul ", "Z vault ")
	must.SliceLen(t, len(allKinds), readHistory(t, client), must.Sprint("the upgrade continues each outage"))
	mustPrint(t, holdover(t, client, "cache", "purge", tasks[2].AllocID[:8]), 0, "Dropped 2 answers")

	c.Links().Flow()
	eventually(t, patience, upstreamsAre(t, client, structs.UpstreamUp, allKinds...), tasksAre(t, client, structs.StateFresh, tasks...))
	mustPrint(t, holdover(t, client, "drill", "consul", "-for=2s"), 0, "consul down", "No task was harmed")
}
