package outage

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

// With mutual TLS a new connection takes three round trips to its first answer.
func TestSlowLinkWorksAsOnStock(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, TLS: true, ServerHCL: scenario.LongGrace})
	scenario.PutEverywhere(t, c, "app", "one")
	stock := scenario.StartClient(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	control, tasks := scenario.RunJobs(t, stock, scenario.Followers("stock", "app")...), scenario.RunJobs(t, client, scenario.Followers("app", "app")...)

	c.Links().Delay(3 * time.Second)
	scenario.PutEverywhere(t, c, "app", "two")
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("two", control...), scenario.Rendered("two", tasks...))

	// Every connection is reset, and has to be made again over the slow link.
	c.Links().Refuse()
	c.Links().Flow()
	scenario.PutEverywhere(t, c, "app", "three")
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("three", control...))
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("three", tasks...), scenario.Running(1, tasks...), scenario.ServersSeeNode(t, client, api.NodeStatusReady))
}
