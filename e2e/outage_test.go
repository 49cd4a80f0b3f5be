package e2e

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
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// pastRetries outlasts the short retries for every upstream. Vault's are the
// longest, at up to 22 s.
const pastRetries = 30 * time.Second

func TestTasksRideOutOutages(t *testing.T) {
	withAndWithoutACLs(t, func(t *testing.T, acls bool) {
		rideOutOutage(t, cluster.Options{Vault: true, Consul: true, ACLs: acls}, cluster.ClientOptions{Holdover: holdoverBinary(t)})
	})
}

// rideOutOutage is the main scenario: every link is cut, one value changes
// meanwhile, and the links come back.
func rideOutOutage(t *testing.T, options cluster.Options, node cluster.ClientOptions) {
	c := startCluster(t, options)
	putEverywhere(t, c, "same", "one")
	putEverywhere(t, c, "changes", "one")
	client := startClient(t, c, node)
	all := runJobs(t, client, slices.Concat(readers("same", "same"), readers("changes", "changes"))...)
	same, changed := all[:3], all[3:]
	eventually(t, patience, tasksAre(t, client, structs.StateFresh, all...))
	must.Eq(t, 0, holdover(t, client, "status").ExitCode)

	c.Links().Refuse()
	eventually(t, 5*time.Second, upstreamsAre(t, client, structs.UpstreamDown, allKinds...), tasksAre(t, client, structs.StateStale, all...))
	must.Eq(t, 2, holdover(t, client, "status").ExitCode)
	putEverywhere(t, c, "changes", "two")
	consistently(t, pastRetries, running(1, all...), rendered("one", all...))

	c.Links().Flow()
	eventually(t, patience, rendered("two", changed...), running(2, changed...))
	eventually(t, patience, upstreamsAre(t, client, structs.UpstreamUp, allKinds...), tasksAre(t, client, structs.StateFresh, all...))
	consistently(t, 3*time.Second, running(1, same...), rendered("one", same...), running(2, changed...))

	must.Eq(t, len(allKinds), strings.Count(client.Log(), "upstream is down"))
	must.Eq(t, len(all), strings.Count(client.Log(), "task is stale"))
}

func TestEveryKindOfOutageIsNoticed(t *testing.T) {
	t.Parallel()
	c := startCluster(t, cluster.Options{Vault: true, Consul: true})
	putEverywhere(t, c, "app", "one")
	client := startHoldover(t, c, cluster.ClientOptions{Template: quickProbes})
	tasks := runJobs(t, client, readers("app", "app")...)

	rideOut := func(cut, mend func(), kinds ...structs.Kind) {
		t.Helper()
		cut()
		eventually(t, 5*time.Second, upstreamsAre(t, client, structs.UpstreamDown, kinds...))
		consistently(t, 6*time.Second, running(1, tasks...), rendered("one", tasks...))
		mend()
		eventually(t, patience, upstreamsAre(t, client, structs.UpstreamUp, allKinds...), running(1, tasks...))
	}
	rideOut(c.Links().Stall, c.Links().FlowNewOnly, allKinds...)
	rideOut(func() {
		c.Consul.Link.ErrorPage()
		c.Vault.Link.ErrorPage()
	}, c.Links().Flow, structs.KindConsul, structs.KindVault)
	rideOut(func() { must.NoError(t, c.Vault.Seal(t.Context())) }, func() { must.NoError(t, c.Vault.Unseal(t.Context())) }, structs.KindVault)

	putEverywhere(t, c, "app", "two")
	eventually(t, patience, rendered("two", tasks...), running(2, tasks...))
}

func TestAgentRestartsWithEverythingCut(t *testing.T) {
	withAndWithoutACLs(t, func(t *testing.T, acls bool) {
		const secret = "hunter2-c0ffee"
		ctx := t.Context()
		c := startCluster(t, cluster.Options{Vault: true, Consul: true, ACLs: acls})
		putEverywhere(t, c, "private-path", secret)
		must.NoError(t, c.Vault.PutKV2(ctx, "private-path", map[string]string{"value": secret}))
		client := startHoldover(t, c, cluster.ClientOptions{Args: []string{"-log-level=debug"}})
		runJob(t, client, cluster.Job{Name: "db", Services: []string{"db"}})
		tasks := runJobs(t, client, append(readers("app", "private-path"), cluster.Job{Name: "rest", Vault: true, Templates: templates(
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
			consistently(t, 6*time.Second, running(1, tasks...), filesAre(files))
			eventually(t, patience, tasksAre(t, client, structs.StateStale, tasks...))
		}
		for _, task := range tasks {
			must.NoError(t, task.Crash())
		}
		eventually(t, patience, running(2, tasks...), rendered(secret, tasks...))

		for i, signal := range signals {
			must.NoError(t, client.Stop(ctx, signal))
			for path := range files {
				must.NoError(t, os.Remove(path))
			}
			must.NoError(t, client.Start(ctx))
			// Nomad restarts a task whose file it had to write again.
			eventually(t, patience, filesAre(files), running(3+i, tasks...))
			consistently(t, time.Second, running(3+i, tasks...))
		}

		secrets := []string{secret, tasks[2].Env("VAULT_TOKEN"), "eyJhbGci"} // the last begins every JWT
		if acls {
			secrets = append(secrets, c.Consul.NodeToken)
		}
		shown := holdover(t, client, "status", "-json").String() + holdover(t, client, "alloc", "status", "-verbose", tasks[2].AllocID).String()
		for _, text := range secrets {
			must.NotEq(t, "", text)
			must.StrNotContains(t, client.Log()+shown, text)
		}
		mustBeSealed(t, filepath.Join(client.DataDir(), "holdover"), append(secrets, "private-path"))
	})
}

func filesAre(want map[string]string) condition {
	return func() error {
		for path, content := range want {
			if got, err := os.ReadFile(path); err != nil || string(got) != content {
				return fmt.Errorf("%s has %q, want %q", path, got, content)
			}
		}
		return nil
	}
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
	withAndWithoutACLs(t, func(t *testing.T, acls bool) {
		c := startCluster(t, cluster.Options{Vault: true, Consul: true, ACLs: acls})
		putEverywhere(t, c, "app", "one")
		client := startHoldover(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
		old := runJobs(t, client, readers("old", "app")[1:]...)

		c.Consul.Link.Refuse()
		c.Vault.Link.Refuse()
		putEverywhere(t, c, "app", "two")
		var placed []*cluster.Task
		for _, job := range readers("new", "app")[1:] {
			placed = append(placed, submitJob(t, client, job))
		}
		eventually(t, patience, tasksAre(t, client, structs.StateBlocked, placed...), tasksAre(t, client, structs.StateStale, old...))
		consistently(t, 8*time.Second, neverStarted(placed...), running(1, old...))

		c.Links().Flow()
		eventually(t, patience, running(1, placed...), rendered("two", placed...), running(2, old...))
	})
}

func TestWhatWasTakenAwayIsNotServed(t *testing.T) {
	withAndWithoutACLs(t, func(t *testing.T, acls bool) {
		ctx := t.Context()
		c := startCluster(t, cluster.Options{Vault: true, Consul: true, ACLs: acls})
		for _, name := range []string{"kept", "deleted", "revoked"} {
			putEverywhere(t, c, name, "old")
		}
		client := startHoldover(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
		kept := runJobs(t, client, readers("kept", "kept")...)
		gone := runJobs(t, client, readers("deleted", "deleted")...)
		revoked := readers("revoked", "revoked")
		if !acls {
			revoked = revoked[2:] // only Vault can deny
		}
		gone = append(gone, runJobs(t, client, revoked...)...)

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
		consistently(t, 8*time.Second, running(1, kept...))

		c.Links().Refuse()
		must.NoError(t, client.Stop(ctx, syscall.SIGKILL))
		for _, task := range slices.Concat(kept, gone) {
			must.NoError(t, os.RemoveAll(task.RenderedPath(0)))
		}
		must.NoError(t, client.Start(ctx))
		eventually(t, patience, rendered("old", kept...))
		consistently(t, 5*time.Second, rendered("", gone...))

		must.ErrorContains(t, client.Call(ctx, "GET", "/v1/var/kept?stale", nil, nil), "Nomad servers unreachable")
		out, err := client.Nomad(ctx, "var", "get", "kept")
		must.NoError(t, err)
		must.NotEq(t, 0, out.ExitCode)
		must.StrContains(t, out.String(), "Nomad servers unreachable")
	})
}

func TestAnswersGoWithTheirAllocation(t *testing.T) {
	t.Parallel()
	c := startCluster(t, cluster.Options{Vault: true, Consul: true})
	putEverywhere(t, c, "app", "one")
	client := startHoldover(t, c, cluster.ClientOptions{})
	jobs := readers("app", "app")
	tasks := runJobs(t, client, jobs[0], jobs[2])
	status, err := readStatus(t, client)
	must.NoError(t, err)
	must.Eq(t, 4, status.Cache.Entries) // a token check, a variable, a preflight and a secret

	for _, task := range tasks {
		must.NoError(t, c.StopJob(t.Context(), task.JobID))
	}
	eventually(t, patience, dead(tasks...), func() error {
		status, err := readStatus(t, client)
		if err == nil && status.Cache.Entries+len(status.Tasks) > 0 {
			return fmt.Errorf("%d answers and %d tasks are left", status.Cache.Entries, len(status.Tasks))
		}
		return err
	})
}
