//go:build full

package operate

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

func TestFullAForecastIsFreeAtRestAndLostAfterComesTrue(t *testing.T) {
	t.Parallel()
	scenario.StartFirst(t)
	const leaseTTL, lostAfter = 10 * time.Second, 8 * time.Second
	c := scenario.StartCluster(t, cluster.Options{
		Vault: true, VaultLeaseTTL: leaseTTL, ServerHCL: `server { heartbeat_grace = "6s" min_heartbeat_ttl = "2s" }`,
	})
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.QuickProbes})
	tasks := scenario.RunJobs(t, client, cluster.Job{Name: "brief", LostAfter: lostAfter},
		scenario.VaultJob("db", "noop", `{{ with secret "dynamic/creds/app" }}{{ .Data.username }}{{ end }}`))
	brief, db := tasks[0], tasks[1]
	lastUpdate := func() uint64 {
		_, meta, err := c.API().Allocations().List(nil)
		must.NoError(t, err)
		return meta.LastIndex
	}

	// A report needs two readings, 10 s apart, so this is long enough for one to be sent.
	scenario.Eventually(t, scenario.Patience, fleetSays(t, c, client, `1s to 10s (lease of secret "dynamic/creds/app", job db)`))
	updated, evaluated := lastUpdate(), evaluationIDs(t, c)
	time.Sleep(22 * time.Second)
	must.True(t, c.Vault.AccountExists(db.Rendered(0)), must.Sprint("the lease was not renewed meanwhile"))
	must.Eq(t, updated, lastUpdate())
	must.Eq(t, evaluated, evaluationIDs(t, c))

	forecast := readForecast(t, client, "-upstream=nomad", "-outage=30m")
	must.Eq(t, []string{"brief lost_after"}, lossNames(forecast))
	foreseen, cut := time.Duration(forecast.Losses[0].InSeconds)*time.Second, time.Now()
	c.ServerLinks().Refuse()
	scenario.Eventually(t, scenario.Patience, scenario.ServersSayAlloc(t, api.AllocClientStatusLost, brief))
	// It errs early, by the time that the servers take to miss a heartbeat.
	must.Between(t, foreseen, time.Since(cut), foreseen+20*time.Second)
	scenario.MustPrint(t, scenario.Holdover(t, client, "alloc", "status", "brief"), 0, `^Time Left = 0s \(lost_after\)$`)
	scenario.MustPrint(t, scenario.Holdover(t, client, "forecast", "-outage=1s"), 2, `^0s \w+ brief app lost_after .* of 8s has passed`)

	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.Dead(brief), scenario.ServersSayAlloc(t, api.AllocClientStatusRunning, db))
	must.NoError(t, scenario.Running(1, db)())
}
