//go:build full

package operate

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/rundir"
	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

// PUT /v1/agent/reload, from Nomad 2.0.3, calls what a SIGHUP to Nomad itself does.
func TestFullAReloadOfNomadAloneIsFollowed(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{TLS: true})
	must.NoError(t, c.PutVariable(t.Context(), "app", map[string]string{"value": "one"}))
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	nomads := nomadAgentsOn(client)
	must.SliceLen(t, 1, nomads)

	must.NoError(t, client.RotateCertificate())
	for range 3 {
		backup := exec.CommandContext(t.Context(), "tar", "-cf", "-", "-C", client.DataDir(), "holdover")
		archive, _ := backup.Output() // it complains of files that change
		must.StrContains(t, string(archive), "Holdover notices that Nomad reloads")
		must.StrNotContains(t, string(archive), "Edits are lost")
	}
	scenario.Consistently(t, time.Second, loggedTimes(client, 0, "Reloading configuration"))

	spare := rundir.Spare(client.DataDir())
	must.DirExists(t, spare)
	must.NoError(t, os.RemoveAll(spare)) // as a cleaner of old files would
	must.NoError(t, syscall.Kill(nomads[0], syscall.SIGHUP))
	// Nomad's own reload, then ours, and no more.
	settled := []scenario.Condition{loggedTimes(client, 2, "Reloading configuration"), loggedTimes(client, 1, "has reloaded by itself")}
	scenario.Eventually(t, scenario.Patience, append(settled, scenario.Logged(client, "certificates reloaded"), servesItsCertificate(client))...)
	scenario.Consistently(t, 3*time.Second, settled...)
	scenario.RunJob(t, client, scenario.PolicyJob("after"))
}
