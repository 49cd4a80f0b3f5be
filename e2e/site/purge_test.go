package site

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestATaskThatCannotStartAfterARebootIsBlockedAndNotListed(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true})
	scenario.PutVariable(t, c, "app", "one")
	scenario.PutVaultValue(t, c, "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.StaleRebootOn})
	withVault, ofGroup := scenario.Backend("vault", "vault.test"), scenario.VariableReader("group", "app")
	withVault.Vault, withVault.Templates = true, scenario.Templates(scenario.VaultValue)
	ofGroup.Services = []string{"web"}
	tasks := scenario.RunJobs(t, client, scenario.Backend("kept", "kept.test"), withVault, ofGroup)
	kept, purged := tasks[0], tasks[1:]
	scenario.Eventually(t, scenario.Patience, scenario.NomadCatalogIs(c, "web", "web", "web"))
	follows := scenario.RunJob(t, client, balancer("follows", addressesOf(`"web"`)))
	scenario.MustPrint(t, scenario.Holdover(t, client, "forecast", "-power-cut", "-outage=30m"), 0, "would cost this node nothing")

	scenario.CutAndNotice(t, c, client)
	for _, task := range purged {
		must.Zero(t, scenario.Holdover(t, client, "cache", "purge", task.AllocID).ExitCode)
	}
	forecast := scenario.Holdover(t, client, "forecast", "-power-cut", "-outage=30m")
	scenario.MustPrint(t, forecast, 2, `^0s \w+ vault app not_cached .*would not start`, `^0s \w+ group-nomad app not_cached .*would not start`)
	must.StrNotContains(t, forecast.Stdout, kept.AllocID[:8])

	must.NoError(t, client.Reboot(t.Context()))
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, kept, follows), scenario.TasksAre(t, client, structs.StateBlocked, purged...))
	status := scenario.Holdover(t, client, "status", "-verbose")
	scenario.MustPrint(t, status, 2, `vault app blocked .* pending 0 .*not running`, `^WARNING \(blocked\): .*job "vault" has no process`)
	must.StrNotContains(t, status.Stdout, `running on its last render`)
	scenario.Eventually(t, scenario.Patience, lists(0, "kept.test", follows), scenario.Dead(purged...))

	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, purged...), lists(0, "127.0.0.1 kept.test vault.test", follows))
}
