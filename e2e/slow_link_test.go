package e2e

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// With mutual TLS a new connection takes three round trips to its first answer.
func TestSlowLinkWorksAsOnStock(t *testing.T) {
	t.Parallel()
	c := startCluster(t, cluster.Options{Vault: true, Consul: true, TLS: true, ServerHCL: longGrace})
	putEverywhere(t, c, "app", "one")
	stock := startClient(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
	client := startHoldover(t, c, cluster.ClientOptions{})
	control, tasks := runJobs(t, stock, followers("stock", "app")...), runJobs(t, client, followers("app", "app")...)

	c.Links().Delay(3 * time.Second)
	putEverywhere(t, c, "app", "two")
	eventually(t, patience, rendered("two", control...), rendered("two", tasks...))

	// Every connection is reset, and has to be made again over the slow link.
	c.Links().Refuse()
	c.Links().Flow()
	putEverywhere(t, c, "app", "three")
	eventually(t, patience, rendered("three", control...))
	eventually(t, patience, rendered("three", tasks...), running(1, tasks...), serversSeeNode(t, client, api.NodeStatusReady))
}

// followers are readers that a change signals, and does not restart.
func followers(job, name string) []cluster.Job {
	jobs := readers(job, name)
	for _, job := range jobs {
		job.Templates[0].ChangeMode = "signal"
	}
	return jobs
}
