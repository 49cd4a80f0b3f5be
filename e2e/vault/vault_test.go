package vault

import (
	"errors"
	"fmt"
	"slices"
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

// The cases reported upstream as nomad#11209 (Vault is sealed under templates of
// each change mode), nomad#13313 (the agent restarts meanwhile) and nomad#28366
// (the secret of an env template changes after an outage).
func TestSealedVaultDisturbsNoTask(t *testing.T) {
	t.Parallel()
	rideOutWithLiveCredentials(t, vaultSealed, true)
}

// rideOutWithLiveCredentials is an outage that every credential outlives. Each
// is renewed locally meanwhile: on time, or early because the agent restarts.
func rideOutWithLiveCredentials(t *testing.T, cut vaultCut, restartAgent bool) {
	const ttl = 2 * time.Minute
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, VaultLeaseTTL: ttl})
	must.NoError(t, c.Vault.PutRole(ctx, cluster.VaultRole{Name: "plain", TTL: ttl, MaxTTL: time.Hour}))
	scenario.PutVaultValue(t, c, "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})

	bySecret, byPKICert := vaultCertificates(time.Hour)
	leased := scenario.VaultJob("lease", "restart", vaultLease)
	leased.VaultRole = "plain"
	all := scenario.RunJobs(t, client,
		scenario.VaultJob("restart", "restart", scenario.VaultValue), scenario.VaultJob("signal", "signal", scenario.VaultValue), scenario.VaultJob("noop", "noop", scenario.VaultValue),
		cluster.Job{Name: "env", Vault: true, Templates: []cluster.Template{{Text: "VALUE=" + scenario.VaultValue, Env: true}}},
		leased, cluster.Job{Name: "certs", Vault: true, Templates: scenario.Templates(bySecret, byPKICert)})
	restart, signal, noop, env, lease, certs := all[0], all[1], all[2], all[3], all[4], all[5]
	sameFiles, samePKICert := firstFilesStay(all...), scenario.FilesAre(map[string]string{certs.RenderedPath(1): certs.Rendered(1)})
	tokenEnds, leaseEnds := vaultTokenExpiry(t, c, lease), vaultLeaseExpiry(t, c, lease)

	mend := cut(t, c.Vault)
	undisturbed := []scenario.Condition{scenario.Running(1, all[1:]...), signalledTimes(0, all...), sameFiles, samePKICert}
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateStale, all...))
	outage := time.Until(leaseEnds.Add(-ttl / 5)) // templates renew a lease before that
	if restartAgent {
		must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
		outage = scenario.PastRetries
	}
	scenario.Consistently(t, outage, append(undisturbed, scenario.Running(1, restart))...)
	must.NoError(t, restart.Crash())
	undisturbed = append(undisturbed, scenario.Running(2, restart))
	scenario.Eventually(t, scenario.Patience, undisturbed...)

	// Nomad has been told of ten more seconds, but status tells the truth.
	for prefix, ends := range map[string]time.Time{"(token)": tokenEnds, "secret": leaseEnds} {
		shown := shownCredential(t, client, lease, prefix)
		must.False(t, shown.CredentialExpired)
		must.Less(t, 5*time.Second, shown.ExpiresAt.Sub(ends).Abs())
	}

	back := time.Now()
	mend()
	renewedInFull := func() error {
		if token, lease := vaultTokenExpiry(t, c, lease).Sub(back), vaultLeaseExpiry(t, c, lease).Sub(back); min(token, lease) < ttl {
			return fmt.Errorf("the token ends %s after Vault's return and the lease %s, want %s", token, lease, ttl)
		}
		return nil
	}
	scenario.Eventually(t, scenario.Patience, renewedInFull, scenario.VaultIs(t, client, structs.UpstreamUp), scenario.TasksAre(t, client, structs.StateFresh, all...))
	undisturbed = append(undisturbed, renewedInFull, vaultTokensWork(t, c, all...), vaultAccountsWork(c, lease))
	if !restartAgent {
		// Nomad's own next renewal asks only for what it was last granted.
		afterTurn, ends := vaultTokenExpiry(t, c, lease), time.Time{}
		scenario.Eventually(t, ttl, func() error {
			if ends = vaultTokenExpiry(t, c, lease); ends.Equal(afterTurn) {
				return errors.New("the token has not been renewed again")
			}
			return nil
		})
		var looked struct {
			Data struct {
				Renewed time.Time `json:"last_renewal"`
			}
		}
		must.NoError(t, c.Vault.Call(ctx, "PUT", "/v1/auth/token/lookup", map[string]string{"token": lease.Env("VAULT_TOKEN")}, &looked))
		must.Eq(t, ttl, ends.Sub(looked.Data.Renewed).Round(time.Second))
	}
	scenario.Consistently(t, time.Second, undisturbed...)

	scenario.PutVaultValue(t, c, "two")
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("two", restart, signal, noop), scenario.Running(3, restart), scenario.Running(2, env), signalledTimes(1, signal))
	must.Eq(t, "two", env.Env("VALUE"))
	scenario.Consistently(t, time.Second, scenario.Running(1, signal, noop, lease, certs), scenario.Running(2, env))
}

func TestExpiredVaultCredentialsAreReplacedOnce(t *testing.T) {
	t.Parallel()
	rideOutPastExpiry(t, vaultRefused, true)
}

// rideOutPastExpiry is an outage in which tokens, a lease and both kinds of
// certificate come due and expire.
func rideOutPastExpiry(t *testing.T, cut vaultCut, restartAgent bool) {
	const ttl = 20 * time.Second
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, VaultLeaseTTL: ttl})
	must.NoError(t, c.Vault.PutRole(ctx, cluster.VaultRole{Name: "short", Period: ttl}))
	scenario.PutVaultValue(t, c, "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})

	shortToken := func(changeMode string) cluster.Job {
		return cluster.Job{Name: "token-" + changeMode, VaultRole: "short", VaultChangeMode: changeMode, Templates: scenario.Templates(scenario.VaultValue)}
	}
	// A healthy Vault replaces these all the time, so only their files tell.
	bySecret, byPKICert := vaultCertificates(ttl)
	all := scenario.RunJobs(t, client, shortToken("restart"), shortToken("noop"), scenario.VaultJob("lease", "restart", vaultLease),
		scenario.VaultJob("secret", "signal", bySecret), scenario.VaultJob("pkicert", "signal", byPKICert))
	restart, noop, lease, certs := all[0], all[1], all[2], all[3:]

	mend := cut(t, c.Vault)
	scenario.Eventually(t, scenario.Patience, scenario.VaultIs(t, client, structs.UpstreamDown))
	undisturbed := []scenario.Condition{scenario.Running(1, all...), firstFilesStay(all...)}
	scenario.Consistently(t, ttl+2*time.Second, undisturbed...)
	if restartAgent {
		must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	}
	// Four templates are served, none more often than every 4 s or so.
	served, since := vaultAnswersFromCache(t, client), time.Now()
	scenario.Consistently(t, 8*time.Second, undisturbed...)
	scenario.Eventually(t, scenario.Patience, expiryWarnedOf(t, client, all...))
	must.Less(t, 10+uint64(time.Since(since).Seconds()), vaultAnswersFromCache(t, client)-served)
	must.True(t, shownCredential(t, client, restart, "(token)").CredentialExpired)
	must.False(t, shownCredential(t, client, lease, "(token)").CredentialExpired)
	must.True(t, shownCredential(t, client, lease, "secret").CredentialExpired)
	cert, err := renderedCertificate(certs[1])
	must.NoError(t, err)
	must.Less(t, 2*time.Second, shownCredential(t, client, certs[1], "pkiCert").ExpiresAt.Sub(cert.NotAfter).Abs())

	mend()
	back := time.Now()
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, lease), vaultAccountsWork(c, lease))
	t.Logf("the dead lease was replaced %s after Vault's return", time.Since(back).Round(scenario.ConditionInterval))
	replaced := []scenario.Condition{
		scenario.Running(2, restart, lease), scenario.Running(1, noop, certs[0], certs[1]), scenario.Rendered("one", restart, noop),
		scenario.RestartedOnNewToken(t, c, restart, lease), vaultTokenFilesWork(t, c, noop), vaultAccountsWork(c, lease),
	}
	scenario.Eventually(t, scenario.Patience, append(replaced, renderedCertificatesAreValid(certs...))...)
	scenario.Eventually(t, scenario.Patience, scenario.VaultIs(t, client, structs.UpstreamUp), scenario.TasksAre(t, client, structs.StateFresh, all...), expiryWarnedOf(t, client))
	scenario.Consistently(t, 3*time.Second, replaced...)
}

func TestNewVaultJobsWait(t *testing.T) {
	t.Parallel()
	newJobsWait(t, vaultStalled)
}

func newJobsWait(t *testing.T, cut vaultCut) {
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true})
	scenario.PutVaultValue(t, c, "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Retries: cluster.DefaultRetries})
	old := scenario.RunJob(t, client, scenario.VaultJob("old", "restart", scenario.VaultValue))

	mend := cut(t, c.Vault)
	waits := scenario.SubmitJob(t, client, scenario.VaultJob("waits", "restart", scenario.VaultValue))
	stopped := scenario.SubmitJob(t, client, scenario.VaultJob("stopped", "restart", scenario.VaultValue))
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateBlocked, waits, stopped), func() error {
		node, err := client.Node(ctx)
		if err == nil && !slices.ContainsFunc(node.Events, func(e *api.NodeEvent) bool {
			return strings.Contains(e.Message, `job "waits" is pending: Vault unreachable`)
		}) {
			return fmt.Errorf("none of the node's %d events says why", len(node.Events))
		}
		return err
	})
	must.StrContains(t, scenario.Holdover(t, client, "status").Stdout, "waiting to start")
	must.NoError(t, c.StopJob(ctx, "stopped"))
	scenario.Eventually(t, scenario.Patience, scenario.ServersSayAlloc(t, api.AllocClientStatusComplete, stopped))

	// If the waiting allocation held up either step, it would be for minutes.
	must.NoError(t, client.Signal(syscall.SIGTERM))
	scenario.Eventually(t, scenario.Patience/3, func() error {
		if client.Running() {
			return errors.New("the agent has not exited")
		}
		return nil
	})
	must.NoError(t, client.Start(ctx))
	must.NoError(t, old.Crash())
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, old), scenario.TasksAre(t, client, structs.StateBlocked, waits))
	scenario.Consistently(t, 5*time.Second, scenario.NeverStarted(waits, stopped), scenario.ServersSayAlloc(t, api.AllocClientStatusPending, waits))

	mend()
	back := time.Now()
	// Recovery takes at least 10 s, and a new task does not wait for its end.
	scenario.Eventually(t, scenario.Patience, scenario.Running(1, waits), scenario.Rendered("one", waits))
	t.Logf("the waiting task started %s after Vault's return", time.Since(back).Round(scenario.ConditionInterval))
	must.NoError(t, scenario.VaultIs(t, client, structs.UpstreamRecovering)())
	scenario.Consistently(t, 0, vaultTokensWork(t, c, waits), scenario.Running(2, old), scenario.NeverStarted(stopped))
}
