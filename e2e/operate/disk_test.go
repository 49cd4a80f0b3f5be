package operate

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// diskScenario is a node with a task on each upstream, whose disk a test harms.
type diskScenario struct {
	t       *testing.T
	cluster *cluster.Cluster
	client  *cluster.Client
	tasks   []*cluster.Task
	home    string
}

func startDiskScenario(t *testing.T) *diskScenario {
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
	scenario.PutEverywhere(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	return &diskScenario{t, c, client, scenario.RunJobs(t, client, scenario.Readers("app", "app")...), filepath.Join(client.DataDir(), "holdover")}
}

// restartAfter checks that Nomad starts on the harmed disk, that status says
// what is wrong, and that the cache fills again.
func (s *diskScenario) restartAfter(harm func(), code, text string) {
	s.t.Helper()
	must.NoError(s.t, s.client.Stop(s.t.Context(), syscall.SIGTERM))
	harm()
	must.NoError(s.t, s.client.Start(s.t.Context()))
	scenario.Eventually(s.t, scenario.Patience, s.warns(code, text), s.refilled(), scenario.Running(1, s.tasks...))
}

func (s *diskScenario) warns(code, text string) scenario.Condition {
	return func() error {
		status, err := scenario.ReadStatus(s.t, s.client)
		for _, w := range status.Warnings {
			if w.Code == code && strings.Contains(w.Message, text) && status.Cache.Durable == (code != "not-durable") {
				return nil
			}
		}
		return fmt.Errorf("no %s warning with %q in %+v (%w)", code, text, status, err)
	}
}

func (s *diskScenario) refilled() scenario.Condition {
	return func() error {
		// A token check and a preflight come with the three answers.
		status, err := scenario.ReadStatus(s.t, s.client)
		if err == nil && status.Cache.Entries < 5 {
			err = fmt.Errorf("the cache has %d entries", status.Cache.Entries)
		}
		return err
	}
}

// rideOut shows that the cache serves, from memory at least.
func (s *diskScenario) rideOut(restart bool) {
	s.t.Helper()
	s.cluster.Links().Refuse()
	if restart {
		// The status counts an answer a moment before it is on the disk, and its template has it.
		scenario.Consistently(s.t, 3*time.Second, scenario.Running(1, s.tasks...))
		must.NoError(s.t, s.client.Restart(s.t.Context(), syscall.SIGKILL))
	}
	scenario.Eventually(s.t, scenario.Patience, scenario.UpstreamsAre(s.t, s.client, structs.UpstreamDown, scenario.AllKinds...))
	scenario.Consistently(s.t, 5*time.Second, scenario.Running(1, s.tasks...))
	scenario.Eventually(s.t, scenario.Patience, scenario.TasksAre(s.t, s.client, structs.StateStale, s.tasks...))
	s.cluster.Links().Flow()
}

func TestADamagedCacheCostsOnlyItsContent(t *testing.T) {
	t.Parallel()
	s := startDiskScenario(t)
	eachFile := func(change func([]byte) []byte) func() {
		return func() {
			for _, name := range []string{"cache.db", "journal.db", "queue.db"} {
				data, err := os.ReadFile(filepath.Join(s.home, name))
				must.NoError(t, err)
				must.NoError(t, os.WriteFile(filepath.Join(s.home, name), change(data), 0o600))
			}
		}
	}
	metaPages, key := 2*os.Getpagesize(), s.client.HostKey()

	s.restartAfter(eachFile(func(data []byte) []byte { return data[:metaPages] }), "data-lost", "could not be used")
	s.restartAfter(eachFile(func(data []byte) []byte {
		_, _ = rand.NewChaCha8([32]byte{}).Read(data[metaPages:])
		return data
	}), "data-lost", "could not be used")
	s.restartAfter(func() { must.NoError(t, os.Remove(key)) }, "data-lost", "another key")
	aside, err := filepath.Glob(filepath.Join(s.home, "*.db.*"))
	must.NoError(t, err)
	must.Eq(t, []string{filepath.Join(s.home, "journal.db.aside")}, aside) // the others hold secrets
	s.rideOut(true)

	// Reading a pipe that nobody writes to hangs as a dead disk does.
	s.restartAfter(func() {
		must.NoError(t, os.Remove(key))
		must.NoError(t, syscall.Mkfifo(key, 0o600))
	}, "not-durable", "does not answer")
	s.rideOut(false)
}
