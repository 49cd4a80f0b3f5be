//go:build full

package edge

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
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// The second half of nomad#24629: without the setting, status says why not.
func TestFullRebootWithoutTheSettingOrPastTheLimit(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
	scenario.PutEverywhere(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	jobs := scenario.Readers("app", "app")
	for i := range jobs {
		jobs[i].Templates[0].Dest = "secrets/value"
	}
	tasks := scenario.RunJobs(t, client, jobs...)

	// With the servers up, no setting is needed.
	c.Vault.Link.Refuse()
	c.Consul.Link.Refuse()
	must.NoError(t, client.Reboot(ctx))
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, tasks...), scenario.Rendered("one", tasks...), scenario.ServersSeeLatestStart(t, tasks...))

	c.Links().Refuse()
	must.NoError(t, client.Reboot(ctx))
	scenario.Eventually(t, scenario.Patience, rebootWithheld(t, client, tasks[0], "stale_reboot is not set"))
	must.StrContains(t, scenario.Holdover(t, client, "status").Stdout, "stale_reboot is not set")
	scenario.Consistently(t, 3*time.Second, scenario.Dead(tasks...))

	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.Running(3, tasks...), scenario.ServersSeeLatestStart(t, tasks...))

	// Time spent switched off counts towards the limit.
	client.Options.Template = scenario.StaleRebootOn + "\n" + `stale_limit = "5s"`
	must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	tasks = append(tasks, scenario.RunJob(t, client, cluster.Job{Name: "plain"}))
	restarted := startedOnceMore(tasks...)
	scenario.CutAndNotice(t, c, client)
	must.NoError(t, client.PowerOff(ctx))
	scenario.Consistently(t, 5*time.Second, scenario.Dead(tasks...))
	must.NoError(t, client.Start(ctx))
	scenario.Eventually(t, scenario.Patience, rebootWithheld(t, client, tasks[0], "past stale_limit"))
	scenario.Consistently(t, 3*time.Second, scenario.Dead(tasks...))
	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, restarted, scenario.Rendered("one", tasks[:3]...))
}

func TestFullRebootWithExpiredCredentials(t *testing.T) {
	scenario.OnBothNomads(t, func(t *testing.T, nomad string) {
		const life = 20 * time.Second
		ctx := t.Context()
		c := scenario.StartCluster(t, cluster.Options{Nomad: nomad, Vault: true, VaultTokenPeriod: life, VaultIdentityTTL: life})
		must.NoError(t, c.Vault.PutKV1(ctx, "app", map[string]string{"value": "one"}))
		client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.StaleRebootOn})
		jobs := []cluster.Job{scenario.Readers("a", "app")[2], scenario.Readers("b", "app")[2]}
		for i := range jobs {
			jobs[i].Templates[0].Dest = "secrets/value"
		}
		tasks := scenario.RunJobs(t, client, jobs...)

		c.Links().Refuse()
		scenario.Consistently(t, life+2*time.Second, scenario.Running(1, tasks...))
		boot := func(starts int, what string) {
			t.Helper()
			scenario.Quietly(t, func() {
				booted := time.Now()
				must.NoError(t, client.Start(ctx))
				scenario.WithinOf(t, booted, 10*time.Second, what, scenario.Running(starts, tasks...), scenario.Rendered("one", tasks...))
			})
		}
		must.NoError(t, client.PowerOff(ctx))
		boot(2, "started with every link down")

		// Vault refuses the expired identity, which is no verdict on the task.
		must.NoError(t, client.PowerOff(ctx))
		c.Vault.Link.Flow()
		boot(3, "started with only Vault up")
		scenario.Consistently(t, 15*time.Second, scenario.Running(3, tasks...), scenario.Rendered("one", tasks...))

		scenario.Eventually(t, scenario.Patience, scenario.ServersSeeNode(t, client, api.NodeStatusDisconnected))
		scenario.Quietly(t, func() {
			c.Links().Flow()
			scenario.WithinOf(t, time.Now(), 3*time.Second, "ready", scenario.ServersSeeNode(t, client, api.NodeStatusReady))
		})
		scenario.Eventually(t, scenario.Patience, scenario.Running(4, tasks...), scenario.TasksAre(t, client, structs.StateFresh, tasks...))
		scenario.Consistently(t, 5*time.Second, scenario.Running(4, tasks...))
		scenario.Eventually(t, scenario.Patience, scenario.RestartedOnNewToken(t, c, tasks...))
	})
}

// At a reconnect Nomad stores an allocation without its job, and a power cut then
// makes stock Nomad forget it. The servers' next update repairs that, but none
// comes for a task that was pending. A paused scheduler has the same effect.
func TestFullPowerCutJustAfterAReconnect(t *testing.T) {
	scenario.OnBothNomads(t, func(t *testing.T, nomad string) {
		ctx := t.Context()
		c := scenario.StartCluster(t, cluster.Options{Nomad: nomad, ShortHeartbeats: true})
		client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.StaleRebootOn})
		tasks := scenario.RunJobs(t, client, cluster.Job{Name: "first"}, cluster.Job{Name: "second"})
		serversHave := func(status string) scenario.Condition {
			return scenario.EachTask(tasks, func(task *cluster.Task) error {
				alloc, err := task.Allocation(ctx)
				if err == nil && alloc.ClientStatus != status {
					err = fmt.Errorf("is %s to the servers, want %s", alloc.ClientStatus, status)
				}
				return err
			})
		}

		c.Links().Refuse()
		scenario.Eventually(t, scenario.Patience, serversHave(api.AllocClientStatusUnknown))
		_, _, err := c.API().Operator().SchedulerSetConfiguration(&api.SchedulerConfiguration{PauseEvalBroker: true}, nil)
		must.NoError(t, err)
		c.Links().Flow()
		scenario.Eventually(t, scenario.Patience, serversHave(api.AllocClientStatusRunning))
		scenario.Consistently(t, 5*time.Second, scenario.Running(1, tasks...), serversHave(api.AllocClientStatusRunning))

		c.Links().Refuse()
		must.NoError(t, client.Reboot(ctx))
		must.StrNotContains(t, client.Log(), "without any local state")
		scenario.Eventually(t, scenario.Patience, scenario.Running(2, tasks...))
	})
}

// Each node loses its power at another moment of its reconnect. The moments are
// counted from the registration, and go on past the servers' last word.
func TestFullTwentyPowerCutsOverASlowReconnect(t *testing.T) {
	t.Parallel()
	scenario.StartFirst(t)
	const nodes, rounds, step = 5, 4, 350 * time.Millisecond
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{ShortHeartbeats: true})
	scenario.PutVariable(t, c, "app", "one")
	var clients []*cluster.Client
	var tasks []*cluster.Task
	for i := range nodes {
		clients = append(clients, scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.StaleRebootOn}))
		tasks = append(tasks, scenario.RunJob(t, clients[i], scenario.VariableReader(fmt.Sprint("app", i), "app")))
	}
	intact := scenario.LeaveTaskData(t, tasks...)
	c.Servers[0].Link.Delay(700 * time.Millisecond)

	for round := range rounds {
		c.Links().Refuse()
		scenario.Eventually(t, scenario.Patience, scenario.ServersSayAlloc(t, api.AllocClientStatusUnknown, tasks...))
		c.Links().Flow()
		var cuts errgroup.Group
		for i, client := range clients {
			cuts.Go(func() error {
				if err := within(scenario.Patience, func() error { return serversHaveHeardFrom(t, client) }); err != nil {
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
		scenario.Eventually(t, scenario.Patience, scenario.Running(round+2, tasks...), scenario.Rendered("one", tasks...), intact)
	}

	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.ServersSeeLatestStart(t, tasks...), scenario.TasksAre(t, clients[0], structs.StateFresh, tasks[0]))
	scenario.Consistently(t, 5*time.Second, scenario.Running(rounds+1, tasks...), scenario.ServersSeeLatestStart(t, tasks...), intact)
}

// serversHaveHeardFrom returns nil once a node is no longer disconnected.
func serversHaveHeardFrom(t *testing.T, client *cluster.Client) error {
	if scenario.ServersSeeNode(t, client, api.NodeStatusDisconnected)() == nil {
		return errors.New("the node is still disconnected")
	}
	return nil
}

// On a slow link, or between two retries, the client is seconds late in telling
// Holdover of a start. Freezing Holdover makes that certain.
func TestFullPowerCutBeforeAStartIsReported(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true})
	scenario.PutVaultValue(t, c, "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.StaleRebootOn})
	task := scenario.SubmitJob(t, client, scenario.VaultJob("app", "restart", scenario.VaultValue))
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("one", task))
	must.NoError(t, client.Freeze())
	scenario.Eventually(t, scenario.Patience, scenario.Running(1, task))
	scenario.Consistently(t, 2*time.Second, scenario.Running(1, task)) // for Nomad to store it

	c.Links().Refuse()
	must.NoError(t, client.Reboot(t.Context()))
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, task))
}
