package operate

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestStatusShowsBytesAndRoundTrips(t *testing.T) {
	t.Parallel()
	const roundTrip, size = 400 * time.Millisecond, 16 << 10
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
	scenario.PutEverywhere(t, c, "app", "one")
	c.Links().Delay(roundTrip)
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	tasks := scenario.RunJobs(t, client, scenario.Followers("app", "app")...)
	// The client registers again at times of its own, so a round can be spoilt.
	scenario.Eventually(t, scenario.Patience, func() error {
		before := map[structs.Kind]structs.Upstream{}
		for _, kind := range scenario.AllKinds {
			before[kind] = scenario.UpstreamOfKind(t, client, kind)
		}
		deliverRandom(t, c, 2*size, tasks)
		for _, kind := range scenario.AllKinds {
			u := scenario.UpstreamOfKind(t, client, kind)
			sent, received := u.BytesSent-before[kind].BytesSent, u.BytesReceived-before[kind].BytesReceived
			if sent == 0 || sent >= size || received < size {
				return fmt.Errorf("%s: sent %d bytes and received %d, for a value of over %d", kind, sent, received, size)
			}
			// A first call also pays for its connection; a blocking one must not count.
			if u.RoundTripSeconds < 0.9*roundTrip.Seconds() || u.RoundTripSeconds > 4*roundTrip.Seconds() {
				return fmt.Errorf("%s has a round trip of %g s, on a link of %s", kind, u.RoundTripSeconds, roundTrip)
			}
		}
		return nil
	})
}

// deliverRandom uses random text, since Consul and Vault may compress their answers.
func deliverRandom(t *testing.T, c *cluster.Cluster, size int, tasks []*cluster.Task) {
	t.Helper()
	var large strings.Builder
	for large.Len() < size {
		large.WriteString(rand.Text())
	}
	scenario.PutEverywhere(t, c, "app", large.String())
	scenario.Eventually(t, scenario.Patience, scenario.EachTask(tasks, func(task *cluster.Task) error {
		if task.Rendered(0) != large.String() {
			return fmt.Errorf("has rendered %d other bytes", len(task.Rendered(0)))
		}
		return nil
	}))
}
