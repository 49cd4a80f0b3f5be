//go:build full

package operate

import (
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
}
