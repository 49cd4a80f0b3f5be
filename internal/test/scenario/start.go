package scenario

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// LongGrace keeps a node connected through a test's outage. With the default, a
// slow run misses a heartbeat, and the servers then replace failed allocations.
const LongGrace = `server { heartbeat_grace = "2m" }`

// QuickProbes has a link that merely goes quiet noticed within 5 s.
const QuickProbes = `stale_probe_interval = "1s"`

const StaleRebootOn = "stale_reboot = true"

// StartCluster waits for a slot, and starts a cluster that ends with the test.
func StartCluster(t *testing.T, options cluster.Options) *cluster.Cluster {
	t.Helper()
	TakeSlot(t)
	options.Race = *raceAgent
	c, err := cluster.Start(t.Context(), options)
	must.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			reportLogs(t, c)
		}
		must.NoError(t, c.Close())
	})
	return c
}

func reportLogs(t *testing.T, c *cluster.Cluster) {
	dir := t.ArtifactDir()
	for _, agent := range c.Agents() {
		t.Logf("the end of %s's log:\n%s", agent.Name, agent.LogTail(40))
		if err := os.WriteFile(filepath.Join(dir, agent.Name+".log"), []byte(agent.Log()), 0o644); err != nil {
			t.Log(err)
		}
	}
}

// StartClient adds a ready client, which is stock unless the options say
// otherwise.
func StartClient(t *testing.T, c *cluster.Cluster, options cluster.ClientOptions) *cluster.Client {
	t.Helper()
	client, err := c.StartClient(t.Context(), options)
	must.NoError(t, err)
	return client
}

// StartHoldover adds a ready client under Holdover, built from this tree.
func StartHoldover(t *testing.T, c *cluster.Cluster, options cluster.ClientOptions) *cluster.Client {
	t.Helper()
	options.Holdover = HoldoverBinary(t)
	return StartClient(t, c, options)
}

func HoldoverBinary(t *testing.T) string {
	t.Helper()
	path, err := cluster.BuildHoldover(t.Context())
	must.NoError(t, err)
	return path
}

// WriteShellProgram writes an executable script, and returns its path.
func WriteShellProgram(t *testing.T, dir, name, body string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\n"+body+"\n"), 0o755))
	return path
}
