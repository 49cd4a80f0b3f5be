//go:build full

package vault

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestFullVaultStalledWithLiveCredentials(t *testing.T) {
	t.Parallel()
	scenario.StartFirst(t)
	rideOutWithLiveCredentials(t, vaultStalled, false)
}

func TestFullVaultSealedPastExpiry(t *testing.T) {
	t.Parallel()
	rideOutPastExpiry(t, vaultSealed, false)
}

func TestFullVaultStalledPastExpiry(t *testing.T) {
	t.Parallel()
	rideOutPastExpiry(t, vaultStalled, true)
}

func TestFullVaultSealedNewJobsWait(t *testing.T) {
	t.Parallel()
	newJobsWait(t, vaultSealed)
}

func TestFullVaultNewJobFailsWhenRetriesWouldHave(t *testing.T) {
	t.Parallel()
	const window = 38 * time.Second // four pauses, and five attempts of 3.6 s
	c := scenario.StartCluster(t, cluster.Options{Vault: true})
	scenario.PutVaultValue(t, c, "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{
		Retries:  cluster.DefaultRetries,
		Template: "vault_retry {\n attempts = 4\n backoff = \"5s\"\n max_backoff = \"5s\"\n}",
	})
	old := scenario.RunJob(t, client, scenario.VaultJob("old", "restart", scenario.VaultValue))

	c.Vault.Link.Refuse()
	submitted := time.Now()
	task := scenario.SubmitJob(t, client, scenario.VaultJob("new", "restart", scenario.VaultValue))
	scenario.Eventually(t, scenario.Patience, scenario.ServersSayAlloc(t, api.AllocClientStatusFailed, task))
	state, err := task.State(t.Context())
	must.NoError(t, err)
	must.Between(t, window, state.FinishedAt.Sub(submitted), 2*window) // the login does not wait again
	scenario.Consistently(t, time.Second, scenario.NeverStarted(task), scenario.Running(1, old))
}

func TestFullVaultRevocationActsAsOnStockAndKeepsTheCache(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, VaultTokenPeriod: 30 * time.Second})
	must.NoError(t, c.Vault.PutKV2(ctx, "app", map[string]string{"value": "one"}))
	const text = `{{ with secret "kv2/app" }}{{ .Data.data.value }}{{ end }}`
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	ours := scenario.RunJob(t, client, scenario.VaultJob("ours", "restart", text))
	stock := scenario.RunJob(t, scenario.StartClient(t, c, cluster.ClientOptions{}), scenario.VaultJob("stock", "restart", text))

	for _, task := range []*cluster.Task{ours, stock} {
		must.NoError(t, c.Vault.RevokeToken(ctx, task.Env("VAULT_TOKEN")))
	}
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, ours, stock), scenario.RestartedOnNewToken(t, c, ours, stock))
	scenario.Consistently(t, 3*time.Second, scenario.Running(2, ours, stock))
	must.StrNotContains(t, client.Log(), "task is stale")

	// This time Vault goes as soon as the new token is there.
	revoked := scenario.TokenFile(ours)
	must.NoError(t, c.Vault.RevokeToken(ctx, revoked))
	for deadline := time.Now().Add(scenario.Patience); scenario.TokenFile(ours) == revoked && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	c.Vault.Link.Refuse()
	scenario.Eventually(t, scenario.Patience, scenario.Running(3, ours), scenario.RestartedOnNewToken(t, c, ours))
	must.NoError(t, client.Stop(ctx, syscall.SIGTERM))
	must.NoError(t, os.Remove(ours.RenderedPath(0)))
	must.NoError(t, client.Start(ctx))
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("one", ours), scenario.TasksAre(t, client, structs.StateStale, ours))
}

// Nomad builds all of a task's templates again for a new token. Stock Nomad leaves the
// task down until each has rendered.
func TestFullVaultNewTokenRestartsATaskWhoseOtherAnswersHaveExpired(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, VaultTokenPeriod: 10 * time.Second, ServerHCL: scenario.LongGrace})
	scenario.PutEverywhere(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	job := scenario.VaultJob("app", "restart", scenario.VaultValue+` {{ key "app" }} {{ with nomadVar "app" }}{{ .value }}{{ end }}`)
	job.Meta = map[string]string{structs.MetaStaleLimit: "2s"}
	task := scenario.RunJob(t, client, job)

	c.Consul.Link.Refuse()
	c.ServerLinks().Refuse()
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateExpired, task))
	must.NoError(t, c.Vault.RevokeToken(t.Context(), task.Env("VAULT_TOKEN")))
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, task), vaultTokenFilesWork(t, c, task), scenario.Rendered("one one one", task))
}

// The case reported upstream as vault#26283: one denied path among good ones,
// then an outage and a recovery.
func TestFullVaultDeniedPathCausesNoStorm(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true})
	scenario.PutVaultValue(t, c, "one")
	must.NoError(t, c.Vault.PutKV1(ctx, "other", map[string]string{"value": "one"}))
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
	task := scenario.RunJob(t, client, cluster.Job{Name: "app", Vault: true, Templates: []cluster.Template{
		{Text: scenario.VaultValue, ChangeMode: "signal"}, {Text: strings.Replace(scenario.VaultValue, "app", "other", 1)},
	}})

	audit := filepath.Join(c.Dir, "audit.log")
	must.NoError(t, c.Vault.Write(ctx, "sys/audit/file", fmt.Sprintf(`{"type": "file", "options": {"file_path": %q}}`, audit)))
	requests := func() int {
		log, err := os.ReadFile(audit)
		must.NoError(t, err)
		return strings.Count(string(log), `"type":"request"`)
	}
	must.NoError(t, c.Vault.SetTaskRules(ctx, cluster.VaultTaskRules+`path "kv1/other" { capabilities = ["deny"] }`))
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateDenied, task))

	mend := vaultRefused(t, c.Vault)
	scenario.Consistently(t, 10*time.Second, scenario.Running(1, task))
	scenario.PutVaultValue(t, c, "two")
	before, back := requests(), time.Now()
	mend()
	scenario.Eventually(t, scenario.Patience, scenario.VaultIs(t, client, structs.UpstreamUp), scenario.Rendered("two", task))
	scenario.Consistently(t, 5*time.Second, scenario.Running(1, task))
	// Holdover follows vault_retry, and so tries the denied path once a second.
	must.Between(t, 3, requests()-before, 5+2*int(time.Since(back).Seconds()))
}

func TestFullVaultStandbyRedirectsStayInTheRelay(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{VaultHA: true, TLS: true})
	scenario.PutVaultValue(t, c, "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	task := scenario.RunJob(t, client, scenario.VaultJob("app", "restart", scenario.VaultValue))
	scenario.PutVaultValue(t, c, "two")
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("two", task), scenario.Running(2, task), scenario.TasksAre(t, client, structs.StateFresh, task))

	// The standby still answers, and points at a node that does not. Had Nomad
	// followed the redirects itself, there would be nothing cached to restore from.
	mend := vaultRefused(t, c.Vault)
	scenario.Eventually(t, scenario.Patience, scenario.VaultIs(t, client, structs.UpstreamDown))
	must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	must.NoError(t, task.Crash())
	scenario.Eventually(t, scenario.Patience, scenario.Running(3, task), scenario.TasksAre(t, client, structs.StateStale, task))
	mend()
	scenario.Eventually(t, scenario.Patience, scenario.VaultIs(t, client, structs.UpstreamUp))

	// Sealing the active node makes the standby take over.
	must.NoError(t, c.Vault.Seal(ctx))
	scenario.Eventually(t, scenario.Patience, func() error { return c.VaultStandby.Call(ctx, "GET", "/v1/sys/health", nil, nil) })
	must.NoError(t, c.VaultStandby.PutKV1(ctx, "app", map[string]string{"value": "three"}))
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("three", task), scenario.Running(4, task))
	must.NoError(t, c.VaultStandby.CheckToken(ctx, task.Env("VAULT_TOKEN")))
}

// Nomad gives a new token to a task's templates only once they have rendered.
func TestFullVaultTaskThatWaitsForItsTemplateOutlivesItsToken(t *testing.T) {
	t.Parallel()
	scenario.StartFirst(t)
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, ServerHCL: scenario.LongGrace})
	role := cluster.VaultRole{Name: "own", Period: 12 * time.Second}
	must.NoError(t, c.Vault.PutRole(ctx, role))
	scenario.PutVaultValue(t, c, "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.StaleRebootOn + "\n" + scenario.QuickProbes})
	limited := scenario.VaultJob("limited", "restart", scenario.VaultValue+" "+vaultLease)
	limited.Meta = map[string]string{"holdover_stale_limit": "2s"}
	purged := scenario.VaultJob("purged", "restart", scenario.VaultValue)
	purged.VaultRole, limited.VaultRole = role.Name, role.Name
	tasks := scenario.RunJobs(t, client, purged, limited)

	c.Vault.Link.Refuse()
	scenario.Eventually(t, scenario.Patience, scenario.VaultIs(t, client, structs.UpstreamDown), scenario.TasksAre(t, client, structs.StateExpired, tasks[1]))
	must.Zero(t, scenario.Holdover(t, client, "cache", "purge", tasks[0].AllocID).ExitCode)
	must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	scenario.Eventually(t, scenario.Patience, scenario.EachTask(tasks, func(task *cluster.Task) error {
		if vaultTokensWork(t, c, task)() == nil {
			return errors.New("has a live token")
		}
		return nil
	}))

	scenario.PutVaultValue(t, c, "two")
	c.Vault.Link.Flow()
	scenario.Eventually(t, scenario.Patience, vaultTokenFilesWork(t, c, tasks...), scenario.TasksAre(t, client, structs.StateFresh, tasks...),
		scenario.EachTask(tasks, func(task *cluster.Task) error {
			if got := task.Rendered(0); !strings.HasPrefix(got, "two") || len(task.Starts()) < 2 || !task.Alive() {
				return fmt.Errorf("has rendered %q, with %d starts and alive=%t", got, len(task.Starts()), task.Alive())
			}
			return nil
		}))

	// After a power cut these two have no token to start with. Their logins wait, and
	// Nomad sends logins one at a time, but the tasks that can start are not held up.
	others := scenario.RunJobs(t, client, scenario.VaultJob("b", "noop", scenario.VaultValue), scenario.VaultJob("c", "noop", scenario.VaultValue))
	c.Vault.Link.Stall()
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateExpired, tasks[1]))
	must.Zero(t, scenario.Holdover(t, client, "cache", "purge", tasks[0].AllocID).ExitCode)
	must.NoError(t, client.Reboot(ctx))
	waiting := []scenario.Condition{scenario.Dead(tasks...), scenario.ServersSayAlloc(t, api.AllocClientStatusPending, tasks...)}
	scenario.Eventually(t, scenario.Patience, append(waiting, scenario.Running(2, others...))...)
	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	scenario.Crash(t, others...)
	scenario.Eventually(t, scenario.Patience, append(waiting, scenario.Running(3, others...))...)

	// Nor does a Vault that returns without their role fail them.
	must.NoError(t, c.Vault.Delete(ctx, "auth/jwt-nomad/role/own"))
	c.Vault.Link.Flow()
	scenario.Eventually(t, scenario.Patience, statusSays(t, client, "its Vault login fails: its role does not exist"), scenario.TasksAre(t, client, structs.StateBlocked, tasks...))
	must.NoError(t, scenario.FirstBroken(waiting))
	must.NoError(t, c.Vault.PutRole(ctx, role))
	scenario.Eventually(t, scenario.Patience, scenario.ServersSayAlloc(t, api.AllocClientStatusRunning, tasks...), vaultTokensWork(t, c, tasks...), scenario.TasksAre(t, client, structs.StateFresh, tasks...))
}
