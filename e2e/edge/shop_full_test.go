//go:build full

package edge

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/internal/test/shop"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// dockerdLate is how long after the agent dockerd starts, at a boot.
const dockerdLate = 20 * time.Second

// TestFullShop takes one shop through a bad day. Each step begins where the
// last ended, so the first failure is the one to read.
func TestFullShop(t *testing.T) {
	t.Parallel()
	shop.Isolate(t, func(t *testing.T) {
		c := scenario.StartCluster(t, cluster.Options{Vault: true, ACLs: true})
		opened, err := shop.Open(t.Context(), c)
		must.NoError(t, err)
		s := shopScenario{opened, c}
		defer func() {
			if t.Failed() {
				s.logEvents(t)
			}
		}()
		s.settle(t, 3*time.Second)

		t.Run("switch", s.switchFromStock)
		t.Run("restart", s.restartAgent)
		t.Run("cut", s.cut)
		t.Run("power cut", s.cutPower)
		t.Run("reconnect", s.reconnect)
		t.Run("dockerd goes", s.loseDocker)
	})
}

// restart restarts the agent with every link up, and returns the shop as it is
// once the templates have run again.
func (s shopScenario) restart(t *testing.T) shopView {
	must.NoError(t, s.Node.Restart(t.Context(), syscall.SIGTERM))
	scenario.Eventually(t, scenario.Patience, s.statusOf(t, isFresh, "haproxy", "prices", "orders", "till", "labels", "monitor"))
	return s.settle(t, 10*time.Second) // a restart follows its render by some seconds
}

func isFresh(task structs.Task) bool { return task.State == structs.StateFresh }

// Holdover has not seen the lease of orders or the certificate of labels, so
// those two restart, as at any restart of stock Nomad.
func (s shopScenario) switchFromStock(t *testing.T) {
	before := s.look(t)
	s.Node.Options.Holdover = scenario.HoldoverBinary(t)
	after := s.restart(t)
	claim(t, "tasks without a lease go on", after.undisturbed(before, "haproxy", shop.Pause, "prices", "till", "monitor"))
}

func (s shopScenario) restartAgent(t *testing.T) {
	before := s.look(t)
	after := s.restart(t)
	claim(t, "tasks without a lease go on", after.undisturbed(before, "haproxy", shop.Pause, "prices", "till", "monitor"))
	claim(t, "the database lease is kept", after.undisturbed(before, "orders"))
	claim(t, "the issued certificate is kept", after.undisturbed(before, "labels"))
}

func (s shopScenario) cut(t *testing.T) {
	before := s.look(t)
	scenario.Eventually(t, scenario.Patience, s.serversKeep("proxy", "orders", "till", "labels", "monitor"))
	s.cluster.Links().Refuse()
	var views []shopView
	scenario.Eventually(t, scenario.Patience, func() error {
		views = append(views, s.watch(t, time.Second)...)
		return scenario.ServersSeeNode(t, s.Node, api.NodeStatusDisconnected)()
	})
	claim(t, "every task goes on", throughout(views, before, shopTasks...))
	isStale := func(task structs.Task) bool { return task.State == structs.StateStale }
	claim(t, "status shows it", within(scenario.Patience, s.statusOf(t, isStale, "haproxy", "prices", "orders", "labels", "monitor")))
}

func (s shopScenario) cutPower(t *testing.T) {
	ctx := t.Context()
	before := s.look(t)
	must.NoError(t, s.PowerOff(ctx))
	must.MapEmpty(t, s.Processes())
	_, err := s.Ask(ctx, "orders", "login")
	must.ErrorIs(t, err, syscall.ECONNREFUSED)

	// Launch does not wait for Nomad, which Holdover is free to hold back.
	must.NoError(t, s.Node.Launch())
	booted := time.Now()
	waitsForDriver := func(task structs.Task) bool {
		return task.State == structs.StateBlocked && strings.Contains(task.Reason, "driver")
	}
	claim(t, "status shows the wait for Docker", within(dockerdLate-time.Second, s.statusOf(t, waitsForDriver, "haproxy", "orders")))
	time.Sleep(time.Until(booted.Add(dockerdLate)))
	must.NoError(t, s.Docker.Start(ctx))

	// Nomad looks for Docker every 30 s.
	var after shopView
	if within(time.Minute, func() error {
		after = s.look(t)
		return after.serves(shopTasks...)
	}) == nil {
		t.Logf("the shop serves %s after the boot", time.Since(booted).Round(time.Second))
	}

	claim(t, "Docker starts on the host network", after.serves("haproxy"))
	claim(t, "Docker starts on a bridge, with its sidecar", after.serves(shop.Pause, "prices"))
	claim(t, "the database login is the same", after.answersAs(before, "orders"))
	claim(t, "the issued certificate is the same", after.answersAs(before, "labels"))
	claim(t, "the pkiCert from before the switch is the same", after.answersAs(before, "till"))
	claim(t, "the system job starts", after.serves("monitor"))
	claim(t, "secrets are off the disk", s.secretsOnTmpfs(t, "haproxy", "prices", "orders", "till", "labels", "monitor"))
	migrations, err := s.Ask(ctx, "orders", "migrations")
	if err == nil && migrations != "done" {
		err = fmt.Errorf("its runs have written %q", migrations)
	}
	claim(t, "the prestart task has run once", err)
}

func (s shopScenario) reconnect(t *testing.T) {
	before := s.look(t)
	s.cluster.Links().Flow()
	var views []shopView
	scenario.Eventually(t, scenario.Patience, func() error {
		views = append(views, s.watch(t, time.Second)...)
		return scenario.UpstreamsAre(t, s.Node, structs.UpstreamUp, structs.KindNomad, structs.KindVault)()
	}, scenario.ServersSeeNode(t, s.Node, api.NodeStatusReady))
	// Templates ask Vault again within about 10 s of its recovery.
	views = append(views, s.watch(t, 15*time.Second)...)

	claim(t, "tasks without a lease go on", throughout(views, before, "haproxy", shop.Pause, "prices"))
	claim(t, "the database lease is kept", throughout(views, before, "orders"))
	claim(t, "the issued certificate is kept", throughout(views, before, "labels"))
	claim(t, "the pkiCert is kept", throughout(views, before, "till"))
	claim(t, "the system job is kept", errors.Join(throughout(views, before, "monitor"), s.serversKeep("monitor")()))
	claim(t, "the servers replace no service job", s.serversKeep("proxy", "orders", "till", "labels")())
	claim(t, "status is fresh", s.statusOf(t, isFresh, "haproxy", "prices", "orders", "till", "labels")())
}

// Only now is stale_reschedule set, since it would hide the earlier steps' faults.
func (s shopScenario) loseDocker(t *testing.T) {
	ctx := t.Context()
	s.Node.Options.Template = staleRescheduleOn
	s.restart(t)
	scenario.PutVariable(t, s.cluster, "sign", "open")
	job := fragile(scenario.VariableReader("sign", "sign"), 100)
	edit := job.Edit
	job.Edit = func(spec *api.Job) {
		edit(spec)
		task := spec.TaskGroups[0].Tasks[0]
		task.Driver, task.Config = "docker", map[string]any{"image": "shop/base:1", "network_mode": "host"}
	}
	task := scenario.SubmitJob(t, s.Node, job)
	var container string
	runsAnew := func() error {
		containers, err := s.Containers(ctx)
		if now := containers[task.Name]; err != nil || now == "" || now == container {
			return errors.Join(err, fmt.Errorf("%s has no new container", task))
		}
		container = containers[task.Name]
		return nil
	}
	scenario.Eventually(t, scenario.Patience, runsAnew)
	scenario.Eventually(t, scenario.Patience, scenario.ServersSeeLatestStart(t, task))

	scenario.CutAndNotice(t, s.cluster, s.Node)
	must.NoError(t, s.Docker.Stop(ctx))
	// Nomad tells of the loss up to a minute late. If that is in the middle of a
	// revival, the task waits as a pending one, and otherwise as a failed one.
	scenario.Eventually(t, scenario.Patience, s.statusOf(t, func(got structs.Task) bool {
		waits := got.Failed || got.State == structs.StateBlocked && got.RunState == "pending"
		return waits && strings.Contains(got.Reason, "docker driver healthy") && !strings.Contains(got.Reason, "reboot")
	}, task.Name))
	must.NoError(t, s.Docker.Start(ctx))
	scenario.Eventually(t, scenario.Patience, runsAnew)
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("open", task), scenario.TasksAre(t, s.Node, structs.StateStale, task))
	s.cluster.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.ServersSeeLatestStart(t, task), scenario.ServersHaveEvent(t, structs.EventRevived, task), onlyAllocation(t, s.Node, task))
}
