//go:build full

package edge

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const secretsOnDisk = "secrets may be written to the disk"

// Reported as nomad#28274.
func TestFullSecretsStayOffTheDiskAfterAReboot(t *testing.T) {
	scenario.OnBothNomads(t, func(t *testing.T, nomad string) {
		ctx := t.Context()
		c, client, tasks := startSecretReaders(t, nomad)
		plain, large := tasks[0], tasks[1]
		asNomadMadeThem := secretMounts(t, tasks...)
		must.StrContains(t, asNomadMadeThem[filepath.Join(large.Dir(), "secrets")], "size=3072k")

		client.Options.Holdover = ""
		must.NoError(t, client.Reboot(ctx))
		scenario.Eventually(t, scenario.Patience, scenario.Running(2, tasks...), scenario.Rendered("one", tasks...))
		must.Eq(t, "one", readBeneathMounts(t, plain)["secrets/value"], must.Sprint("stock Nomad has not rendered onto the disk"))

		// A task that runs on that directory keeps it.
		own := filepath.Join(plain.Dir(), "secrets", "own")
		must.NoError(t, os.WriteFile(own, []byte("mine"), 0o600))
		client.Options.Holdover = scenario.HoldoverBinary(t)
		must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
		scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateFresh, tasks...), scenario.ServersSeeLatestStart(t, tasks...))
		must.NoError(t, scenario.FirstBroken([]scenario.Condition{scenario.Running(2, tasks...), scenario.FilesAre(map[string]string{own: "mine"})}))
		must.StrContains(t, client.Log(), secretsOnDisk)
		warnings := strings.Count(client.Log(), secretsOnDisk)

		// The test's power cut empties the directories, which a real one does not.
		must.NoError(t, client.PowerOff(ctx))
		outside := t.TempDir()
		precious := filepath.Join(outside, "precious")
		for _, path := range []string{own, filepath.Join(plain.Dir(), "private", "vault_token"), precious} {
			must.NoError(t, os.WriteFile(path, []byte("plaintext"), 0o600))
		}
		must.NoError(t, os.Symlink(outside, filepath.Join(plain.Dir(), "secrets", "link")))
		must.NoError(t, os.Remove(filepath.Join(large.Dir(), "secrets")))
		must.NoError(t, os.Symlink(outside, filepath.Join(large.Dir(), "secrets")))

		must.NoError(t, client.Start(ctx))
		scenario.Eventually(t, scenario.Patience, scenario.Running(3, tasks...), scenario.Rendered("one", tasks...))
		must.Eq(t, asNomadMadeThem, secretMounts(t, tasks...))
		for _, task := range tasks {
			must.MapEmpty(t, readBeneathMounts(t, task))
		}
		left, err := filepath.Glob(filepath.Join(outside, "*"))
		must.NoError(t, err)
		must.Eq(t, []string{precious}, left)

		// An agent restart mounts nothing more.
		must.NoError(t, os.WriteFile(own, []byte("mine"), 0o600))
		must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
		scenario.Eventually(t, scenario.Patience, scenario.ServersSeeLatestStart(t, tasks...), scenario.FilesAre(map[string]string{own: "mine"}))
		must.Eq(t, asNomadMadeThem, secretMounts(t, tasks...))
		must.Eq(t, warnings, strings.Count(client.Log(), secretsOnDisk))

		// Nomad takes the mounts for its own, and removes them.
		must.NoError(t, c.StopJob(ctx, plain.JobID))
		scenario.Eventually(t, scenario.Patience, scenario.Dead(plain), func() error {
			return client.Call(ctx, "GET", "/v1/client/allocation/"+plain.AllocID+"/gc", nil, nil)
		})
		must.DirNotExists(t, plain.Dir())
	})
}

func TestFullSecretsThatCannotBeMountedCostAWarning(t *testing.T) {
	t.Parallel()
	c, client, tasks := startSecretReaders(t, "")
	client.Options.Holdover = scenario.WriteShellProgram(t, client.Dir, "no-mounts",
		`exec setpriv --bounding-set=-sys_admin `+client.Options.Holdover+` "$@"`)
	c.Links().Refuse()
	must.NoError(t, client.Reboot(t.Context()))
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, tasks...), scenario.Rendered("one", tasks...),
		scenario.Logged(client, secretsOnDisk), scenario.Logged(client, tasks[0].AllocID+"/app/secrets: mount: operation not permitted"))
}

// startSecretReaders runs two tasks that render into secrets/. The second asks
// for a larger one.
func startSecretReaders(t *testing.T, nomad string) (*cluster.Cluster, *cluster.Client, []*cluster.Task) {
	must.Eq(t, 0, os.Geteuid(), must.Sprint("this test must run as root"))
	c := scenario.StartCluster(t, cluster.Options{Nomad: nomad})
	scenario.PutVariable(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.StaleRebootOn, NewBoots: true})
	plain, large := scenario.VariableReader("plain", "app"), scenario.VariableReader("large", "app")
	plain.Templates[0].Dest, large.Templates[0].Dest = "secrets/value", "secrets/value"
	large.Edit = func(job *api.Job) { job.TaskGroups[0].Tasks[0].Resources.SecretsMB = new(3) }
	return c, client, scenario.RunJobs(t, client, plain, large)
}

// secretMounts describes the tasks' secrets/ and private/: every mount on them,
// and the owner and mode of the directory and of Nomad's marker.
func secretMounts(t *testing.T, tasks ...*cluster.Task) map[string]string {
	t.Helper()
	table, err := os.ReadFile("/proc/self/mounts")
	must.NoError(t, err)
	facts := map[string]string{}
	for _, task := range tasks {
		for _, dir := range []string{filepath.Join(task.Dir(), "secrets"), filepath.Join(task.Dir(), "private")} {
			for line := range strings.Lines(string(table)) {
				if strings.Fields(line)[1] == dir {
					facts[dir] += line
				}
			}
			for _, path := range []string{dir, filepath.Join(dir, ".nomad-mount")} {
				var stat unix.Stat_t
				must.NoError(t, unix.Lstat(path, &stat), must.Sprint(path))
				facts[dir] += fmt.Sprintf("%d:%d %o\n", stat.Uid, stat.Gid, stat.Mode)
			}
		}
	}
	return facts
}

// readBeneathMounts returns what the disk has in a task's secrets/ and private/.
func readBeneathMounts(t *testing.T, task *cluster.Task) map[string]string {
	t.Helper()
	fd, err := unix.OpenTree(unix.AT_FDCWD, task.Dir(), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	must.NoError(t, err)
	defer unix.Close(fd)
	files := map[string]string{}
	for _, dir := range []string{"secrets", "private"} {
		bare := fmt.Sprintf("/proc/self/fd/%d/%s", fd, dir)
		entries, err := os.ReadDir(bare)
		must.NoError(t, err)
		for _, entry := range entries {
			content, _ := os.ReadFile(filepath.Join(bare, entry.Name())) // its name is enough to fail on
			files[dir+"/"+entry.Name()] = string(content)
		}
	}
	return files
}
