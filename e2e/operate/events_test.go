package operate

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	vaultStaleEvent   = `Stale: Vault unreachable since \d\d:\d\d:\d\dZ; 1 secret served from cache$`
	consulStaleEvent  = `Stale: Consul unreachable since \d\d:\d\d:\d\dZ; 1 answer served from cache$`
	serversStaleEvent = `Stale: Nomad servers unreachable since \d\d:\d\d:\d\dZ; 1 answer served from cache$`
)

func TestStockStatusShowsVaultAndConsulOutages(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, ACLs: true})
	scenario.PutEverywhere(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.QuickProbes})
	tasks := scenario.RunJobs(t, client, scenario.Readers("app", "app")...)
	unaffected, consul, vault := tasks[0], tasks[1], tasks[2]

	// A stall is the kind of outage that takes longest to notice.
	c.Vault.Link.Stall()
	scenario.Eventually(t, scenario.Blip+10*time.Second, scenario.ServersHaveEvent(t, structs.EventStale, vault))
	c.Consul.Link.Stall()
	scenario.Eventually(t, scenario.Blip+10*time.Second, scenario.ServersHaveEvent(t, structs.EventStale, consul))
	stale := []scenario.Condition{scenario.AllocStatusShows(t, c.Nomad, vault, vaultStaleEvent), scenario.AllocStatusShows(t, c.Nomad, consul, consulStaleEvent)}
	must.NoError(t, scenario.FirstBroken(stale))

	// Each update of the client replaces all the events that the servers have.
	must.NoError(t, vault.Crash())
	scenario.Eventually(t, scenario.Patience, scenario.ServersHaveEvent(t, "Restarting", vault), scenario.Running(2, vault))
	must.NoError(t, scenario.FirstBroken(stale))
	must.NoError(t, client.Restart(t.Context(), syscall.SIGKILL))
	scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamDown, structs.KindConsul, structs.KindVault))
	must.NoError(t, consul.Crash())
	scenario.Eventually(t, scenario.Patience, scenario.ServersHaveEvent(t, "Restarting", consul), scenario.Running(2, consul))
	must.NoError(t, scenario.FirstBroken(stale))

	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.ServersHaveEvent(t, structs.EventFresh, consul, vault))
	must.NoError(t, scenario.FirstBroken([]scenario.Condition{
		scenario.AllocStatusShows(t, c.Nomad, vault, vaultStaleEvent, `Fresh: Vault unreachable for \w+, until \S+; templates are current$`),
		scenario.AllocStatusShows(t, c.Nomad, consul, consulStaleEvent, `Fresh: Consul unreachable for \w+, until \S+; templates are current$`),
		scenario.AllocStatusShows(t, c.Nomad, unaffected),
		scenario.NodeStatusShows(t, c, client, `Vault unreachable since`, `Consul unreachable since`),
		scenario.Running(2, consul, vault), scenario.Running(1, unaffected),
	}))
}

func TestStockStatusShowsAServerOutage(t *testing.T) {
	scenario.WithAndWithoutACLs(t, func(t *testing.T, acls bool) {
		showServerOutage(t, cluster.Options{ACLs: acls})
	})
}

// showServerOutage asks the node during an outage, and the servers after it.
func showServerOutage(t *testing.T, options cluster.Options) {
	options.ShortHeartbeats, options.Consul = true, true // or Consul would be an outage too
	c := scenario.StartCluster(t, options)
	must.NoError(t, c.PutVariable(t.Context(), "app", map[string]string{"value": "one"}))
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	task := scenario.RunJob(t, client, scenario.Readers("app", "app")[0])

	beforeCut := time.Now()
	c.ServerLinks().Refuse()
	scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamDown, structs.KindNomad))
	noticed := time.Now()
	if options.ACLs {
		// Stock Nomad holds a call for 5 s before it gives up on the servers.
		asked := time.Now()
		must.ErrorContains(t, client.Call(t.Context(), "GET", "/v1/allocation/"+task.AllocID, nil, nil), "unreachable")
		must.Less(t, 4*time.Second, time.Since(asked))
		out, err := client.Nomad(t.Context(), "alloc", "status", task.AllocID[:8])
		must.NoError(t, err)
		must.Eq(t, 1, out.ExitCode)
		must.RegexMatch(t, regexp.MustCompile("Nomad servers unreachable for \\d+s.*`holdover alloc status"), out.Stderr)
	} else {
		scenario.Eventually(t, scenario.Patience, scenario.AllocStatusShows(t, client.Nomad, task, serversStaleEvent))
		must.NoError(t, client.Restart(t.Context(), syscall.SIGKILL))
		scenario.Eventually(t, scenario.Patience, scenario.AllocStatusShows(t, client.Nomad, task, serversStaleEvent))
		// Neither another node's allocation nor the cluster's list is made up.
		for _, path := range []string{"/v1/allocations", "/v1/allocation/00000000-0000-0000-0000-000000000000"} {
			must.ErrorContains(t, client.Call(t.Context(), "GET", path, nil, nil), "unreachable")
		}
	}
	scenario.Eventually(t, scenario.Patience, scenario.ServersSayAlloc(t, "unknown", task))
	scenario.Eventually(t, scenario.Patience, scenario.Logged(client, "task is stale")) // a shorter outage is a blip, and has no events

	least := time.Since(noticed)
	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamRecovering, structs.KindNomad))
	most := time.Since(beforeCut)
	scenario.Eventually(t, scenario.Patience, scenario.ServersHaveEvent(t, structs.EventFresh, task), scenario.ServersSayAlloc(t, "running", task))
	const over = `Nomad servers unreachable for (\w+), until`
	scenario.Eventually(t, scenario.Patience, scenario.AllocStatusShows(t, c.Nomad, task, serversStaleEvent, "Fresh: "+over), scenario.NodeStatusShows(t, c, client, over), scenario.Running(1, task))

	events, err := scenario.ShownTaskEvents(t, c.Nomad, task)
	must.NoError(t, err)
	length, err := time.ParseDuration(regexp.MustCompile(over).FindStringSubmatch(fmt.Sprint(events))[1])
	must.NoError(t, err)
	must.Between(t, least-time.Second, length, most+time.Second)
	must.StrContains(t, strings.Join(events, "\n"), "Started: Task started by client")
}
