//go:build full

package e2e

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
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Reported as nomad#12798 and nomad#16760 (tasks die when every server stops),
// and eureka#1073 (a list that really is empty is never believed).
func TestFullServerStopsAndReturns(t *testing.T) {
	onBothNomads(t, func(t *testing.T, nomad string) {
		ctx := t.Context()
		c := startCluster(t, cluster.Options{Nomad: nomad, ACLs: true})
		putEdgeValue(t, c, "app", "one")
		client := startHoldover(t, c, cluster.ClientOptions{})
		runJobs(t, client, cluster.Job{Name: "db", Services: []string{"db"}}, cluster.Job{Name: "leaves", Services: []string{"leaves"}})
		lister := func(service string) cluster.Job {
			return cluster.Job{Name: "lists-" + service, Templates: templates(fmt.Sprintf(`[{{ range nomadService %q }}{{ .Name }}{{ end }}]`, service))}
		}
		tasks := runJobs(t, client, edgeReader("variable", "app"), lister("db"), lister("leaves"), cluster.Job{Name: "plain"})
		steady := []condition{running(1, tasks...), rendered("one", tasks[0]), rendered("[db]", tasks[1]), rendered("[leaves]", tasks[2])}

		server := c.Servers[0]
		must.NoError(t, server.Stop(ctx, syscall.SIGTERM))
		eventually(t, patience, tasksAre(t, client, structs.StateStale, tasks[:3]...), logged(client, "task is stale"))
		consistently(t, 8*time.Second, steady...)
		must.NoError(t, server.Start(ctx))
		consistently(t, 15*time.Second, steady...)
		eventually(t, patience, tasksAre(t, client, structs.StateFresh, tasks...))

		// A restart this quick may be over before it counts as an outage.
		must.NoError(t, server.Stop(ctx, syscall.SIGKILL))
		must.NoError(t, server.Start(ctx))
		consistently(t, 15*time.Second, steady...)
		eventually(t, patience, upstreamsAre(t, client, structs.UpstreamUp, structs.KindNomad))

		cutAndNotice(t, c, client)
		instances, _, err := c.API().Services().Get("leaves", nil)
		must.NoError(t, err)
		_, err = c.API().Services().Delete("leaves", instances[0].ID, nil)
		must.NoError(t, err)
		c.Links().Flow()
		mended := time.Now()
		consistently(t, 5*time.Second, steady...)
		withinOf(t, mended, 30*time.Second, "the empty list rendered", rendered("[]", tasks[2]))
		eventually(t, patience, running(2, tasks[2]), running(1, tasks[0], tasks[1], tasks[3]))
	})
}

// serverInUse returns the server that Holdover is connected to.
func serverInUse(t *testing.T, c *cluster.Cluster, client *cluster.Client) *cluster.Server {
	t.Helper()
	status, err := readStatus(t, client)
	must.NoError(t, err)
	i := slices.IndexFunc(c.Servers, func(s *cluster.Server) bool {
		return slices.ContainsFunc(status.Upstreams, func(u structs.Upstream) bool { return u.Address == s.Link.Addr() })
	})
	must.NotEq(t, -1, i, must.Sprint(status.Upstreams))
	return c.Servers[i]
}

func TestFullThreeServers(t *testing.T) {
	const serversDown = "policy allows: upstream=nomad/"
	onBothNomads(t, func(t *testing.T, nomad string) {
		ctx := t.Context()
		c := startCluster(t, cluster.Options{Nomad: nomad, Servers: 3})
		putEdgeValue(t, c, "app", "old")
		client := startHoldover(t, c, cluster.ClientOptions{Template: staleRebootOn})
		follows := edgeReader("follows", "app")
		follows.Templates[0].ChangeMode, follows.Services = "noop", []string{"follows"}
		first := runJob(t, client, follows)
		failOver := func(value string) {
			t.Helper()
			eventually(t, patience, func() error { return c.PutVariable(ctx, "app", map[string]string{"value": value}) })
			eventually(t, patience, rendered(value, first))
			consistently(t, 5*time.Second, running(1, first), serversSeeNode(t, client, api.NodeStatusReady))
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
		putEdgeValue(t, c, "app", "new")
		newer := runJob(t, client, edgeReader("newer", "app"))
		intact := leaveTaskData(t, first, newer)
		steady := func(starts int) condition {
			return func() error {
				return firstBroken([]condition{running(starts, first, newer), rendered("new", first, newer), intact})
			}
		}
		eventually(t, patience, steady(1))

		must.NoError(t, other.Stop(ctx, syscall.SIGKILL))
		withinOf(t, time.Now(), 10*time.Second, "lost quorum noticed", upstreamsAre(t, client, structs.UpstreamDown, structs.KindNomad))
		must.StrContains(t, client.Log(), serversDown)
		must.NoError(t, survivor.Stop(ctx, syscall.SIGKILL))
		must.NoError(t, survivor.Start(ctx))
		eventually(t, patience, func() error {
			old, _, err := survivor.API.Variables().Read("app", &api.QueryOptions{AllowStale: true})
			if err == nil && old.Items["value"] != "past a dead leader" {
				err = fmt.Errorf("the survivor serves %v, not its snapshot", old.Items)
			}
			return err
		})
		must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
		consistently(t, 8*time.Second, steady(1))
		must.NoError(t, client.Reboot(ctx))
		eventually(t, patience, steady(2))
		consistently(t, 5*time.Second, steady(2))

		must.NoError(t, other.Start(ctx))
		must.NoError(t, leader.Start(ctx))
		consistently(t, 10*time.Second, steady(2))
		eventually(t, patience, upstreamsAre(t, client, structs.UpstreamUp, structs.KindNomad),
			serversSeeLatestStart(t, first, newer), nomadCatalogIs(c, "follows"), steady(2))
	})
}
