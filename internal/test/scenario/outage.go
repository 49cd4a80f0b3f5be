package scenario

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// CutAndNotice cuts every link, and waits until Holdover knows of the servers'.
func CutAndNotice(t *testing.T, c *cluster.Cluster, client *cluster.Client) {
	t.Helper()
	c.Links().Refuse()
	Eventually(t, Patience, UpstreamsAre(t, client, structs.UpstreamDown, structs.KindNomad))
}

// RideOutOutage is the main scenario: every link is cut, one value changes
// meanwhile, and the links come back.
func RideOutOutage(t *testing.T, options cluster.Options, node cluster.ClientOptions) {
	c := StartCluster(t, options)
	PutEverywhere(t, c, "same", "one")
	PutEverywhere(t, c, "changes", "one")
	client := StartClient(t, c, node)
	all := RunJobs(t, client, slices.Concat(Readers("same", "same"), Readers("changes", "changes"))...)
	same, changed := all[:3], all[3:]
	Eventually(t, Patience, TasksAre(t, client, structs.StateFresh, all...))
	must.Eq(t, 0, Holdover(t, client, "status").ExitCode)

	c.Links().Refuse()
	Eventually(t, 5*time.Second, UpstreamsAre(t, client, structs.UpstreamDown, AllKinds...), TasksAre(t, client, structs.StateStale, all...))
	must.Eq(t, 2, Holdover(t, client, "status").ExitCode)
	PutEverywhere(t, c, "changes", "two")
	Consistently(t, PastRetries, Running(1, all...), Rendered("one", all...))

	c.Links().Flow()
	Eventually(t, Patience, Rendered("two", changed...), Running(2, changed...))
	Eventually(t, Patience, UpstreamsAre(t, client, structs.UpstreamUp, AllKinds...), TasksAre(t, client, structs.StateFresh, all...))
	Consistently(t, 3*time.Second, Running(1, same...), Rendered("one", same...), Running(2, changed...))

	must.Eq(t, len(AllKinds), strings.Count(client.Log(), "upstream is down"))
	must.Eq(t, len(all), strings.Count(client.Log(), "task is stale"))
}
