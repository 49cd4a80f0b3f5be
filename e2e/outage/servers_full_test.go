//go:build full

package outage

import (
	"fmt"
	"io"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Reported as nomad#12798 and nomad#16760 (tasks die when every server stops),
// and eureka#1073 (a list that really is empty is never believed).
func TestFullServerStopsAndReturns(t *testing.T) {
	scenario.OnBothNomads(t, func(t *testing.T, nomad string) {
		ctx := t.Context()
		c := scenario.StartCluster(t, cluster.Options{Nomad: nomad, ACLs: true})
		scenario.PutVariable(t, c, "app", "one")
		client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
		scenario.RunJobs(t, client, cluster.Job{Name: "db", Services: []string{"db"}}, cluster.Job{Name: "leaves", Services: []string{"leaves"}})
		lister := func(service string) cluster.Job {
			return cluster.Job{Name: "lists-" + service, Templates: scenario.Templates(fmt.Sprintf(`[{{ range nomadService %q }}{{ .Name }}{{ end }}]`, service))}
		}
		tasks := scenario.RunJobs(t, client, scenario.VariableReader("variable", "app"), lister("db"), lister("leaves"), cluster.Job{Name: "plain"})
		steady := []scenario.Condition{scenario.Running(1, tasks...), scenario.Rendered("one", tasks[0]), scenario.Rendered("[db]", tasks[1]), scenario.Rendered("[leaves]", tasks[2])}

		server := c.Servers[0]
		must.NoError(t, server.Stop(ctx, syscall.SIGTERM))
		scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateStale, tasks[:3]...), scenario.Logged(client, "task is stale"))
		scenario.Consistently(t, 8*time.Second, steady...)
		must.NoError(t, server.Start(ctx))
		scenario.Consistently(t, 15*time.Second, steady...)
		scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateFresh, tasks...))

		// A restart this quick may be over before it counts as an outage.
		must.NoError(t, server.Stop(ctx, syscall.SIGKILL))
		must.NoError(t, server.Start(ctx))
		scenario.Consistently(t, 15*time.Second, steady...)
		scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamUp, structs.KindNomad))

		scenario.CutAndNotice(t, c, client)
		instances, _, err := c.API().Services().Get("leaves", nil)
		must.NoError(t, err)
		_, err = c.API().Services().Delete("leaves", instances[0].ID, nil)
		must.NoError(t, err)
		c.Links().Flow()
		mended := time.Now()
		scenario.Consistently(t, 5*time.Second, steady...)
		scenario.WithinOf(t, mended, 30*time.Second, "the empty list rendered", scenario.Rendered("[]", tasks[2]))
		scenario.Eventually(t, scenario.Patience, scenario.Running(2, tasks[2]), scenario.Running(1, tasks[0], tasks[1], tasks[3]))
	})
}

// serverInUse returns the server that Holdover is connected to.
func serverInUse(t *testing.T, c *cluster.Cluster, client *cluster.Client) *cluster.Server {
	t.Helper()
	status, err := scenario.ReadStatus(t, client)
	must.NoError(t, err)
	i := slices.IndexFunc(c.Servers, func(s *cluster.Server) bool {
		return slices.ContainsFunc(status.Upstreams, func(u structs.Upstream) bool { return u.Address == s.Link.Addr() })
	})
	must.NotEq(t, -1, i, must.Sprint(status.Upstreams))
	return c.Servers[i]
}

func TestFullThreeServers(t *testing.T) {
	const serversDown = "policy allows: upstream=nomad/"
	scenario.OnBothNomads(t, func(t *testing.T, nomad string) {
		ctx := t.Context()
		c := scenario.StartCluster(t, cluster.Options{Nomad: nomad, Servers: 3})
		scenario.PutVariable(t, c, "app", "old")
		client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.StaleRebootOn})
		follows := scenario.VariableReader("follows", "app")
		follows.Templates[0].ChangeMode, follows.Services = "noop", []string{"follows"}
		first := scenario.RunJob(t, client, follows)
		failOver := func(value string) {
			t.Helper()
			scenario.Eventually(t, scenario.Patience, func() error { return c.PutVariable(ctx, "app", map[string]string{"value": value}) })
			scenario.Eventually(t, scenario.Patience, scenario.Rendered(value, first))
			scenario.Consistently(t, 5*time.Second, scenario.Running(1, first), scenario.ServersSeeNode(t, client, api.NodeStatusReady))
			must.StrNotContains(t, client.Log(), serversDown)
		}

		stalled := serverInUse(t, c, client)
		stalled.Link.Stall()
		failOver("past a stalled server")
		stalled.Link.Flow()

		leader, err := c.Leader(ctx)
		must.NoError(t, err)
		must.NoError(t, leader.Stop(ctx, syscall.SIGKILL))
		failOver("past a dead leader")

		// The survivor's snapshot has an old value, and lacks an allocation.
		rest := slices.DeleteFunc(slices.Clone(c.Servers), func(s *cluster.Server) bool { return s == leader })
		survivor, other := rest[0], rest[1]
		snapshot, err := survivor.API.Operator().Snapshot(&api.QueryOptions{AllowStale: true})
		must.NoError(t, err)
		_, err = io.Copy(io.Discard, snapshot)
		must.NoError(t, err)
		must.NoError(t, snapshot.Close())
		scenario.PutVariable(t, c, "app", "new")
		newer := scenario.RunJob(t, client, scenario.VariableReader("newer", "app"))
		intact := scenario.LeaveTaskData(t, first, newer)
		steady := func(starts int) scenario.Condition {
			return func() error {
				return scenario.FirstBroken([]scenario.Condition{scenario.Running(starts, first, newer), scenario.Rendered("new", first, newer), intact})
			}
		}
		scenario.Eventually(t, scenario.Patience, steady(1))

		must.NoError(t, other.Stop(ctx, syscall.SIGKILL))
		scenario.WithinOf(t, time.Now(), 10*time.Second, "lost quorum noticed", scenario.UpstreamsAre(t, client, structs.UpstreamDown, structs.KindNomad))
		must.StrContains(t, client.Log(), serversDown)
		must.NoError(t, survivor.Stop(ctx, syscall.SIGKILL))
		must.NoError(t, survivor.Start(ctx))
		scenario.Eventually(t, scenario.Patience, func() error {
			old, _, err := survivor.API.Variables().Read("app", &api.QueryOptions{AllowStale: true})
			if err == nil && old.Items["value"] != "past a dead leader" {
				err = fmt.Errorf("the survivor serves %v, not its snapshot", old.Items)
			}
			return err
		})
		must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
		scenario.Consistently(t, 8*time.Second, steady(1))
		must.NoError(t, client.Reboot(ctx))
		scenario.Eventually(t, scenario.Patience, steady(2))
		scenario.Consistently(t, 5*time.Second, steady(2))

		must.NoError(t, other.Start(ctx))
		must.NoError(t, leader.Start(ctx))
		scenario.Consistently(t, 10*time.Second, steady(2))
		scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamUp, structs.KindNomad),
			scenario.ServersSeeLatestStart(t, first, newer), scenario.NomadCatalogIs(c, "follows"), steady(2))
	})
}
