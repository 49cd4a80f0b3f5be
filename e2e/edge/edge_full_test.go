//go:build full

package edge

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/claims"
	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/programs"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestFullEdgeOnNomad19(t *testing.T) {
	t.Parallel()
	for name, body := range map[string]func(*testing.T, string){
		"no replay destroys": noReplayDestroysAnAllocation,
		"power cut":          powerCutWithEveryLinkDown,
		"service writes":     serviceWritesWaitForTheServers,
		"short run of stock": noTaskGoesBackAfterAShortRunOfStockNomad,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			body(t, programs.Nomad19)
		})
	}
}

// Not parallel, like TestReconnectIsPrompt.
func TestFullReconnectIsPromptOnNomad19(t *testing.T) { reconnectIsPrompt(t, programs.Nomad19) }

// Each service is a write of its own when it is removed, so delivery takes long
// enough to be interrupted.
func TestFullKilledWhileDeliveringServiceWrites(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{})
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	names := func(prefix string) (list []string) {
		for i := range 60 {
			list = append(list, fmt.Sprintf("%s-%d", prefix, i))
		}
		return list
	}
	// Nomad or the servers would clean up after a task that has ended. This one
	// stays pending, first on its delay and then on its variable, so only the
	// queue can remove its services.
	scenario.PutVariable(t, c, "needed", "one")
	pending := scenario.VariableReader("goes", "needed")
	pending.TaskServices = names("goes")
	pending.Templates = append(pending.Templates, cluster.Template{Text: `{{ nomadVarExists "needed" }}`, ChangeMode: "noop"})
	pending.Edit = func(j *api.Job) {
		j.TaskGroups[0].RestartPolicy = &api.RestartPolicy{Attempts: new(1), Delay: new(10 * time.Minute), Interval: new(time.Hour)}
	}
	tasks := scenario.RunJobs(t, client, cluster.Job{Name: "stays", TaskServices: names("stays")}, pending)
	stays, goes := tasks[0], tasks[1]
	must.NoError(t, c.DeleteVariable(ctx, "needed"))
	scenario.Eventually(t, scenario.Patience, scenario.FilesAre(map[string]string{goes.RenderedPath(1): "false"}))
	left := func() (n int) {
		namespaces, _, err := c.API().Services().List(nil)
		must.NoError(t, err)
		for _, service := range namespaces[0].Services {
			if strings.HasPrefix(service.ServiceName, "goes") {
				n++
			}
		}
		return n
	}

	scenario.CutAndNotice(t, c, client)
	must.NoError(t, goes.Crash())
	must.NoError(t, stays.Crash())
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, stays), scenario.Dead(goes))

	c.Links().Flow()
	for deadline := time.Now().Add(scenario.Patience); left() == 60; time.Sleep(time.Millisecond) {
		must.True(t, time.Now().Before(deadline))
	}
	must.NoError(t, client.Stop(ctx, syscall.SIGKILL))
	t.Logf("killed with %d of 60 removals undelivered", left())
	must.NoError(t, client.Start(ctx))
	want := scenario.NomadCatalogIs(c, names("stays")...)
	scenario.Eventually(t, scenario.Patience, want, scenario.UpstreamsAre(t, client, structs.UpstreamUp, structs.KindNomad))
	scenario.Consistently(t, 2*time.Second, want, scenario.Running(2, stays), scenario.Dead(goes))
}

func TestFullAgentRestartsWithExpiredIdentities(t *testing.T) {
	scenario.OnBothNomads(t, func(t *testing.T, nomad string) {
		const ttl = 20 * time.Second
		ctx := t.Context()
		c := scenario.StartCluster(t, cluster.Options{Nomad: nomad, ACLs: true})
		scenario.PutVariable(t, c, "app", "one")
		job := func(name string) cluster.Job {
			job := scenario.VariableReader(name, "app")
			job.Services = []string{name}
			job.Edit = func(j *api.Job) {
				j.TaskGroups[0].Tasks[0].Identities = []*api.WorkloadIdentity{
					{Name: "short", Audience: []string{"test"}, TTL: ttl, File: true, ChangeMode: "signal", ChangeSignal: "SIGHUP"},
					{Name: "lasting", Audience: []string{"test"}, File: true},
				}
			}
			return job
		}
		identitiesExpired := func(want bool, tasks ...*cluster.Task) scenario.Condition {
			return scenario.EachTask(tasks, func(task *cluster.Task) error {
				jwt, err := os.ReadFile(filepath.Join(task.Dir(), "secrets", "nomad_short.jwt"))
				if c := claims.Read(string(jwt)); err == nil && (c.Expires == 0 || c.Expired() != want) {
					err = fmt.Errorf("has an identity that ends at %d", c.Expires)
				}
				return err
			})
		}

		// One allocation has its identities from before Holdover.
		client := scenario.StartClient(t, c, cluster.ClientOptions{})
		adopted := scenario.RunJob(t, client, job("adopted"))
		client.Options.Holdover = scenario.HoldoverBinary(t)
		must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
		tasks := []*cluster.Task{adopted, scenario.RunJob(t, client, job("placed"))}

		scenario.CutAndNotice(t, c, client)
		scenario.Eventually(t, scenario.Patience, identitiesExpired(true, tasks...))
		signals := len(tasks[0].Signals()) + len(tasks[1].Signals())
		for i, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			must.NoError(t, client.Restart(ctx, signal))
			scenario.Consistently(t, 3*time.Second, scenario.Running(1+i, tasks...))
			// Only a task that was restored is restarted.
			for _, task := range tasks {
				must.NoError(t, task.Crash())
			}
			scenario.Eventually(t, scenario.Patience, scenario.Running(2+i, tasks...), scenario.Rendered("one", tasks...))
		}
		// The renewal that follows a restore must be held, not replayed or failed.
		scenario.Consistently(t, 20*time.Second, scenario.Running(3, tasks...))
		must.Eq(t, signals, len(tasks[0].Signals())+len(tasks[1].Signals()))

		scenario.Quietly(t, func() {
			c.Links().Flow()
			scenario.WithinOf(t, time.Now(), 5*time.Second, "signed", identitiesExpired(false, tasks...))
		})
		scenario.Consistently(t, 2*time.Second, scenario.Running(3, tasks...))
	})
}

func TestFullWANCutOutlastsCredentials(t *testing.T) {
	scenario.OnBothNomads(t, func(t *testing.T, nomad string) {
		scenario.StartFirst(t)
		const life = 20 * time.Second
		ctx := t.Context()
		c := scenario.StartCluster(t, cluster.Options{Nomad: nomad, Vault: true, Consul: true, VaultTokenPeriod: life, VaultIdentityTTL: life})
		scenario.PutEverywhere(t, c, "app", "one")
		client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
		jobs := scenario.Readers("app", "app")
		calm := jobs[2]
		calm.Name, calm.VaultChangeMode = "calm", "noop"
		tasks := scenario.RunJobs(t, client, append(jobs, calm)...)
		app, untouched := tasks[2], []*cluster.Task{tasks[0], tasks[1], tasks[3]}

		vault, servers := cluster.Links{c.Vault.Link}, c.ServerLinks()
		for i, order := range [][]cluster.Links{{vault, servers}, {servers, vault}} {
			steady := []scenario.Condition{scenario.Running(1, untouched...), scenario.Rendered("one", tasks...), scenario.Running(1+i, app)}
			c.Links().Refuse()
			scenario.Consistently(t, life+5*time.Second, steady...)
			must.Error(t, c.Vault.CheckToken(ctx, app.Env("VAULT_TOKEN")))
			order[0].Flow()
			scenario.Consistently(t, 15*time.Second, steady...)

			c.Links().Flow()
			steady[2] = scenario.Running(2+i, app)
			scenario.Eventually(t, scenario.Patience, append(steady, scenario.UpstreamsAre(t, client, structs.UpstreamUp, scenario.AllKinds...),
				scenario.TasksAre(t, client, structs.StateFresh, tasks...), scenario.ServersSeeLatestStart(t, tasks...))...)
			scenario.Consistently(t, 5*time.Second, steady...)
			must.NoError(t, scenario.RestartedOnNewToken(t, c, app)())
		}
	})
}

// Nomad 1.9 has no node identity.
func TestFullNodeIdentityExpires(t *testing.T) {
	t.Parallel()
	scenario.StartFirst(t)
	const life, leeway = 20 * time.Second, 65 * time.Second
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{
		Vault: true, ACLs: true, ShortHeartbeats: true, NodeIdentityTTL: life, VaultTokenPeriod: life, VaultIdentityTTL: life,
	})
	must.NoError(t, c.Vault.PutKV1(ctx, "app", map[string]string{"value": "one"}))
	scenario.PutVariable(t, c, "app", "one")
	// One node keeps running, and the other restarts during the outage.
	var clients []*cluster.Client
	var plain, vault []*cluster.Task
	for _, name := range []string{"stays", "restarts"} {
		client, jobs := scenario.StartHoldover(t, c, cluster.ClientOptions{}), scenario.Readers(name, "app")
		jobs[0].TaskServices = []string{name}
		tasks := scenario.RunJobs(t, client, jobs[0], jobs[2])
		clients, plain, vault = append(clients, client), append(plain, tasks[0]), append(vault, tasks[1])
	}

	c.Links().Refuse()
	expired := time.Now().Add(life + leeway)
	// The wait for quiet must not lengthen the outage.
	scenario.Consistently(t, life+leeway-10*time.Second, scenario.Running(1, plain...), scenario.Running(1, vault...))
	scenario.Quietly(t, func() {
		scenario.Consistently(t, time.Until(expired), scenario.Running(1, plain...), scenario.Running(1, vault...))
		must.NoError(t, clients[1].Restart(ctx, syscall.SIGTERM))
		scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, clients[1], structs.StateStale, vault[1]))
		scenario.Consistently(t, 3*time.Second, scenario.Running(1, plain...), scenario.Running(1, vault...))

		// By now probes are over 3 s apart. The time is that from a look at the link,
		// which status makes, since an expired identity could only cost time after that.
		c.Links().Flow()
		for _, client := range clients {
			scenario.Holdover(t, client, "status")
		}
		scenario.WithinOf(t, time.Now(), 3*time.Second, "ready",
			scenario.ServersSeeNode(t, clients[0], api.NodeStatusReady), scenario.ServersSeeNode(t, clients[1], api.NodeStatusReady))
	})
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, vault...), scenario.ServersSeeLatestStart(t, append(plain, vault...)...), scenario.NomadCatalogIs(c, "stays", "restarts"))
	scenario.Consistently(t, 10*time.Second, scenario.Running(1, plain...), scenario.Running(2, vault...))
	must.NoError(t, scenario.RestartedOnNewToken(t, c, vault...)())
}

// The servers collect a node that has been down for a day, and its allocations.
func TestFullForgottenNodeReturns(t *testing.T) {
	scenario.OnBothNomads(t, func(t *testing.T, nomad string) {
		scenario.StartFirst(t)
		// A young agent registers again as its fingerprints settle, which would
		// bring it back by luck. And after a day, an identity has expired too.
		before, during, life := 45*time.Second, time.Duration(0), time.Duration(0)
		if nomad != programs.Nomad19 {
			before, during, life = 0, 85*time.Second, 20*time.Second
		}
		c := scenario.StartCluster(t, cluster.Options{Nomad: nomad, ACLs: true, ShortHeartbeats: true, NodeIdentityTTL: life})
		scenario.PutVariable(t, c, "app", "one")
		client, job := scenario.StartHoldover(t, c, cluster.ClientOptions{}), scenario.VariableReader("app", "app")
		job.LostAfter = 5 * time.Second
		old := scenario.RunJob(t, client, job)
		scenario.Eventually(t, scenario.Patience, scenario.ServersSeeLatestStart(t, old))
		scenario.Consistently(t, before, scenario.Running(1, old))

		c.Links().Refuse()
		scenario.Consistently(t, during, scenario.Running(1, old))
		scenario.Eventually(t, scenario.Patience, scenario.Running(1, old), func() error {
			must.NoError(t, c.API().System().GarbageCollect())
			nodes, _, err := c.API().Nodes().List(nil)
			if len(nodes) > 0 {
				err = fmt.Errorf("the servers still have the node, as %s", nodes[0].Status)
			}
			return err
		})

		// Recovery, two of Nomad's waits of up to 30 s, and one of up to 10 s.
		c.Links().Flow()
		scenario.WithinOf(t, time.Now(), 80*time.Second, "ready", scenario.ServersSeeNode(t, client, api.NodeStatusReady))
		replacement := scenario.RunJob(t, client, job)
		must.NotEq(t, old.AllocID, replacement.AllocID)
		scenario.Eventually(t, scenario.Patience, scenario.Dead(old), scenario.Rendered("one", replacement), scenario.TasksAre(t, client, structs.StateFresh, replacement))
	})
}

func TestFullStopOnClientAfterStillStops(t *testing.T) {
	scenario.OnBothNomads(t, func(t *testing.T, nomad string) {
		const after = 15 * time.Second
		ctx := t.Context()
		c := scenario.StartCluster(t, cluster.Options{Nomad: nomad, ShortHeartbeats: true})
		scenario.PutVariable(t, c, "app", "one")
		job := func(name string) cluster.Job {
			job := scenario.VariableReader(name, "app")
			job.Edit = func(j *api.Job) { j.TaskGroups[0].Disconnect = &api.DisconnectStrategy{StopOnClientAfter: new(after)} }
			return job
		}
		options := cluster.ClientOptions{Template: scenario.StaleRebootOn}
		runs, restarts, reboots := scenario.StartHoldover(t, c, options), scenario.StartHoldover(t, c, options), scenario.StartHoldover(t, c, options)
		left, restarted, rebooted := scenario.RunJob(t, runs, job("left")), scenario.RunJob(t, restarts, job("restarted")), scenario.RunJob(t, reboots, job("rebooted"))
		stays := scenario.RunJob(t, runs, scenario.VariableReader("stays", "app"))

		must.NoError(t, restarts.Stop(ctx, syscall.SIGTERM))
		must.NoError(t, reboots.PowerOff(ctx))
		c.Links().Refuse()
		scenario.Consistently(t, after/2, scenario.Running(1, left))
		scenario.Eventually(t, scenario.Patience, scenario.Dead(left))

		// The time has passed for these too, but Nomad counts from its own start.
		must.NoError(t, restarts.Start(ctx))
		scenario.Consistently(t, after/3, scenario.Running(1, restarted))
		must.NoError(t, reboots.Start(ctx))
		scenario.Eventually(t, scenario.Patience, scenario.Running(2, rebooted))
		scenario.Eventually(t, scenario.Patience, scenario.Dead(restarted, rebooted), scenario.Running(1, stays))

		// Once stopped, it is not among those that a reboot starts.
		scenario.Eventually(t, scenario.Patience, func() error {
			if _, err := os.Stat(left.Dir()); err == nil {
				return fmt.Errorf("task %s still has its directory", left)
			}
			return nil
		})
		must.NoError(t, runs.Reboot(ctx))
		scenario.Eventually(t, scenario.Patience, scenario.Running(2, stays))
		scenario.Consistently(t, 2*time.Second, scenario.Dead(left))
	})
}
