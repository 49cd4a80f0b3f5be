package operate

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// operateThroughTheRelay does what an operator does to a running task, before
// and after an outage. The client must have UnreachableHTTP, so that the
// servers' only way to it is back through the relay.
func operateThroughTheRelay(t *testing.T, c *cluster.Cluster, client *cluster.Client) {
	task := scenario.RunJob(t, client, cluster.Job{Name: "operated", Logs: true, Templates: scenario.Templates("from a file"), Edit: func(job *api.Job) {
		config := job.TaskGroups[0].Tasks[0].Config
		config["args"] = []string{"-c", "echo from the log; exec /bin/sh " + config["args"].([]string)[0]}
	}})
	prints := func(want string, args ...string) scenario.Condition {
		return func() error {
			out, err := c.Nomad(t.Context(), args...)
			if err == nil && (out.ExitCode != 0 || !strings.Contains(out.Stdout, want)) {
				return fmt.Errorf("nomad %v exited %d and printed %q, want %q", args, out.ExitCode, out, want)
			}
			return err
		}
	}
	operate := func(starts int) {
		t.Helper()
		scenario.Eventually(t, scenario.Patience, prints("from the log", "alloc", "logs", task.AllocID))
		must.NoError(t, scenario.FirstBroken([]scenario.Condition{
			prints(task.AllocID, "alloc", "exec", "-i=false", "-t=false", task.AllocID, "/bin/sh", "-c", "echo $NOMAD_ALLOC_ID"),
			prints("from a file", "alloc", "fs", task.AllocID, "app/local/0.txt"),
			prints("0.txt", "alloc", "fs", task.AllocID, "app/local"),
			prints(`"Uptime"`, "operator", "api", "/v1/client/stats?node_id="+client.NodeID()),
			prints(`"ResourceUsage"`, "operator", "api", "/v1/client/allocation/"+task.AllocID+"/stats"),
			prints("", "alloc", "restart", task.AllocID),
		}))
		scenario.Eventually(t, scenario.Patience, scenario.Running(starts, task), func() error {
			state, err := task.State(t.Context())
			if err == nil && (state.State != "running" || int(state.Restarts) != starts-1) {
				return fmt.Errorf("the servers have it %s with %d restarts", state.State, state.Restarts)
			}
			return err
		})
		mustStreamEvents(t, client, fmt.Sprint("announced-", starts))
	}

	operate(2)
	c.ServerLinks().Refuse()
	scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamDown, structs.KindNomad))
	c.ServerLinks().Flow()
	operate(3)
}

// mustStreamEvents asks the client's own API, which streams from a server, and
// waits for an event that happens only after the stream is open.
func mustStreamEvents(t *testing.T, client *cluster.Client, pool string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), scenario.Patience)
	defer cancel()
	stream, err := client.API.EventStream().Stream(ctx, map[api.Topic][]string{api.TopicNodePool: {"*"}}, 0, nil)
	must.NoError(t, err)
	_, err = client.API.NodePools().Register(&api.NodePool{Name: pool}, nil)
	must.NoError(t, err)
	for batch := range stream {
		must.NoError(t, batch.Err)
		for _, event := range batch.Events {
			if event.Key == pool {
				return
			}
		}
	}
	t.Fatalf("the event stream ended without %s", pool)
}
