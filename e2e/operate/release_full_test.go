//go:build full

package operate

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
	"github.com/nomad-holdover/holdover/internal/test/scenario"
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
		{"nice", "go", "build", "-buildvcs=false", "-o", "holdover", "."}, // other scenarios are running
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
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
	scenario.PutEverywhere(t, c, "app", "one")
	client := scenario.StartClient(t, c, cluster.ClientOptions{Holdover: release})
	tasks := scenario.RunJobs(t, client, scenario.Readers("app", "app")...)
	c.Links().Refuse()
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateStale, tasks...), func() error {
		if outages := scenario.ReadHistory(t, client); len(outages) != len(scenario.AllKinds) {
			return fmt.Errorf("the release has recorded %d outages", len(outages))
		}
		return nil
	})

	// With the files gone, only the release's cache can bring them back.
	must.NoError(t, client.Stop(ctx, syscall.SIGTERM))
	for _, task := range tasks {
		must.NoError(t, os.Remove(task.RenderedPath(0)))
	}
	client.Options.Holdover = scenario.HoldoverBinary(t)
	must.NoError(t, client.Start(ctx))
	client.Options.Holdover = release // from here on, only for commands
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("one", tasks...), scenario.TasksAre(t, client, structs.StateStale, tasks...))

	scenario.MustPrint(t, scenario.Holdover(t, client, "status"), 2, "3 stale", "^nomad down", "^consul down", "^vault down", `app-consul app stale \d+s`)
	scenario.MustPrint(t, scenario.Holdover(t, client, "status", "-t={{len .Tasks}} tasks"), 2, "^3 tasks")
	scenario.MustPrint(t, scenario.Holdover(t, client, "alloc", "status", tasks[2].AllocID[:8]), 0, `^vault secret "kv1/app" stale`, `^vault \(token\) stale`)
	scenario.MustPrint(t, scenario.Holdover(t, client, "history"), 0, "Z nomad ", "Z consul ", "Z vault ")
	must.SliceLen(t, len(scenario.AllKinds), scenario.ReadHistory(t, client), must.Sprint("the upgrade continues each outage"))
	scenario.MustPrint(t, scenario.Holdover(t, client, "cache", "purge", tasks[2].AllocID[:8]), 0, "Dropped 2 answers")

	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamUp, scenario.AllKinds...), scenario.TasksAre(t, client, structs.StateFresh, tasks...))
	scenario.MustPrint(t, scenario.Holdover(t, client, "drill", "consul", "-for=2s"), 0, "consul down", "No task was harmed")
}
