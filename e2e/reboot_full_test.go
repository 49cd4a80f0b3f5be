//go:build full

package e2e

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
	"golang.org/x/sync/errgroup"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// The second half of nomad#24629: without the setting, status says why not.
func TestFullRebootWithoutTheSettingOrPastTheLimit(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := startCluster(t, cluster.Options{Vault: true, Consul: true})
	putEverywhere(t, c, "app", "one")
	client := startHoldover(t, c, cluster.ClientOptions{})
	jobs := readers("app", "app")
	for i := range jobs {
		jobs[i].Templates[0].Dest = "secrets/value"
	}
	tasks := runJobs(t, client, jobs...)

	// With the servers up, no setting is needed.
	c.Vault.Link.Refuse()
	c.Consul.Link.Refuse()
	must.NoError(t, client.Reboot(ctx))
	eventually(t, patience, running(2, tasks...), rendered("one", tasks...), serversSeeLatestStart(t, tasks...))

	c.Links().Refuse()
	must.NoError(t, client.Reboot(ctx))
	eventually(t, patience, rebootWithheld(t, client, tasks[0], "stale_reboot is not set"))
	must.StrContains(t, holdover(t, client, "status").Stdout, "stale_reboot is not set")
	consistently(t, 3*time.Second, dead(tasks...))

	c.Links().Flow()
	eventually(t, patience, running(3, tasks...), serversSeeLatestStart(t, tasks...))

	// Time spent switched off counts towards the limit.
	client.Options.Template = staleRebootOn + "\n" + `stale_limit = "5s"`
	must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	tasks = append(tasks, runJob(t, client, cluster.Job{Name: "plain"}))
	restarted := startedOnceMore(tasks...)
	cutAndNotice(t, c, client)
	must.NoError(t, client.PowerOff(ctx))
	consistently(t, 5*time.Second, dead(tasks...))
	must.NoError(t, client.Start(ctx))
	eventually(t, patience, rebootWithheld(t, client, tasks[0], "past stale_limit"))
	consistently(t, 3*time.Second, dead(tasks...))
	c.Links().Flow()
	eventually(t, patience, restarted, rendered("one", tasks[:3]...))
}

func TestFullRebootWithExpiredCredentials(t *testing.T) {
	onBothNomads(t, func(t *testing.T, nomad string) {
		const life = 20 * time.Second
		ctx := t.Context()
		c := startCluster(t, cluster.Options{Nomad: nomad, Vault: true, VaultTokenPeriod: life, VaultIdentityTTL: life})
		must.NoError(t, c.Vault.PutKV1(ctx, "app", map[string]string{"value": "one"}))
		client := startHoldover(t, c, cluster.ClientOptions{Template: staleRebootOn})
		jobs := []cluster.Job{readers("a", "app")[2], readers("b", "app")[2]}
		for i := range jobs {
			jobs[i].Templates[0].Dest = "secrets/value"
		}
		tasks := runJobs(t, client, jobs...)

		c.Links().Refuse()
		consistently(t, life+2*time.Second, running(1, tasks...))
		boot := func(starts int, what string) {
			t.Helper()
			booted := time.Now()
			must.NoError(t, client.Start(ctx))
			withinOf(t, booted, 10*time.Second, what, running(starts, tasks...), rendered("one", tasks...))
		}
		must.NoError(t, client.PowerOff(ctx))
		boot(2, "started with every link down")

		// Vault refuses the expired identity, which is no verdict on the task.
		must.NoError(t, client.PowerOff(ctx))
		c.Vault.Link.Flow()
		boot(3, "started with only Vault up")
		consistently(t, 15*time.Second, running(3, tasks...), rendered("one", tasks...))

		eventually(t, patience, serversSeeNode(t, client, api.NodeStatusDisconnected))
		c.Links().Flow()
		withinOf(t, time.Now(), 3*time.Second, "ready", serversSeeNode(t, client, api.NodeStatusReady))
		eventually(t, patience, running(4, tasks...), tasksAre(t, client, structs.StateFresh, tasks...))
		consistently(t, 5*time.Second, running(4, tasks...))
		for _, task := range tasks {
			must.NoError(t, c.Vault.CheckToken(ctx, task.Env("VAULT_TOKEN")))
		}
	})
}

// At a reconnect Nomad stores an allocation without its job, and a power cut then
// makes stock Nomad forget it. The servers' next update repairs that, but none
// comes for a task that was pending. A paused scheduler has the same effect.
func TestFullPowerCutJustAfterAReconnect(t *testing.T) {
	onBothNomads(t, func(t *testing.T, nomad string) {
		ctx := t.Context()
		c := startCluster(t, cluster.Options{Nomad: nomad, ShortHeartbeats: true})
		client := startHoldover(t, c, cluster.ClientOptions{Template: staleRebootOn})
		tasks := runJobs(t, client, cluster.Job{Name: "first"}, cluster.Job{Name: "second"})
		serversHave := func(status string) condition {
			return eachTask(tasks, func(task *cluster.Task) error {
				alloc, err := task.Allocation(ctx)
				if err == nil && alloc.ClientStatus != status {
					err = fmt.Errorf("is %s to the servers, want %s", alloc.ClientStatus, status)
				}
				return err
			})
		}

		c.Links().Refuse()
		eventually(t, patience, serversHave(api.AllocClientStatusUnknown))
		_, _, err := c.API().Operator().SchedulerSetConfiguration(&api.SchedulerConfiguration{PauseEvalBroker: true}, nil)
		must.NoError(t, err)
		c.Links().Flow()
		eventually(t, patience, serversHave(api.AllocClientStatusRunning))
		consistently(t, 5*time.Second, running(1, tasks...), serversHave(api.AllocClientStatusRunning))

		c.Links().Refuse()
		must.NoError(t, client.Reboot(ctx))
		must.StrNotContains(t, client.Log(), "without any local state")
		eventually(t, patience, running(2, tasks...))
	})
}

// Each node loses its power at another moment of its reconnect. The moments are
// counted from the registration, and go on past the servers' last word.
func TestFullTwentyPowerCutsOverASlowReconnect(t *testing.T) {
	t.Parallel()
	const nodes, rounds, step = 5, 4, 350 * time.Millisecond
	ctx := t.Context()
	c := startCluster(t, cluster.Options{ShortHeartbeats: true})
	putEdgeValue(t, c, "app", "one")
	var clients []*cluster.Client
	var tasks []*cluster.Task
	for i := range nodes {
		clients = append(clients, startHoldover(t, c, cluster.ClientOptions{Template: staleRebootOn}))
		tasks = append(tasks, runJob(t, clients[i], edgeReader(fmt.Sprint("app", i), "app")))
	}
	intact := leaveTaskData(t, tasks...)
	c.Servers[0].Link.Delay(700 * time.Millisecond)

	for round := range rounds {
		c.Links().Refuse()
		eventually(t, patience, vaultAllocsAre(t, api.AllocClientStatusUnknown, tasks...))
		c.Links().Flow()
		var cuts errgroup.Group
		for i, client := range clients {
			cuts.Go(func() error {
				if err := within(patience, func() error { return serversHaveHeardFrom(t, client) }); err != nil {
					return err
				}
				time.Sleep(time.Duration(i*rounds+round) * step)
				return client.PowerOff(ctx)
			})
		}
		must.NoError(t, cuts.Wait())

		c.Links().Refuse()
		for _, client := range clients {
			must.NoError(t, client.Start(ctx))
		}
		eventually(t, patience, running(round+2, tasks...), rendered("one", tasks...), intact)
	}

	c.Links().Flow()
	eventually(t, patience, serversSeeLatestStart(t, tasks...), tasksAre(t, clients[0], structs.StateFresh, tasks[0]))
	consistently(t, 5*time.Second, running(rounds+1, tasks...), serversSeeLatestStart(t, tasks...), intact)
}

// serversHaveHeardFrom returns nil once a node is no longer disconnected.
func serversHaveHeardFrom(t *testing.T, client *cluster.Client) error {
	if serversSeeNode(t, client, api.NodeStatusDisconnected)() == nil {
		return errors.New("the node is still disconnected")
	}
	return nil
}

// On a slow link, or between two retries, the client is seconds late in telling
// Holdover of a start. Freezing Holdover makes that certain.
func TestFullPowerCutBeforeAStartIsReported(t *testing.T) {
	t.Parallel()
	c := startCluster(t, cluster.Options{Vault: true})
	putVaultValue(t, c, "one")
	client := startHoldover(t, c, cluster.ClientOptions{Template: staleRebootOn})
	task := submitJob(t, client, vaultJob("app", "restart", vaultValue))
	eventually(t, patience, rendered("one", task))
	must.NoError(t, client.Freeze())
	eventually(t, patience, running(1, task))
	consistently(t, 2*time.Second, running(1, task)) // for Nomad to store it

	c.Links().Refuse()
	must.NoError(t, client.Reboot(t.Context()))
	eventually(t, patience, running(2, task))
}
