//go:build full

package e2e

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
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestFullEdgeOnNomad19(t *testing.T) {
	t.Parallel()
	for name, scenario := range map[string]func(*testing.T, string){
		"no replay destroys": noReplayDestroysAnAllocation,
		"power cut":          powerCutWithEveryLinkDown,
		"service writes":     serviceWritesWaitForTheServers,
		"reconnect":          reconnectIsPrompt,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, programs.Nomad19)
		})
	}
}

// onBothNomads runs a scenario on the newest and the oldest Nomad, side by side.
func onBothNomads(t *testing.T, scenario func(t *testing.T, nomad string)) {
	t.Parallel()
	for name, nomad := range map[string]string{"1.11": programs.Nomad, "1.9": programs.Nomad19} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, nomad)
		})
	}
}

// Each service is a write of its own when it is removed, so delivery takes long
// enough to be interrupted.
func TestFullKilledWhileDeliveringServiceWrites(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := startCluster(t, cluster.Options{})
	client := startHoldover(t, c, cluster.ClientOptions{})
	names := func(prefix string) (list []string) {
		for i := range 60 {
			list = append(list, fmt.Sprintf("%s-%d", prefix, i))
		}
		return list
	}
	// Nomad or the servers would clean up after a task that has ended. This one
	// stays pending, first on its delay and then on its variable, so only the
	// queue can remove its services.
	putEdgeValue(t, c, "needed", "one")
	pending := edgeReader("goes", "needed")
	pending.TaskServices = names("goes")
	pending.Templates = append(pending.Templates, cluster.Template{Text: `{{ nomadVarExists "needed" }}`, ChangeMode: "noop"})
	pending.Edit = func(j *api.Job) {
		j.TaskGroups[0].RestartPolicy = &api.RestartPolicy{Attempts: new(1), Delay: new(10 * time.Minute), Interval: new(time.Hour)}
	}
	tasks := runJobs(t, client, cluster.Job{Name: "stays", TaskServices: names("stays")}, pending)
	stays, goes := tasks[0], tasks[1]
	must.NoError(t, c.DeleteVariable(ctx, "needed"))
	eventually(t, patience, filesAre(map[string]string{goes.RenderedPath(1): "false"}))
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

	cutAndNotice(t, c, client)
	must.NoError(t, goes.Crash())
	must.NoError(t, stays.Crash())
	eventually(t, patience, running(2, stays), dead(goes))

	c.Links().Flow()
	for deadline := time.Now().Add(patience); left() == 60; time.Sleep(time.Millisecond) {
		must.True(t, time.Now().Before(deadline))
	}
	must.NoError(t, client.Stop(ctx, syscall.SIGKILL))
	t.Logf("killed with %d of 60 removals undelivered", left())
	must.NoError(t, client.Start(ctx))
	want := nomadCatalogIs(c, names("stays")...)
	eventually(t, patience, want, upstreamsAre(t, client, structs.UpstreamUp, structs.KindNomad))
	consistently(t, 2*time.Second, want, running(2, stays), dead(goes))
}

func TestFullAgentRestartsWithExpiredIdentities(t *testing.T) {
	onBothNomads(t, func(t *testing.T, nomad string) {
		const ttl = 20 * time.Second
		ctx := t.Context()
		c := startCluster(t, cluster.Options{Nomad: nomad, ACLs: true})
		putEdgeValue(t, c, "app", "one")
		job := func(name string) cluster.Job {
			job := edgeReader(name, "app")
			job.Services = []string{name}
			job.Edit = func(j *api.Job) {
				j.TaskGroups[0].Tasks[0].Identities = []*api.WorkloadIdentity{
					{Name: "short", Audience: []string{"test"}, TTL: ttl, File: true, ChangeMode: "signal", ChangeSignal: "SIGHUP"},
					{Name: "lasting", Audience: []string{"test"}, File: true},
				}
			}
			return job
		}
		identitiesExpired := func(want bool, tasks ...*cluster.Task) condition {
			return eachTask(tasks, func(task *cluster.Task) error {
				jwt, err := os.ReadFile(filepath.Join(task.Dir(), "secrets", "nomad_short.jwt"))
				if c := claims.Read(string(jwt)); err == nil && (c.Expires == 0 || c.Expired() != want) {
					err = fmt.Errorf("has an identity that ends at %d", c.Expires)
				}
				return err
			})
		}

		// One allocation has its identities from before Holdover.
		client := startClient(t, c, cluster.ClientOptions{})
		adopted := runJob(t, client, job("adopted"))
		client.Options.Holdover = holdoverBinary(t)
		must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
		tasks := []*cluster.Task{adopted, runJob(t, client, job("placed"))}

		cutAndNotice(t, c, client)
		eventually(t, patience, identitiesExpired(true, tasks...))
		signals := len(tasks[0].Signals()) + len(tasks[1].Signals())
		for i, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			must.NoError(t, client.Restart(ctx, signal))
			consistently(t, 3*time.Second, running(1+i, tasks...))
			// Only a task that was restored is restarted.
			for _, task := range tasks {
				must.NoError(t, task.Crash())
			}
			eventually(t, patience, running(2+i, tasks...), rendered("one", tasks...))
		}
		// The renewal that follows a restore must be held, not replayed or failed.
		consistently(t, 20*time.Second, running(3, tasks...))
		must.Eq(t, signals, len(tasks[0].Signals())+len(tasks[1].Signals()))

		c.Links().Flow()
		withinOf(t, time.Now(), 5*time.Second, "signed", identitiesExpired(false, tasks...))
		consistently(t, 2*time.Second, running(3, tasks...))
	})
}

func TestFullWANCutOutlastsCredentials(t *testing.T) {
	onBothNomads(t, func(t *testing.T, nomad string) {
		const life = 20 * time.Second
		ctx := t.Context()
		c := startCluster(t, cluster.Options{Nomad: nomad, Vault: true, Consul: true, VaultTokenPeriod: life, VaultIdentityTTL: life})
		putEverywhere(t, c, "app", "one")
		client := startHoldover(t, c, cluster.ClientOptions{})
		jobs := readers("app", "app")
		calm := jobs[2]
		calm.Name, calm.VaultChangeMode = "calm", "noop"
		tasks := runJobs(t, client, append(jobs, calm)...)
		app, untouched := tasks[2], []*cluster.Task{tasks[0], tasks[1], tasks[3]}

		vault, servers := cluster.Links{c.Vault.Link}, c.ServerLinks()
		for i, order := range [][]cluster.Links{{vault, servers}, {servers, vault}} {
			steady := []condition{running(1, untouched...), rendered("one", tasks...), running(1+i, app)}
			c.Links().Refuse()
			consistently(t, life+5*time.Second, steady...)
			must.Error(t, c.Vault.CheckToken(ctx, app.Env("VAULT_TOKEN")))
			order[0].Flow()
			consistently(t, 15*time.Second, steady...)

			c.Links().Flow()
			steady[2] = running(2+i, app)
			eventually(t, patience, append(steady, upstreamsAre(t, client, structs.UpstreamUp, allKinds...),
				tasksAre(t, client, structs.StateFresh, tasks...), serversSeeLatestStart(t, tasks...))...)
			consistently(t, 5*time.Second, steady...)
			must.NoError(t, c.Vault.CheckToken(ctx, app.Env("VAULT_TOKEN")))
		}
	})
}

// Nomad 1.9 has no node identity.
func TestFullNodeIdentityExpires(t *testing.T) {
	t.Parallel()
	const life, leeway = 20 * time.Second, 65 * time.Second
	ctx := t.Context()
	c := startCluster(t, cluster.Options{
		Vault: true, ACLs: true, ShortHeartbeats: true, NodeIdentityTTL: life, VaultTokenPeriod: life, VaultIdentityTTL: life,
	})
	must.NoError(t, c.Vault.PutKV1(ctx, "app", map[string]string{"value": "one"}))
	putEdgeValue(t, c, "app", "one")
	// One node keeps running, and the other restarts during the outage.
	var clients []*cluster.Client
	var plain, vault []*cluster.Task
	for _, name := range []string{"stays", "restarts"} {
		client, jobs := startHoldover(t, c, cluster.ClientOptions{}), readers(name, "app")
		jobs[0].TaskServices = []string{name}
		tasks := runJobs(t, client, jobs[0], jobs[2])
		clients, plain, vault = append(clients, client), append(plain, tasks[0]), append(vault, tasks[1])
	}

	c.Links().Refuse()
	consistently(t, life+leeway, running(1, plain...), running(1, vault...))
	must.NoError(t, clients[1].Restart(ctx, syscall.SIGTERM))
	eventually(t, patience, tasksAre(t, clients[1], structs.StateStale, vault[1]))
	consistently(t, 3*time.Second, running(1, plain...), running(1, vault...))

	c.Links().Flow()
	withinOf(t, time.Now(), 3*time.Second, "ready",
		serversSeeNode(t, clients[0], api.NodeStatusReady), serversSeeNode(t, clients[1], api.NodeStatusReady))
	eventually(t, patience, running(2, vault...), serversSeeLatestStart(t, append(plain, vault...)...), nomadCatalogIs(c, "stays", "restarts"))
	consistently(t, 10*time.Second, running(1, plain...), running(2, vault...))
	for _, task := range vault {
		must.NoError(t, c.Vault.CheckToken(ctx, task.Env("VAULT_TOKEN")))
	}
}

// The servers collect a node that has been down for a day, and its allocations.
func TestFullForgottenNodeReturns(t *testing.T) {
	onBothNomads(t, func(t *testing.T, nomad string) {
		// A young agent registers again as its fingerprints settle, which would
		// bring it back by luck. And after a day, an identity has expired too.
		before, during, life := 45*time.Second, time.Duration(0), time.Duration(0)
		if nomad != programs.Nomad19 {
			before, during, life = 0, 85*time.Second, 20*time.Second
		}
		c := startCluster(t, cluster.Options{Nomad: nomad, ACLs: true, ShortHeartbeats: true, NodeIdentityTTL: life})
		putEdgeValue(t, c, "app", "one")
		client, job := startHoldover(t, c, cluster.ClientOptions{}), edgeReader("app", "app")
		job.LostAfter = 5 * time.Second
		old := runJob(t, client, job)
		eventually(t, patience, serversSeeLatestStart(t, old))
		consistently(t, before, running(1, old))

		c.Links().Refuse()
		consistently(t, during, running(1, old))
		eventually(t, patience, running(1, old), func() error {
			must.NoError(t, c.API().System().GarbageCollect())
			nodes, _, err := c.API().Nodes().List(nil)
			if len(nodes) > 0 {
				err = fmt.Errorf("the servers still have the node, as %s", nodes[0].Status)
			}
			return err
		})

		// Recovery, two of Nomad's waits of up to 30 s, and one of up to 10 s.
		c.Links().Flow()
		withinOf(t, time.Now(), 80*time.Second, "ready", serversSeeNode(t, client, api.NodeStatusReady))
		replacement := runJob(t, client, job)
		must.NotEq(t, old.AllocID, replacement.AllocID)
		eventually(t, patience, dead(old), rendered("one", replacement), tasksAre(t, client, structs.StateFresh, replacement))
	})
}

func TestFullStopOnClientAfterStillStops(t *testing.T) {
	onBothNomads(t, func(t *testing.T, nomad string) {
		const after = 15 * time.Second
		ctx := t.Context()
		c := startCluster(t, cluster.Options{Nomad: nomad, ShortHeartbeats: true})
		putEdgeValue(t, c, "app", "one")
		job := func(name string) cluster.Job {
			job := edgeReader(name, "app")
			job.Edit = func(j *api.Job) { j.TaskGroups[0].Disconnect = &api.DisconnectStrategy{StopOnClientAfter: new(after)} }
			return job
		}
		options := cluster.ClientOptions{Template: staleRebootOn}
		runs, restarts, reboots := startHoldover(t, c, options), startHoldover(t, c, options), startHoldover(t, c, options)
		left, restarted, rebooted := runJob(t, runs, job("left")), runJob(t, restarts, job("restarted")), runJob(t, reboots, job("rebooted"))
		stays := runJob(t, runs, edgeReader("stays", "app"))

		must.NoError(t, restarts.Stop(ctx, syscall.SIGTERM))
		must.NoError(t, reboots.PowerOff(ctx))
		c.Links().Refuse()
		consistently(t, after/2, running(1, left))
		eventually(t, patience, dead(left))

		// The time has passed for these too, but Nomad counts from its own start.
		must.NoError(t, restarts.Start(ctx))
		consistently(t, after/3, running(1, restarted))
		must.NoError(t, reboots.Start(ctx))
		eventually(t, patience, running(2, rebooted))
		eventually(t, patience, dead(restarted, rebooted), running(1, stays))

		// Once stopped, it is not among those that a reboot starts.
		eventually(t, patience, func() error {
			if _, err := os.Stat(left.Dir()); err == nil {
				return fmt.Errorf("task %s still has its directory", left)
			}
			return nil
		})
		must.NoError(t, runs.Reboot(ctx))
		eventually(t, patience, running(2, stays))
		consistently(t, 2*time.Second, dead(left))
	})
}
