package operate

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func readForecast(t *testing.T, client *cluster.Client, args ...string) (forecast structs.Forecast) {
	t.Helper()
	out := scenario.Holdover(t, client, append([]string{"forecast", "-json"}, args...)...)
	must.NoError(t, json.Unmarshal([]byte(out.Stdout), &forecast), must.Sprint(out))
	must.Eq(t, 2*min(len(forecast.Losses), 1), out.ExitCode)
	return forecast
}

func lossNames(forecast structs.Forecast) (names []string) {
	for _, l := range forecast.Losses {
		names = append(names, l.JobID+" "+string(l.Cause))
	}
	slices.Sort(names)
	return names
}

// fleetSays holds if `holdover fleet status` prints each of the texts.
func fleetSays(t *testing.T, c *cluster.Cluster, client *cluster.Client, texts ...string) scenario.Condition {
	return func() error {
		out := scenario.Holdover(t, client, "fleet", "status", "-address="+c.API().Address()).String()
		for _, text := range texts {
			if !strings.Contains(out, text) {
				time.Sleep(time.Second) // each try starts a process
				return fmt.Errorf("the fleet does not say %q:\n%s", text, out)
			}
		}
		return nil
	}
}

func TestAForecastComesTrue(t *testing.T) {
	t.Parallel()
	scenario.StartFirst(t)
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, VaultLeaseTTL: 30 * time.Second})
	scenario.PutEverywhere(t, c, "app", "hunter2")
	must.NoError(t, c.Vault.PutRole(ctx, cluster.VaultRole{Name: "short", Period: 30 * time.Second}))
	port, err := c.ReservePort()
	must.NoError(t, err)
	metrics := fmt.Sprint("127.0.0.1:", port)
	// These add up to 14 s.
	const retries = `client { template { consul_retry { attempts = 3, backoff = "2s", max_backoff = "1m" } } }`
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{
		Args: []string{"-metrics-address=" + metrics}, Template: scenario.QuickProbes, Retries: cluster.DefaultRetries, HCL: retries,
	})

	// A token that only a KV template uses is worth no alert.
	kv := scenario.RunJob(t, client, scenario.VaultJob("kv", "restart", scenario.VaultValue))
	must.SliceEmpty(t, readForecast(t, client, "-outage=30m").Losses)
	losses := readForecast(t, client, "-upstream=vault").Losses
	must.SliceLen(t, 1, losses)
	must.True(t, losses[0].Cause == structs.CauseToken && losses[0].Minor)
	must.NoError(t, c.Vault.Seal(ctx))
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateStale, kv))
	must.StrNotContains(t, scenario.ScrapeMetrics(t, metrics), "credential")
	scenario.MustPrint(t, scenario.Holdover(t, client, "status"), 2, `kv app stale \d+s 71h59m\d+s true -$`)
	must.NoError(t, c.Vault.Unseal(ctx))
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateFresh, kv))

	limited, optedOut := scenario.VaultJob("limited", "noop", scenario.VaultValue), scenario.Readers("out", "app")[1]
	limited.Meta, optedOut.Meta = map[string]string{structs.MetaStaleLimit: "20s"}, scenario.MetaStaleOK("false")
	// The end of this one's token costs it nothing.
	outlives := scenario.VaultJob("outlives", "noop", scenario.VaultValue)
	outlives.VaultRole, outlives.VaultChangeMode = "short", "noop"
	tasks := scenario.RunJobs(t, client, limited, optedOut, cluster.Job{Name: "token", VaultRole: "short"},
		scenario.VaultJob("db", "noop", `{{ with secret "dynamic/creds/app" }}{{ .Data.username }}{{ end }}`),
		scenario.VaultJob("tls", "noop", `{{ with secret "pki/issue/app" "common_name=app.test" "ttl=50s" }}{{ .Data.certificate }}{{ end }}`), outlives)
	token, db, tls, unharmed := tasks[2], tasks[3], tasks[4], tasks[5]
	scenario.Eventually(t, scenario.Patience, fleetSays(t, c, client, " fresh ", `3s to 30s (lease of secret "dynamic/creds/app", job db)`))
	fleet := []string{"fleet", "status", "-address=" + c.API().Address()}
	scenario.MustPrint(t, scenario.Holdover(t, client, append(fleet, "-outage=1m")...), 2, client.Name)
	scenario.MustPrint(t, scenario.Holdover(t, client, append(fleet, "-outage=2s")...), 0, "No node was found")
	scenario.MustPrint(t, scenario.Holdover(t, client, "drill", "consul", "-for=2s"), 0,
		"No task was harmed", `^14s \w+ out-consul app unprotected consul 1 it is not protected`)

	// A renewal between the forecast and the cut would move a loss, so none may be near.
	var forecast structs.Forecast
	var asked time.Time
	evaluations := func() int {
		list, _, err := c.API().Evaluations().List(nil)
		must.NoError(t, err)
		return len(list)
	}
	evaluated := evaluations()
	scenario.Eventually(t, scenario.Patience, func() error {
		asked, forecast = time.Now(), readForecast(t, client, "-outage=2m")
		for _, l := range forecast.Losses {
			if l.Cause == structs.CauseLease && l.InSeconds < 15 || l.Cause == structs.CauseToken && l.InSeconds < 20 || l.Cause == structs.CauseCertificate && l.InSeconds < 12 {
				time.Sleep(time.Second)
				return fmt.Errorf("%s is about to be renewed", l.JobID)
			}
		}
		return nil
	})
	must.NoError(t, c.Vault.Seal(ctx))
	c.Consul.Link.Refuse()
	must.Eq(t, []string{"db lease", "limited stale_limit", "out-consul unprotected", "tls certificate", "token token"}, lossNames(forecast))

	// A sealed Vault ends nothing and tells nothing, so this one is open to the test alone.
	c.Vault.Link.Refuse()
	must.NoError(t, c.Vault.Unseal(ctx))
	block, _ := pem.Decode([]byte(tls.Rendered(0)))
	cert, err := x509.ParseCertificate(block.Bytes)
	must.NoError(t, err)
	happened := map[string]func() bool{
		"db":         func() bool { return !c.Vault.AccountExists(db.Rendered(0)) },
		"tls":        func() bool { return time.Now().After(cert.NotAfter) },
		"token":      func() bool { return c.Vault.CheckToken(ctx, token.Env("VAULT_TOKEN")) != nil },
		"limited":    func() bool { return scenario.TasksAre(t, client, structs.StateExpired, tasks[0])() == nil },
		"out-consul": func() bool { return !tasks[1].Alive() },
	}
	scenario.Eventually(t, scenario.Patience, func() error {
		for _, l := range forecast.Losses {
			if has := happened[l.JobID]; has != nil && has() {
				delete(happened, l.JobID)
				took := time.Since(asked).Seconds()
				t.Logf("%s %s: forecast in %d s, came after %.1f s", l.JobID, l.Cause, l.InSeconds, took)
				must.InDelta(t, float64(l.InSeconds), took, 5)
			}
		}
		if len(happened) > 0 {
			return errors.New("a loss has yet to come")
		}
		return nil
	})
	must.NoError(t, scenario.Running(1, kv, tasks[0], token, db, tls)())
	scenario.Eventually(t, scenario.Patience, func() error {
		if c.Vault.CheckToken(ctx, unharmed.Env("VAULT_TOKEN")) == nil {
			return errors.New("the token that nothing needs has yet to expire")
		}
		return nil
	})

	must.NoError(t, c.Vault.Seal(ctx))
	c.Vault.Link.Flow()
	scenario.Eventually(t, scenario.Patience, fleetSays(t, c, client, `WARNING (credential-expired): Task "app" of job "db" runs on a lease or certificate that has expired: secret "dynamic/creds/app"`))
	scraped := scenario.ScrapeMetrics(t, metrics)
	scenario.MustPrint(t, cluster.Output{Stdout: scraped}, 0,
		"^holdover_least_credential_seconds 0$", `^holdover_expired_credentials\{alloc_id="`+db.AllocID+`",cause="lease"\} 1$`)
	must.StrNotContains(t, scraped, kv.AllocID)
	must.StrNotContains(t, scraped, unharmed.AllocID)
	must.NoError(t, scenario.Running(1, unharmed)())
	scenario.MustPrint(t, scenario.Holdover(t, client, "status"), 2, `db app stale \w+ 0s \(lease\) true 0s$`, `outlives app stale \w+ 71h5\w+ true -$`,
		`job "outlives" runs on a Vault token that has expired, which does no harm`, `job "token" runs on a Vault token that has expired\.$`)
	must.LessEq(t, evaluated+1, evaluations(), must.Sprint("only the task that failed may cause an evaluation"))

	// What ran out first stands in the table.
	must.NoError(t, c.StopJob(ctx, limited.Name))
	must.NoError(t, c.StopJob(ctx, token.JobID))
	must.NoError(t, c.StopJob(ctx, tls.JobID))
	scenario.Eventually(t, scenario.Patience, fleetSays(t, c, client, `lease of secret "dynamic/creds/app" has ended`))
	t.Log(scenario.Holdover(t, client, "forecast"), scenario.Holdover(t, client, "status"), scenario.Holdover(t, client, fleet...))
}
