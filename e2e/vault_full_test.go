//go:build full

package e2e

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
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestFullVaultStalledWithLiveCredentials(t *testing.T) {
	t.Parallel()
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
	c := startCluster(t, cluster.Options{Vault: true})
	putVaultValue(t, c, "one")
	client := startHoldover(t, c, cluster.ClientOptions{
		Retries:  cluster.DefaultRetries,
		Template: "vault_retry {\n attempts = 4\n backoff = \"5s\"\n max_backoff = \"5s\"\n}",
	})
	old := runJob(t, client, vaultJob("old", "restart", vaultValue))

	c.Vault.Link.Refuse()
	submitted := time.Now()
	task := submitJob(t, client, vaultJob("new", "restart", vaultValue))
	eventually(t, patience, vaultAllocsAre(t, api.AllocClientStatusFailed, task))
	state, err := task.State(t.Context())
	must.NoError(t, err)
	must.Between(t, window, state.FinishedAt.Sub(submitted), 2*window) // the login does not wait again
	consistently(t, time.Second, neverStarted(task), running(1, old))
}

func TestFullVaultRevocationActsAsOnStockAndKeepsTheCache(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := startCluster(t, cluster.Options{Vault: true, VaultTokenPeriod: 30 * time.Second})
	must.NoError(t, c.Vault.PutKV2(ctx, "app", map[string]string{"value": "one"}))
	const text = `{{ with secret "kv2/app" }}{{ .Data.data.value }}{{ end }}`
	client := startHoldover(t, c, cluster.ClientOptions{})
	ours := runJob(t, client, vaultJob("ours", "restart", text))
	stock := runJob(t, startClient(t, c, cluster.ClientOptions{}), vaultJob("stock", "restart", text))

	for _, task := range []*cluster.Task{ours, stock} {
		must.NoError(t, c.Vault.RevokeToken(ctx, task.Env("VAULT_TOKEN")))
	}
	eventually(t, patience, running(2, ours, stock), vaultTokensWork(t, c, ours, stock))
	consistently(t, 3*time.Second, running(2, ours, stock))
	must.StrNotContains(t, client.Log(), "task is stale")

	// This time Vault goes as soon as the new token is there.
	revoked := ours.Env("VAULT_TOKEN")
	must.NoError(t, c.Vault.RevokeToken(ctx, revoked))
	for deadline := time.Now().Add(patience); vaultTokenFile(ours) == revoked && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	c.Vault.Link.Refuse()
	eventually(t, patience, running(3, ours), vaultTokensWork(t, c, ours))
	must.NoError(t, client.Stop(ctx, syscall.SIGTERM))
	must.NoError(t, os.Remove(ours.RenderedPath(0)))
	must.NoError(t, client.Start(ctx))
	eventually(t, patience, rendered("one", ours), tasksAre(t, client, structs.StateStale, ours))
}

// The case reported upstream as vault#26283: one denied path among good ones,
// then an outage and a recovery.
func TestFullVaultDeniedPathCausesNoStorm(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := startCluster(t, cluster.Options{Vault: true})
	putVaultValue(t, c, "one")
	must.NoError(t, c.Vault.PutKV1(ctx, "other", map[string]string{"value": "one"}))
	client := startHoldover(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
	task := runJob(t, client, cluster.Job{Name: "app", Vault: true, Templates: []cluster.Template{
		{Text: vaultValue, ChangeMode: "signal"}, {Text: strings.Replace(vaultValue, "app", "other", 1)},
	}})

	audit := filepath.Join(c.Dir, "audit.log")
	must.NoError(t, c.Vault.Write(ctx, "sys/audit/file", fmt.Sprintf(`{"type": "file", "options": {"file_path": %q}}`, audit)))
	requests := func() int {
		log, err := os.ReadFile(audit)
		must.NoError(t, err)
		return strings.Count(string(log), `"type":"request"`)
	}
	must.NoError(t, c.Vault.SetTaskRules(ctx, cluster.VaultTaskRules+`path "kv1/other" { capabilities = ["deny"] }`))
	eventually(t, patience, logged(client, "permission denied"))

	mend := vaultRefused(t, c.Vault)
	consistently(t, 10*time.Second, running(1, task))
	putVaultValue(t, c, "two")
	before, back := requests(), time.Now()
	mend()
	eventually(t, patience, vaultIs(t, client, structs.UpstreamUp), rendered("two", task))
	consistently(t, 5*time.Second, running(1, task))
	// The template itself tries the denied path once a second.
	must.Between(t, 3, requests()-before, 5+2*int(time.Since(back).Seconds()))
}

func TestFullVaultStandbyRedirectsStayInTheRelay(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := startCluster(t, cluster.Options{VaultHA: true, TLS: true})
	putVaultValue(t, c, "one")
	client := startHoldover(t, c, cluster.ClientOptions{})
	task := runJob(t, client, vaultJob("app", "restart", vaultValue))
	putVaultValue(t, c, "two")
	eventually(t, patience, rendered("two", task), running(2, task), tasksAre(t, client, structs.StateFresh, task))

	// The standby still answers, and points at a node that does not. Had Nomad
	// followed the redirects itself, there would be nothing cached to restore from.
	mend := vaultRefused(t, c.Vault)
	eventually(t, patience, vaultIs(t, client, structs.UpstreamDown))
	must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	must.NoError(t, task.Crash())
	eventually(t, patience, running(3, task), tasksAre(t, client, structs.StateStale, task))
	mend()
	eventually(t, patience, vaultIs(t, client, structs.UpstreamUp))

	// Sealing the active node makes the standby take over.
	must.NoError(t, c.Vault.Seal(ctx))
	eventually(t, patience, func() error { return c.VaultStandby.Call(ctx, "GET", "/v1/sys/health", nil, nil) })
	must.NoError(t, c.VaultStandby.PutKV1(ctx, "app", map[string]string{"value": "three"}))
	eventually(t, patience, rendered("three", task), running(4, task))
	must.NoError(t, c.VaultStandby.CheckToken(ctx, task.Env("VAULT_TOKEN")))
}

// Nomad gives a new token to a task's templates only once they have rendered.
func TestFullVaultTaskThatWaitsForItsTemplateOutlivesItsToken(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := startCluster(t, cluster.Options{Vault: true, VaultTokenPeriod: 12 * time.Second})
	putVaultValue(t, c, "one")
	client := startHoldover(t, c, cluster.ClientOptions{})
	limited := vaultJob("limited", "restart", vaultValue+" "+vaultLease)
	limited.Meta = map[string]string{"holdover_stale_limit": "2s"}
	tasks := runJobs(t, client, vaultJob("purged", "restart", vaultValue), limited)

	c.Vault.Link.Refuse()
	eventually(t, patience, vaultIs(t, client, structs.UpstreamDown), tasksAre(t, client, structs.StateExpired, tasks[1]))
	must.Zero(t, holdover(t, client, "cache", "purge", tasks[0].AllocID).ExitCode)
	must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	eventually(t, patience, eachTask(tasks, func(task *cluster.Task) error {
		if vaultTokensWork(t, c, task)() == nil {
			return errors.New("has a live token")
		}
		return nil
	}))

	putVaultValue(t, c, "two")
	c.Vault.Link.Flow()
	eventually(t, patience, vaultTokenFilesWork(t, c, tasks...), tasksAre(t, client, structs.StateFresh, tasks...),
		eachTask(tasks, func(task *cluster.Task) error {
			if got := task.Rendered(0); !strings.HasPrefix(got, "two") || len(task.Starts()) < 2 || !task.Alive() {
				return fmt.Errorf("has rendered %q, with %d starts and alive=%t", got, len(task.Starts()), task.Alive())
			}
			return nil
		}))
}
