//go:build full

package operate

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/internal/test/swtpm"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestFullATPMSealsTheKey(t *testing.T) {
	t.Parallel()
	chip, c := swtpm.Start(t), scenario.StartCluster(t, cluster.Options{})
	scenario.PutVariable(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Env: []string{"HOLDOVER_TPM=" + chip.Socket}})
	task := scenario.RunJob(t, client, scenario.VariableReader("app", "app"))
	before, err := scenario.ReadStatus(t, client)
	must.NoError(t, err)
	must.Positive(t, before.Cache.Entries)

	c.Links().Refuse()
	chip.Off()
	chip.On()
	must.NoError(t, client.Restart(t.Context(), syscall.SIGKILL))
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateStale, task), scenario.Running(1, task))
	status, err := scenario.ReadStatus(t, client)
	must.NoError(t, err)
	must.Eq(t, "tpm", status.Cache.KeySource)
	must.Eq(t, before.Cache.Entries, status.Cache.Entries)
	must.FileNotExists(t, client.HostKey())

	// One start without the TPM, in the same outage.
	locked := filepath.Join(client.DataDir(), "holdover", "cache.db.locked")
	chip.Off()
	must.NoError(t, client.Restart(t.Context(), syscall.SIGKILL))
	scenario.MustPrint(t, scenario.Holdover(t, client, "status"), 2, "cache.db.locked")
	must.NoError(t, client.Stop(t.Context(), syscall.SIGTERM))
	chip.On()
	must.NoError(t, os.Remove(task.RenderedPath(0)))
	must.NoError(t, client.Start(t.Context()))
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("one", task), scenario.Running(2, task), scenario.TasksAre(t, client, structs.StateStale, task))
	must.FileNotExists(t, locked)

	// Once the servers have answered, the old cache must not come back.
	chip.Off()
	must.NoError(t, client.Restart(t.Context(), syscall.SIGKILL))
	must.FileExists(t, locked)
	scenario.PutVariable(t, c, "app", "two")
	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("two", task), scenario.Running(3, task))
	must.FileNotExists(t, locked)
	c.Links().Refuse()
	must.NoError(t, client.Stop(t.Context(), syscall.SIGKILL))
	chip.On()
	must.NoError(t, os.Remove(task.RenderedPath(0)))
	must.NoError(t, client.Start(t.Context()))
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("two", task))
}
