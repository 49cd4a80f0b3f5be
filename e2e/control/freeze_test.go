package control

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func changesWait(t *testing.T, client *cluster.Client, want int) scenario.Condition {
	return func() error {
		status, err := scenario.ReadStatus(t, client)
		if err == nil && (len(status.Controls) == 0 || status.Controls[0].ChangesWaiting != want) {
			err = fmt.Errorf("status has the controls %+v, want a freeze with %d changes", status.Controls, want)
		}
		return err
	}
}

func TestAFreezeHoldsChangesUntilItsEnd(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, ServerHCL: scenario.LongGrace})
	put(t, c, "one")
	client := startNode(t, c, edgeNode)
	tasks := scenario.RunJobs(t, client, readers[:3]...) // KV 2 is read only every five minutes
	certificate := scenario.RunJob(t, client, scenario.VaultJob("certificate", "noop",
		`{{ with secret "pki/issue/app" "common_name=app" "ttl=8s" }}{{ .Data.serial_number }}{{ end }}`))

	scenario.MustPrint(t, operate(t, client, "freeze"), 1, "say how long")
	scenario.MustPrint(t, operate(t, client, "freeze", "-for=14d"), 1, "at most the stale limit")
	scenario.MustPrint(t, operate(t, client, "thaw"), 1, "not frozen")

	// The link returns in trading hours.
	cut(t, client, c.Links().Refuse)
	scenario.MustPrint(t, operate(t, client, "freeze", "-for=8h"), 0, "frozen for 8h")
	put(t, c, "two")
	must.NoError(t, client.Restart(t.Context(), syscall.SIGKILL))
	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, changesWait(t, client, 3), inForce(t, client, structs.ControlFreeze),
		scenario.ServersHaveEvent(t, structs.EventFrozen, tasks...), fleetMarks(t, c, structs.ControlFreeze))
	scenario.MustPrint(t, operate(t, client, "status"), scenario.Holdover(t, client, "status").ExitCode, "frozen until .* held back so far: 3")
	scenario.MustPrint(t, operate(t, client, "fleet", "status"), scenario.Holdover(t, client, "fleet", "status").ExitCode, ", frozen")

	serial := certificate.Rendered(0)
	late := scenario.RunJob(t, client, reader("late", `{{ with nomadVar "app" }}{{ .value }}{{ end }}-{{ key "app" }}`))
	must.NoError(t, startedWith("two-one-rest", late)(), must.Sprint("a shared key is the same for all its readers"))
	scenario.Eventually(t, scenario.Patience, func() error {
		if certificate.Rendered(0) == serial {
			return fmt.Errorf("the certificate has not been replaced")
		}
		return nil
	})
	must.NoError(t, scenario.Running(1, tasks...)())

	// A power cut, first with a silent link and then with a good one.
	cut(t, client, c.Links().Stall)
	must.NoError(t, client.Reboot(t.Context()))
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, tasks...), startedWith("one-rest", tasks...))
	c.Links().Flow()
	must.NoError(t, client.Reboot(t.Context()))
	scenario.Eventually(t, scenario.Patience, scenario.Running(3, tasks...), changesWait(t, client, 3))
	must.NoError(t, startedWith("one-rest", tasks...)())

	// An override passes, and a change that was already waiting does not end it.
	must.NoError(t, c.PutVariable(t.Context(), "app", map[string]string{"value": "two-", "rest": "rest"}))
	scenario.Eventually(t, scenario.Patience, changesWait(t, client, 4))
	scenario.MustPrint(t, operate(t, client, "override", "set", late.AllocID, late.Name, queries[0], "value=mine"), 0)
	scenario.Eventually(t, scenario.Patience, startedWith("mine-one-rest", late))

	scenario.MustPrint(t, operate(t, client, "thaw"), 0, "4 changes")
	scenario.Eventually(t, scenario.Patience, startedWith("two-rest", tasks...), startedWith("mine-two-rest", late), fleetMarks(t, c, structs.ControlOverride))

	scenario.MustPrint(t, operate(t, client, "freeze", "-for=6s"), 0)
	put(t, c, "three")
	scenario.Consistently(t, 2*time.Second, scenario.Running(4, tasks...))
	scenario.Eventually(t, scenario.Patience, scenario.Running(5, tasks...), startedWith("three-rest", tasks...), inForce(t, client), fleetMarks(t, c))
	scenario.MustPrint(t, operate(t, client, "history"), 0, "freeze "+localUser(t), "freeze ended "+localUser(t), "freeze ended .* its time was up")
}

func TestAFreezeLetsLeasesAndTokensGoOn(t *testing.T) {
	t.Parallel()
	const life = 20 * time.Second
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, VaultTokenPeriod: life, VaultLeaseTTL: life})
	client := startNode(t, c, edgeNode)
	task := scenario.RunJob(t, client, scenario.VaultJob("db", "restart", `{{ with secret "dynamic/creds/app" }}{{ .Data.username }}{{ end }}`))
	works := func() error {
		if !c.Vault.AccountExists(task.Rendered(0)) {
			return fmt.Errorf("the account %q is revoked", task.Rendered(0))
		}
		return scenario.RestartedOnNewToken(t, c, task)()
	}

	scenario.MustPrint(t, operate(t, client, "freeze", "-for=8h"), 0)
	scenario.Consistently(t, life+2*time.Second, works, scenario.Running(1, task))
	must.NoError(t, c.Vault.RevokeToken(t.Context(), task.Env("VAULT_TOKEN")))
	must.Error(t, works())
	scenario.Eventually(t, scenario.Patience, works, inForce(t, client, structs.ControlFreeze))

	scenario.MustPrint(t, operate(t, client, "thaw"), 0)
	scenario.Eventually(t, scenario.Patience, scenario.NodeStatusShows(t, c, client, "Templates are frozen until .*, by "+localUser(t), "Templates are no longer frozen"))
}
