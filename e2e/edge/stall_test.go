package edge

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// The servers replace what they think pending at a missed heartbeat, so on a bad link each
// moment counts. One start is on its way as the link stalls, and another follows it.
func TestTheServersHearOfAStartAsSoonAsAStallEnds(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Consul: true, ServerHCL: scenario.LongGrace})
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	tuned := scenario.StartClient(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
	waitingFor := func(key string) []*cluster.Task {
		return []*cluster.Task{
			scenario.SubmitJob(t, client, scenario.Readers("ours-"+key, key)[1]),
			scenario.SubmitJob(t, tuned, scenario.Readers("tuned-"+key, key)[1]),
		}
	}
	first, second := waitingFor("first"), waitingFor("second")
	scenario.Eventually(t, scenario.Patience, scenario.ServersHaveEvent(t, "Template", first...), scenario.ServersHaveEvent(t, "Template", second...))

	scenario.Quietly(t, func() {
		c.ServerLinks().Stall()
		must.NoError(t, c.Consul.Put(t.Context(), "first", "one"))
		scenario.Eventually(t, scenario.Patience, scenario.Running(1, first...), scenario.UpstreamsAre(t, client, structs.UpstreamDown, structs.KindNomad))
		must.NoError(t, c.Consul.Put(t.Context(), "second", "one"))
		scenario.Eventually(t, scenario.Patience, scenario.Running(1, second...))
		c.ServerLinks().Flow()
		scenario.WithinOf(t, time.Now(), 3*time.Second, "the second start is known", scenario.ServersSayAlloc(t, api.AllocClientStatusRunning, second...))
	})
}
