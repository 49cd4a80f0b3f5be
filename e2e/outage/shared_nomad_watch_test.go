package outage

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Any task can lead a shared watch. Of the two that lose their permission, at least one follows.
func TestTasksThatShareANomadWatchCatchUpAndKeepTheirOwnPermissions(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{ACLs: true, ServerHCL: scenario.LongGrace})
	scenario.PutVariable(t, c, "app", "one")
	const wait = time.Second
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.QuickProbes + "\nblock_query_wait = \"1s\""})
	follower := func(name string) cluster.Job { return scenario.Followers(name, "app")[0] }
	tasks := scenario.RunJobs(t, client, follower("a"), follower("b"), follower("c"))
	allowed, others := tasks[0], tasks[1:]

	for value, cut := range map[string]func(){"refused": c.Links().Refuse, "silent": c.Links().Stall} {
		cut()
		scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateStale, tasks...))
		scenario.PutVariable(t, c, "app", value)
		c.Links().FlowNewOnly()
		scenario.Eventually(t, scenario.Patience, scenario.Rendered(value, tasks...), scenario.TasksAre(t, client, structs.StateFresh, tasks...))
	}
	scenario.PutVariable(t, c, "app", "two")
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("two", tasks...))

	// A lost permission shows although nothing changes.
	mend := deletePolicies(t, c, "b", "c")
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateDenied, others...), scenario.TasksAre(t, client, structs.StateFresh, allowed))
	mend()
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateFresh, tasks...))

	// The servers check a watch only as it begins, so those that are under way must end first.
	deletePolicies(t, c, "b", "c")
	scenario.Consistently(t, 3*wait, scenario.Rendered("two", tasks...))
	scenario.PutVariable(t, c, "app", "three")
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("three", allowed), scenario.TasksAre(t, client, structs.StateDenied, others...))
	scenario.Consistently(t, 2*wait, scenario.Rendered("two", others...), scenario.Running(1, tasks...))
}

// deletePolicies takes away the Nomad policies of scenario.Readers, and returns a way to give them back.
func deletePolicies(t *testing.T, c *cluster.Cluster, prefixes ...string) (mend func()) {
	var policies []*api.ACLPolicy
	for _, prefix := range prefixes {
		policy, _, err := c.API().ACLPolicies().Info(prefix+"-nomad", nil)
		must.NoError(t, err)
		_, err = c.API().ACLPolicies().Delete(policy.Name, nil)
		must.NoError(t, err)
		policies = append(policies, policy)
	}
	return func() {
		for _, policy := range policies {
			_, err := c.API().ACLPolicies().Upsert(policy, nil)
			must.NoError(t, err)
		}
	}
}
