//go:build full

package vault

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

// Reported as nomad#10152: an agent restart mints every lease again.
func TestFullAnAgentRestartKeepsLiveLeases(t *testing.T) {
	t.Parallel()
	scenario.StartFirst(t)
	const ttl = 30 * time.Second
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, VaultLeaseTTL: ttl})
	client, stock := scenario.StartHoldover(t, c, cluster.ClientOptions{}), scenario.StartClient(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
	bySecret, byPKICert := vaultCertificates(time.Hour)
	must.NoError(t, c.Vault.Write(ctx, "pki/roles/leased", `{"allow_any_name": true, "key_type": "ec", "ttl": "1h", "generate_lease": true}`))
	const leasedSerial = `{{ with secret "pki/issue/leased" "common_name=app.test" }}{{ .Data.serial_number }}{{ end }}`
	optedOut := scenario.VaultJob("opted-out", "restart", vaultLease)
	optedOut.Meta = map[string]string{"holdover_stale_ok": "false"}
	tasks := scenario.RunJobs(t, client, scenario.VaultJob("lease", "restart", vaultLease), cluster.Job{Name: "certs", Vault: true, Templates: scenario.Templates(bySecret, byPKICert)},
		scenario.VaultJob("revoked", "restart", vaultLease), scenario.VaultJob("purged", "restart", vaultLease), optedOut,
		scenario.VaultJob("revoked-cert", "restart", leasedSerial))
	controls := scenario.RunJobs(t, stock, scenario.VaultJob("control", "restart", vaultLease), scenario.VaultJob("control-cert", "restart", leasedSerial))
	lease, certs, revoked, purged := tasks[0], tasks[1], tasks[2], tasks[3]
	kept := []scenario.Condition{scenario.Running(1, lease, certs), firstFilesStay(lease, certs), scenario.FilesAre(map[string]string{certs.RenderedPath(1): certs.Rendered(1)})}

	status, err := scenario.ReadStatus(t, client)
	must.NoError(t, err)
	must.SliceEmpty(t, status.Warnings)
	for _, task := range status.Tasks {
		if task.AllocID == lease.AllocID {
			must.NotNil(t, task.CredentialSeconds)
			must.Between(t, 1, *task.CredentialSeconds, int64(ttl.Seconds()))
		}
	}

	must.Zero(t, scenario.Holdover(t, client, "cache", "purge", purged.AllocID).ExitCode)
	must.StrContains(t, scenario.Holdover(t, client, "status").Stdout, "nothing is cached for")
	must.NoError(t, client.Stop(ctx, syscall.SIGTERM))
	_, id, _ := strings.Cut(revoked.Rendered(0), " ")
	must.NoError(t, c.Vault.Write(ctx, "sys/leases/revoke", map[string]any{"lease_id": id, "sync": true}))
	// The certificate's lease lives on.
	serials := map[*cluster.Task]string{tasks[5]: tasks[5].Rendered(0), controls[1]: controls[1].Rendered(0)}
	for _, serial := range serials {
		must.NoError(t, c.Vault.Write(ctx, "pki/revoke", map[string]string{"serial_number": serial}))
	}
	must.NoError(t, client.Start(ctx))
	must.NoError(t, stock.Restart(ctx, syscall.SIGTERM))
	restarted := time.Now()

	scenario.Eventually(t, scenario.Patience, scenario.Running(2, revoked, purged, tasks[4], tasks[5], controls[0], controls[1]), vaultAccountsWork(c, revoked, purged))
	for task, serial := range serials {
		must.NotEq(t, serial, task.Rendered(0))
	}
	scenario.Consistently(t, time.Until(restarted.Add(ttl)), append(kept, vaultAccountsWork(c, lease))...)
	scenario.Eventually(t, scenario.Patience, append(kept, func() error {
		if left := time.Until(vaultLeaseExpiry(t, c, lease)); left < ttl/2 {
			return fmt.Errorf("the lease has %s left, and is not being renewed", left)
		}
		return nil
	})...)
}
