//go:build full

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// Reported as nomad#10152: an agent restart mints every lease again.
func TestFullAnAgentRestartKeepsLiveLeases(t *testing.T) {
	t.Parallel()
	const ttl = 30 * time.Second
	ctx := t.Context()
	c := startCluster(t, cluster.Options{Vault: true, VaultLeaseTTL: ttl})
	client, stock := startHoldover(t, c, cluster.ClientOptions{}), startClient(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
	bySecret, byPKICert := vaultCertificates(time.Hour)
	optedOut := vaultJob("opted-out", "restart", vaultLease)
	optedOut.Meta = map[string]string{"holdover_stale_ok": "false"}
	tasks := runJobs(t, client, vaultJob("lease", "restart", vaultLease), cluster.Job{Name: "certs", Vault: true, Templates: templates(bySecret, byPKICert)},
		vaultJob("revoked", "restart", vaultLease), vaultJob("purged", "restart", vaultLease), optedOut)
	control := runJob(t, stock, vaultJob("control", "restart", vaultLease))
	lease, certs, revoked, purged := tasks[0], tasks[1], tasks[2], tasks[3]
	kept := []condition{running(1, lease, certs), firstFilesStay(lease, certs), filesAre(map[string]string{certs.RenderedPath(1): certs.Rendered(1)})}

	status, err := readStatus(t, client)
	must.NoError(t, err)
	must.SliceEmpty(t, status.Warnings)
	for _, task := range status.Tasks {
		if task.AllocID == lease.AllocID {
			must.NotNil(t, task.CredentialSeconds)
			must.Between(t, 1, *task.CredentialSeconds, int64(ttl.Seconds()))
		}
	}

	must.Zero(t, holdover(t, client, "cache", "purge", purged.AllocID).ExitCode)
	must.StrContains(t, holdover(t, client, "status").Stdout, "nothing is cached for")
	must.NoError(t, client.Stop(ctx, syscall.SIGTERM))
	_, id, _ := strings.Cut(revoked.Rendered(0), " ")
	must.NoError(t, c.Vault.Write(ctx, "sys/leases/revoke", map[string]any{"lease_id": id, "sync": true}))
	must.NoError(t, client.Start(ctx))
	must.NoError(t, stock.Restart(ctx, syscall.SIGTERM))
	restarted := time.Now()

	eventually(t, patience, running(2, revoked, purged, tasks[4], control), vaultAccountsWork(c, revoked, purged))
	consistently(t, time.Until(restarted.Add(ttl)), append(kept, vaultAccountsWork(c, lease))...)
	eventually(t, patience, append(kept, func() error {
		if left := time.Until(vaultLeaseExpiry(t, c, lease)); left < ttl/2 {
			return fmt.Errorf("the lease has %s left, and is not being renewed", left)
		}
		return nil
	})...)
}
