//go:build full

package e2e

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
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const secretsOnDisk = "secrets may be written to the disk"

// Reported as nomad#28274.
func TestFullSecretsStayOffTheDiskAfterAReboot(t *testing.T) {
	onBothNomads(t, func(t *testing.T, nomad string) {
		ctx := t.Context()
		c, client, tasks := startSecretReaders(t, nomad)
		plain, large := tasks[0], tasks[1]
		asNomadMadeThem := secretMounts(t, tasks...)
		must.StrContains(t, asNomadMadeThem[filepath.Join(large.Dir(), "secrets")], "size=3072k")

		client.Options.Holdover = ""
		must.NoError(t, client.Reboot(ctx))
		eventually(t, patience, running(2, tasks...), rendered("one", tasks...))
		must.Eq(t, "one", readBeneathMounts(t, plain)["secrets/value"], must.Sprint("stock Nomad has not rendered onto the disk"))

		// A task that runs on that directory keeps it.
		own := filepath.Join(plain.Dir(), "secrets", "own")
		must.NoError(t, os.WriteFile(own, []byte("mine"), 0o600))
		client.Options.Holdover = holdoverBinary(t)
		must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
		eventually(t, patience, tasksAre(t, client, structs.StateFresh, tasks...), serversSeeLatestStart(t, tasks...))
		must.NoError(t, firstBroken([]condition{running(2, tasks...), filesAre(map[string]string{own: "mine"})}))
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
		eventually(t, patience, running(3, tasks...), rendered("one", tasks...))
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
		eventually(t, patience, serversSeeLatestStart(t, tasks...), filesAre(map[string]string{own: "mine"}))
		must.Eq(t, asNomadMadeThem, secretMounts(t, tasks...))
		must.Eq(t, warnings, strings.Count(client.Log(), secretsOnDisk))

		// Nomad takes the mounts for its own, and removes them.
		must.NoError(t, c.StopJob(ctx, plain.JobID))
		eventually(t, patience, dead(plain), func() error {
			return client.Call(ctx, "GET", "/v1/client/allocation/"+plain.AllocID+"/gc", nil, nil)
		})
		must.DirNotExists(t, plain.Dir())
	})
}

func TestFullSecretsThatCannotBeMountedCostAWarning(t *testing.T) {
	t.Parallel()
	c, client, tasks := startSecretReaders(t, "")
	client.Options.Holdover = writeShellProgram(t, client.Dir, "no-mounts",
		`exec setpriv --bounding-set=-sys_admin `+client.Options.Holdover+` "$@"`)
	c.Links().Refuse()
	must.NoError(t, client.Reboot(t.Context()))
	eventually(t, patience, running(2, tasks...), rendered("one", tasks...),
		logged(client, secretsOnDisk), logged(client, tasks[0].AllocID+"/app/secrets: mount: operation not permitted"))
}

// startSecretReaders runs two tasks that render into secrets/. The second asks
// for a larger one.
func startSecretReaders(t *testing.T, nomad string) (*cluster.Cluster, *cluster.Client, []*cluster.Task) {
	must.Eq(t, 0, os.Geteuid(), must.Sprint("this test must run as root"))
	c := startCluster(t, cluster.Options{Nomad: nomad})
	putEdgeValue(t, c, "app", "one")
	client := startHoldover(t, c, cluster.ClientOptions{Template: staleRebootOn, NewBoots: true})
	plain, large := edgeReader("plain", "app"), edgeReader("large", "app")
	plain.Templates[0].Dest, large.Templates[0].Dest = "secrets/value", "secrets/value"
	large.Edit = func(job *api.Job) { job.TaskGroups[0].Tasks[0].Resources.SecretsMB = new(3) }
	return c, client, runJobs(t, client, plain, large)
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
