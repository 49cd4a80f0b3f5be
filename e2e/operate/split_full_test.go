//go:build full

package operate

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/programs"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestFullSplitKeepsTheNodeAndItsTasks(t *testing.T) {
	t.Parallel()
	splitAndGoBack(t, cluster.Options{Vault: true, TLS: true, ACLs: true}, "", syscall.SIGINT)
}

func TestFullSplitOfAnAgentThatDrains(t *testing.T) {
	t.Parallel()
	const drains = "leave_on_interrupt = true\nclient {\n drain_on_shutdown { deadline = \"1s\" }\n}\n"
	splitAndGoBack(t, cluster.Options{Vault: true, Nomad: programs.Nomad19}, drains, syscall.SIGKILL)
}

// splitAndGoBack stands in for systemd, and runs the commands of the written drop-ins.
func splitAndGoBack(t *testing.T, options cluster.Options, hcl string, stop syscall.Signal) {
	c, ctx := scenario.StartCluster(t, options), t.Context()
	server := c.Servers[0]
	node, err := server.AddClient(ctx, cluster.ClientOptions{Holdover: scenario.HoldoverBinary(t), NoStaleOK: true, HCL: hcl})
	must.NoError(t, err)
	scenario.PutVaultValue(t, c, "one")
	setVariable := func(value string) {
		must.NoError(t, c.PutVariable(ctx, "nomad/jobs/web", map[string]string{"value": value}))
	}
	setVariable("one")
	tasks := scenario.RunJobs(t, node, scenario.Readers("shop", "app")[2], cluster.Job{
		Name: "web", Services: []string{"web"},
		Templates: []cluster.Template{{Text: `{{ with nomadVar "nomad/jobs/web" }}{{ .value }}{{ end }}`, ChangeMode: "noop"}},
	})
	web, id, originals := tasks[1], node.NodeID(), contentsOf(t, server.ConfigDir())

	must.StrContains(t, scenario.Holdover(t, node, "config", "validate", server.ConfigDir()).Stderr, "holdover config split")
	port, err := c.ReservePort()
	must.NoError(t, err)
	out := filepath.Join(c.Dir, "split")
	result := scenario.Holdover(t, node, "config", "split", "-out", out, fmt.Sprint("-client-port=", port), server.ConfigDir())
	must.Zero(t, result.ExitCode, must.Sprint(result))
	must.Eq(t, originals, contentsOf(t, server.ConfigDir()))
	must.Eq(t, stop == syscall.SIGKILL, strings.Contains(result.Stdout, "stay.conf"))

	must.NoError(t, server.Stop(ctx, stop))
	must.NoError(t, node.Detach(port))
	must.NoError(t, server.Exec(execStart(t, out, "server.conf")...))
	_, err = c.Leader(ctx)
	must.NoError(t, err)
	must.NoError(t, node.Exec(execStart(t, out, "holdover.conf")...))
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, node, structs.StateFresh, tasks...))
	setVariable("two")
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("two", web), scenario.Running(1, tasks...))

	nodes, _, err := c.API().Nodes().List(nil)
	must.NoError(t, err)
	must.Len(t, 1, nodes)
	after, err := node.Node(ctx)
	must.NoError(t, err)
	must.Eq(t, []string{id, "ready", "eligible", "true"}, []string{nodes[0].ID, after.Status, after.SchedulingEligibility, after.Meta[structs.NodeMetaStaleOK]})
	must.Eq(t, fmt.Sprint("127.0.0.1:", port), after.HTTPAddr)
	for endpoint, role := range map[*cluster.Endpoint]string{server.Endpoint: "server", node.Endpoint: "client"} {
		var health map[string]struct{ OK bool }
		must.NoError(t, endpoint.Call(ctx, http.MethodGet, "/v1/agent/health", nil, &health))
		must.Eq(t, map[string]struct{ OK bool }{role: {true}}, health)
	}

	// What it was all for. Stock Nomad would kill the task in 2 s.
	must.NoError(t, server.Stop(ctx, syscall.SIGKILL))
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, node, structs.StateStale, web))
	scenario.Consistently(t, 6*time.Second, scenario.Running(1, tasks...))

	// At boot, systemd starts the client before the server has a leader.
	must.NoError(t, node.Stop(ctx, stop))
	slowElection := filepath.Join(out, "server", "99-slow.hcl")
	must.NoError(t, os.WriteFile(slowElection, []byte("server { raft_multiplier = 5 }"), 0o600))
	must.NoError(t, server.Exec(execStart(t, out, "server.conf")...))
	scenario.Eventually(t, scenario.Patience, func() error { return server.Call(ctx, http.MethodGet, "/v1/status/leader?stale", nil, nil) })
	must.NoError(t, node.Exec(execStart(t, out, "holdover.conf")...))
	_, err = c.Leader(ctx)
	must.NoError(t, err)
	setVariable("three")
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("three", web), scenario.Running(1, tasks...))

	must.NoError(t, node.Stop(ctx, stop))
	must.NoError(t, node.Exec(execStart(t, out, "client.conf")...))
	setVariable("four")
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("four", web), scenario.Running(1, tasks...))
	must.Eq(t, id, node.NodeID())
}

// execStart returns a drop-in's command, with the folder's configurations in place of the installed ones.
func execStart(t *testing.T, folder, dropIn string) []string {
	t.Helper()
	unit := contentsOf(t, filepath.Join(folder, "systemd"))[dropIn]
	_, command, found := strings.Cut(unit, "ExecStart=\nExecStart=")
	must.True(t, found)
	command, _, _ = strings.Cut(command, "\n")
	return strings.Fields(strings.NewReplacer("/etc/nomad-server.d", folder+"/server", "/etc/nomad-client.d", folder+"/client").Replace(command))
}

func contentsOf(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must.NoError(t, err)
	contents := map[string]string{}
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		must.NoError(t, err)
		contents[entry.Name()] = string(content)
	}
	return contents
}
