package operate

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

// unstartedHoldover adds a client whose options or files the test still changes.
func unstartedHoldover(t *testing.T, c *cluster.Cluster, options cluster.ClientOptions) *cluster.Client {
	t.Helper()
	options.Holdover = scenario.HoldoverBinary(t)
	client, err := c.NewClient(options)
	must.NoError(t, err)
	return client
}

func startUntilReady(t *testing.T, client *cluster.Client) {
	t.Helper()
	must.NoError(t, client.Start(t.Context()))
	must.NoError(t, client.WaitReady(t.Context()))
}

// loggedTimes holds if the agent's log has the text exactly that often.
func loggedTimes(client *cluster.Client, want int, text string) scenario.Condition {
	return func() error {
		if got := strings.Count(client.Log(), text); got != want {
			return fmt.Errorf("the log has %q %d times, want %d", text, got, want)
		}
		return nil
	}
}

// nomadAgentsOn returns the PIDs of the node's `nomad agent` processes.
func nomadAgentsOn(client *cluster.Client) (pids []int) {
	for _, pid := range client.Processes() {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		if args := strings.Split(string(line), "\x00"); len(args) > 1 && filepath.Base(args[0]) == "nomad" && args[1] == "agent" {
			pids = append(pids, pid)
		}
	}
	return pids
}
