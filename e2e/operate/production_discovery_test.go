//go:build full

package operate

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestFullFindingServers(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{})
	server := c.Servers[0].Link.Addr()
	local, err := cluster.NewLink("127.0.0.1:0", server)
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, local.Close()) })

	programs := t.TempDir()
	const provider = "provider=standin secret_key=hunter2"
	scenario.WriteShellProgram(t, programs, "discover", fmt.Sprintf(`[ "$*" = "-q addrs %s" ] && echo %s`, provider, server))
	// It fails at first, as a cloud's API may while a node boots.
	script := scenario.WriteShellProgram(t, programs, "servers", `[ -e "$0.asked" ] && echo "$1" || { touch "$0.asked"; exit 1; }`)

	// Each has a new node, which remembers no server.
	var client *cluster.Client
	for _, entry := range []string{server, strings.Replace(local.Addr(), "127.0.0.1", "localhost", 1), provider, "exec=" + script + " " + server} {
		client = scenario.StartHoldover(t, c, cluster.ClientOptions{
			Join: cluster.JoinNone,
			HCL:  fmt.Sprintf("client {\n server_join {\n retry_join = [%q]\n retry_interval = \"1s\"\n retry_max = 1\n }\n}", entry),
			Env:  []string{"PATH=" + programs + ":" + os.Getenv("PATH")},
		})
		mustKnowOnlyTheRelay(t, client)
		must.StrNotContains(t, client.Log(), "hunter2")
		must.NoError(t, client.Stop(ctx, syscall.SIGKILL))
	}

	scenario.WriteShellProgram(t, programs, "servers", "exit 1")
	must.NoError(t, client.Start(ctx))
	scenario.Eventually(t, scenario.Patience, func() error {
		if got := scenario.UpstreamOfKind(t, client, structs.KindNomad).Address; got != server {
			return fmt.Errorf("the server in use is %q, want the remembered %s", got, server)
		}
		return nil
	})
	scenario.RunJob(t, client, cluster.Job{Name: "web"})
}

func mustKnowOnlyTheRelay(t *testing.T, client *cluster.Client) {
	t.Helper()
	known, err := client.API.Agent().Servers()
	must.NoError(t, err)
	must.Eq(t, []string{scenario.UpstreamOfKind(t, client, structs.KindNomad).Listen}, known)
}

func TestFullEscapeIsAnnounced(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{ShortHeartbeats: true})
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	warns := func(want bool) scenario.Condition {
		return func() error {
			status, err := scenario.ReadStatus(t, client)
			if got := slices.ContainsFunc(status.Warnings, func(w structs.Warning) bool { return w.Code == "escaped" }); err == nil && got != want {
				return fmt.Errorf("status warns of an escape: %t", got)
			}
			return err
		}
	}
	must.NoError(t, warns(false)())

	must.NoError(t, client.API.Agent().SetServers([]string{c.Servers[0].Link.Addr()}))
	scenario.Eventually(t, scenario.Patience, warns(true), loggedTimes(client, 1, "ESCAPED"))

	must.NoError(t, client.Restart(t.Context(), syscall.SIGTERM))
	scenario.RunJob(t, client, cluster.Job{Name: "web"})
	mustKnowOnlyTheRelay(t, client)
	must.NoError(t, warns(false)())
}
