package outage

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestTasksRideOutOutages(t *testing.T) {
	scenario.WithAndWithoutACLs(t, func(t *testing.T, acls bool) {
		scenario.RideOutOutage(t, cluster.Options{Vault: true, Consul: true, ACLs: acls}, cluster.ClientOptions{Holdover: scenario.HoldoverBinary(t)})
	})
}

func TestEveryKindOfOutageIsNoticed(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
	scenario.PutEverywhere(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.QuickProbes})
	tasks := scenario.RunJobs(t, client, scenario.Readers("app", "app")...)

	rideOut := func(cut, mend func(), kinds ...structs.Kind) {
		t.Helper()
		cut()
		scenario.Eventually(t, 5*time.Second, scenario.UpstreamsAre(t, client, structs.UpstreamDown, kinds...))
		scenario.Consistently(t, 6*time.Second, scenario.Running(1, tasks...), scenario.Rendered("one", tasks...))
		mend()
		scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamUp, scenario.AllKinds...), scenario.Running(1, tasks...))
	}
	rideOut(c.Links().Stall, c.Links().FlowNewOnly, scenario.AllKinds...)
	rideOut(func() {
		c.Consul.Link.ErrorPage()
		c.Vault.Link.ErrorPage()
	}, c.Links().Flow, structs.KindConsul, structs.KindVault)
	rideOut(func() { must.NoError(t, c.Vault.Seal(t.Context())) }, func() { must.NoError(t, c.Vault.Unseal(t.Context())) }, structs.KindVault)

	scenario.PutEverywhere(t, c, "app", "two")
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("two", tasks...), scenario.Running(2, tasks...))
}

func TestAgentRestartsWithEverythingCut(t *testing.T) {
	scenario.WithAndWithoutACLs(t, func(t *testing.T, acls bool) {
		const secret = "hunter2-c0ffee"
		ctx := t.Context()
		c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, ACLs: acls})
		scenario.PutEverywhere(t, c, "private-path", secret)
		must.NoError(t, c.Vault.PutKV2(ctx, "private-path", map[string]string{"value": secret}))
		client := scenario.StartHoldover(t, c, cluster.ClientOptions{Args: []string{"-log-level=debug"}})
		scenario.RunJob(t, client, cluster.Job{Name: "db", Services: []string{"db"}})
		tasks := scenario.RunJobs(t, client, append(scenario.Readers("app", "private-path"), cluster.Job{Name: "rest", Vault: true, Templates: scenario.Templates(
			`{{ with secret "kv2/private-path" }}{{ .Data.data.value }}{{ end }}`,
			`{{ secrets "kv1" }} {{ secrets "kv2/" }} {{ secrets "kv1/none" }}`,
			`{{ range nomadService "db" }}{{ .Port }}{{ end }} {{ range nomadService 1 "seed" "db" }}{{ .Port }}{{ end }}`,
			`{{ range nomadServices }}{{ .Name }}{{ end }} {{ range nomadVarList }}{{ .Path }}{{ end }} {{ nomadVarExists "none" }}`,
		)})...)
		files := map[string]string{}
		for _, task := range tasks {
			for i := 0; i == 0 || task == tasks[3] && i < 4; i++ {
				files[task.RenderedPath(i)] = task.Rendered(i)
			}
		}

		c.Links().Refuse()
		signals := []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}
		for _, signal := range signals {
			must.NoError(t, client.Restart(ctx, signal))
			scenario.Consistently(t, 6*time.Second, scenario.Running(1, tasks...), scenario.FilesAre(files))
			scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateStale, tasks...))
		}
		for _, task := range tasks {
			must.NoError(t, task.Crash())
		}
		scenario.Eventually(t, scenario.Patience, scenario.Running(2, tasks...), scenario.Rendered(secret, tasks...))

		for i, signal := range signals {
			must.NoError(t, client.Stop(ctx, signal))
			for path := range files {
				must.NoError(t, os.Remove(path))
			}
			must.NoError(t, client.Start(ctx))
			// Nomad restarts a task whose file it had to write again.
			scenario.Eventually(t, scenario.Patience, scenario.FilesAre(files), scenario.Running(3+i, tasks...))
			scenario.Consistently(t, time.Second, scenario.Running(3+i, tasks...))
		}

		secrets := []string{secret, tasks[2].Env("VAULT_TOKEN"), "eyJhbGci"} // the last begins every JWT
		if acls {
			secrets = append(secrets, c.Consul.NodeToken)
			must.SliceEmpty(t, filesWith(t, client.DataDir(), c.Consul.NodeToken), must.Sprint("this token is in Nomad's configuration"))
		}
		shown := scenario.Holdover(t, client, "status", "-json").String() + scenario.Holdover(t, client, "alloc", "status", "-verbose", tasks[2].AllocID).String()
		for _, text := range secrets {
			must.NotEq(t, "", text)
			must.StrNotContains(t, client.Log()+shown, text)
		}
		mustBeSealed(t, filepath.Join(client.DataDir(), "holdover"), append(secrets, "private-path"))
	})
}

// filesWith returns the files under dir that hold text. It passes over the tasks' own.
func filesWith(t *testing.T, dir, text string) (paths []string) {
	must.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if path == filepath.Join(dir, "alloc") {
			return filepath.SkipDir
		}
		if err == nil && entry.Type().IsRegular() {
			if data, _ := os.ReadFile(path); strings.Contains(string(data), text) {
				paths = append(paths, path)
			}
		}
		return err
	}))
	return paths
}

// mustBeSealed checks that the databases in dir are private, and show none of the texts.
func mustBeSealed(t *testing.T, dir string, texts []string) {
	t.Helper()
	must.DirMode(t, dir, fs.ModeDir|0o700)
	paths, err := filepath.Glob(filepath.Join(dir, "*.db"))
	must.NoError(t, err)
	must.SliceLen(t, 3, paths)
	for _, path := range paths {
		must.FileMode(t, path, 0o600)
		data, err := os.ReadFile(path)
		must.NoError(t, err)
		for _, text := range texts {
			must.False(t, strings.Contains(string(data), text), must.Sprintf("%s shows %q", path, text))
		}
	}
}

func TestFirstRendersBlock(t *testing.T) {
	scenario.WithAndWithoutACLs(t, func(t *testing.T, acls bool) {
		c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, ACLs: acls})
		scenario.PutEverywhere(t, c, "app", "one")
		client := scenario.StartHoldover(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
		old := scenario.RunJobs(t, client, scenario.Readers("old", "app")[1:]...)

		c.Consul.Link.Refuse()
		c.Vault.Link.Refuse()
		scenario.PutEverywhere(t, c, "app", "two")
		var placed []*cluster.Task
		for _, job := range scenario.Readers("new", "app")[1:] {
			placed = append(placed, scenario.SubmitJob(t, client, job))
		}
		scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateBlocked, placed...), scenario.TasksAre(t, client, structs.StateStale, old...))
		scenario.Consistently(t, 8*time.Second, scenario.NeverStarted(placed...), scenario.Running(1, old...))

		c.Links().Flow()
		scenario.Eventually(t, scenario.Patience, scenario.Running(1, placed...), scenario.Rendered("two", placed...), scenario.Running(2, old...))
	})
}

func TestWhatWasTakenAwayIsNotServed(t *testing.T) {
	scenario.WithAndWithoutACLs(t, func(t *testing.T, acls bool) {
		ctx := t.Context()
		c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, ACLs: acls})
		for _, name := range []string{"kept", "deleted", "revoked"} {
			scenario.PutEverywhere(t, c, name, "old")
		}
		client := scenario.StartHoldover(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries, Template: scenario.StaleRebootOn})
		kept := scenario.RunJobs(t, client, scenario.Readers("kept", "kept")...)
		gone := scenario.RunJobs(t, client, scenario.Readers("deleted", "deleted")...)
		revoked := scenario.Readers("revoked", "revoked")
		if !acls {
			revoked = revoked[2:] // only Vault can deny
		}
		gone = append(gone, scenario.RunJobs(t, client, revoked...)...)

		must.NoError(t, c.DeleteVariable(ctx, "deleted"))
		must.NoError(t, c.Consul.Delete(ctx, "deleted"))
		must.NoError(t, c.Vault.Delete(ctx, "kv1/deleted"))
		must.NoError(t, c.Vault.SetTaskRules(ctx, cluster.VaultTaskRules+`path "kv1/revoked" { capabilities = ["deny"] }`))
		if acls {
			must.NoError(t, c.Consul.SetTaskRules(ctx, cluster.ConsulTaskRules+`key "revoked" { policy = "deny" }`))
			_, err := c.API().ACLPolicies().Delete("revoked-nomad", nil)
			must.NoError(t, err)
		}
		// A restart makes every template ask again, and so hear of it.
		must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
		scenario.Consistently(t, 8*time.Second, scenario.Running(1, kept...))

		// A task that runs on would be given what it last had, but not after a power cut.
		c.Links().Refuse()
		must.NoError(t, client.PowerOff(ctx))
		for _, task := range slices.Concat(kept, gone) {
			must.NoError(t, os.RemoveAll(task.RenderedPath(0)))
		}
		must.NoError(t, client.Start(ctx))
		scenario.Eventually(t, scenario.Patience, scenario.Rendered("old", kept...))
		scenario.Consistently(t, 5*time.Second, scenario.Rendered("", gone...))

		must.ErrorContains(t, client.Call(ctx, "GET", "/v1/var/kept?stale", nil, nil), "Nomad servers unreachable")
		out, err := client.Nomad(ctx, "var", "get", "kept")
		must.NoError(t, err)
		must.NotEq(t, 0, out.ExitCode)
		must.StrContains(t, out.String(), "Nomad servers unreachable")
	})
}

func TestAnswersGoWithTheirAllocation(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
	scenario.PutEverywhere(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	jobs := scenario.Readers("app", "app")
	tasks := scenario.RunJobs(t, client, jobs[0], jobs[2])
	status, err := scenario.ReadStatus(t, client)
	must.NoError(t, err)
	must.Eq(t, 4, status.Cache.Entries) // a token check, a variable, a preflight and a secret

	for _, task := range tasks {
		must.NoError(t, c.StopJob(t.Context(), task.JobID))
	}
	scenario.Eventually(t, scenario.Patience, scenario.Dead(tasks...), func() error {
		status, err := scenario.ReadStatus(t, client)
		if err == nil && status.Cache.Entries+len(status.Tasks) > 0 {
			return fmt.Errorf("%d answers and %d tasks are left", status.Cache.Entries, len(status.Tasks))
		}
		return err
	})
}
