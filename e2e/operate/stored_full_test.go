//go:build full

package operate

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
	"go.etcd.io/bbolt"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

var keepStored = flag.String("keep-stored", "", "where TestFullThisFormatOpens leaves its directory, such as ../testdata/format-3")

// TestFullThisFormatOpens makes a directory like those in e2e/testdata.
func TestFullThisFormatOpens(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
	scenario.PutEverywhere(t, c, "app", "stored")
	port, err := c.ReservePort()
	must.NoError(t, err)
	peerPort, err := c.ReservePort()
	must.NoError(t, err)
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: storedSite(t, c, port, peerPort) + scenario.StaleRebootOn})
	peer := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: storedSite(t, c, peerPort, port)})
	neighbour := scenario.RunJob(t, peer, scenario.Backend("neighbour", "neighbour.test"))
	job := cluster.Job{
		Name: "web", Vault: true, Services: []string{"web"}, Meta: map[string]string{structs.MetaExitOnRetryFailure: "true"},
		Edit: func(job *api.Job) {
			task := job.TaskGroups[0].Tasks[0]
			job.TaskGroups[0].RestartPolicy.Attempts = new(0)
			task.Identity = &api.WorkloadIdentity{Env: true}
			task.Identities = []*api.WorkloadIdentity{{Name: "vault_default", Audience: []string{"vault.io"}, TTL: time.Hour, Env: true}}
		},
	}
	for _, reader := range scenario.Readers("", "app") {
		job.Templates = append(job.Templates, reader.Templates...)
	}
	task := scenario.RunJob(t, client, job)

	// The restart queues the service's registration.
	c.Links().Refuse()
	scenario.Eventually(t, scenario.Patience, scenario.Logged(client, "task is stale"))
	scenario.Crash(t, task, neighbour)
	scenario.Eventually(t, scenario.Patience, scenario.ShownFailed(t, client, task, "is off"))
	scenario.Consistently(t, 2*time.Second, scenario.Dead(task)) // for the journal to see it
	scenario.MustPrint(t, scenario.Holdover(t, client, "alloc", "revive", task.AllocID), 0)
	scenario.MustPrint(t, scenario.Holdover(t, client, "token"), 0)
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, task))
	must.NoError(t, client.Restart(t.Context(), syscall.SIGTERM))
	scenario.Consistently(t, 5*time.Second, scenario.Running(2, task))
	must.NoError(t, client.Stop(t.Context(), syscall.SIGTERM))

	dir := cmp.Or(*keepStored, t.TempDir())
	must.NoError(t, os.MkdirAll(filepath.Join(dir, "holdover"), 0o755))
	for _, name := range []string{"cache.db", "journal.db", "queue.db"} {
		data, err := os.ReadFile(filepath.Join(client.DataDir(), "holdover", name))
		must.NoError(t, err)
		must.NoError(t, os.WriteFile(filepath.Join(dir, "holdover", name), data, 0o644))
	}
	key, err := os.ReadFile(client.HostKey())
	must.NoError(t, err)
	must.NoError(t, os.WriteFile(filepath.Join(dir, "host-key"), key, 0o644))
	var meta []byte
	onNodeMeta(t, client, func(bucket *bbolt.Bucket) error {
		meta = bytes.Clone(bucket.Get([]byte("meta")))
		return nil
	})
	held, err := json.MarshalIndent(storedTask{task.AllocID, task.Env("NOMAD_TOKEN"), task.Env("VAULT_TOKEN"), task.Env("NOMAD_TOKEN_vault_default"), peer.Name, meta}, "", "  ")
	must.NoError(t, err)
	must.NoError(t, os.WriteFile(filepath.Join(dir, "task.json"), append(held, '\n'), 0o644))
	mustOpenWhole(t, dir)
}
