package edge

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// The servers replace what they think pending at a missed heartbeat, so on a bad link each
// moment counts.
func TestTheServersHearOfAStartAsSoonAsAStallEnds(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Consul: true, ServerHCL: scenario.LongGrace})
	// The control at its best: a keepalive that fell early in the stall would end its connection.
	tuned := cluster.ClientOptions{Retries: cluster.EndlessRetries, HCL: `rpc { keep_alive_interval = "1h" }`}
	startInAStall(t, c, c.ServerLinks().Flow, scenario.StartHoldover(t, c, cluster.ClientOptions{}), scenario.StartClient(t, c, tuned))
}

// As any stall ends, a new connection may answer before the old one, and take its place.
// Here it must. There is no control, since stock Nomad would wait for its keepalive.
func TestTheServersHearOfAStartThatWasOnAReplacedConnection(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Consul: true, ServerHCL: scenario.LongGrace})
	startInAStall(t, c, c.Servers[0].Link.FlowNewOnly, scenario.StartHoldover(t, c, cluster.ClientOptions{}))
}

// startInAStall has one start on its way as the link stalls, and another follow it.
func startInAStall(t *testing.T, c *cluster.Cluster, endStall func(), holdover *cluster.Client, controls ...*cluster.Client) {
	waitingFor := func(key string) (tasks []*cluster.Task) {
		for i, client := range append(controls, holdover) {
			tasks = append(tasks, scenario.SubmitJob(t, client, scenario.Readers(fmt.Sprint(key, i), key)[1]))
		}
		return tasks
	}
	first, second := waitingFor("first"), waitingFor("second")
	scenario.Eventually(t, scenario.Patience, scenario.ServersHaveEvent(t, "Template", first...), scenario.ServersHaveEvent(t, "Template", second...))

	scenario.Quietly(t, func() {
		c.ServerLinks().Stall()
		must.NoError(t, c.Consul.Put(t.Context(), "first", "one"))
		scenario.Eventually(t, scenario.Patience, scenario.Running(1, first...), scenario.UpstreamsAre(t, holdover, structs.UpstreamDown, structs.KindNomad))
		must.NoError(t, c.Consul.Put(t.Context(), "second", "one"))
		scenario.Eventually(t, scenario.Patience, scenario.Running(1, second...))
		endStall()
		scenario.WithinOf(t, time.Now(), 3*time.Second, "the second start is known", scenario.ServersSayAlloc(t, api.AllocClientStatusRunning, second...))
	})
}
