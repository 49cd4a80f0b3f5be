package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// patience bounds a wait whose length is not what the test is about. It is
// long because many clusters share few cores.
const patience = 90 * time.Second

// longGrace keeps a node connected through a test's outage. With the default, a
// slow run misses a heartbeat, and the servers then replace failed allocations.
const longGrace = `server { heartbeat_grace = "2m" }`

// quickProbes has a link that merely goes quiet noticed within 5 s.
const quickProbes = `stale_probe_interval = "1s"`

// blip is the staleness that sends no event.
const blip = 10 * time.Second

// startCluster starts a cluster that ends with the test.
func startCluster(t *testing.T, options cluster.Options) *cluster.Cluster {
	t.Helper()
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

// startClient adds a ready client, which is stock unless the options say
// otherwise.
func startClient(t *testing.T, c *cluster.Cluster, options cluster.ClientOptions) *cluster.Client {
	t.Helper()
	client, err := c.StartClient(t.Context(), options)
	must.NoError(t, err)
	return client
}

// startHoldover adds a ready client under Holdover, built from this tree.
func startHoldover(t *testing.T, c *cluster.Cluster, options cluster.ClientOptions) *cluster.Client {
	t.Helper()
	options.Holdover = holdoverBinary(t)
	return startClient(t, c, options)
}

func holdoverBinary(t *testing.T) string {
	t.Helper()
	path, err := cluster.BuildHoldover(t.Context())
	must.NoError(t, err)
	return path
}

// submitJob returns once the job is placed. Its task may never start.
func submitJob(t *testing.T, client *cluster.Client, job cluster.Job) *cluster.Task {
	t.Helper()
	task, err := client.Submit(t.Context(), job)
	must.NoError(t, err)
	return task
}

// runJob returns once the job's task runs.
func runJob(t *testing.T, client *cluster.Client, job cluster.Job) *cluster.Task {
	t.Helper()
	return runJobs(t, client, job)[0]
}

// runJobs starts the jobs side by side, and returns their tasks in order.
func runJobs(t *testing.T, client *cluster.Client, jobs ...cluster.Job) []*cluster.Task {
	t.Helper()
	tasks := make([]*cluster.Task, len(jobs))
	for i, job := range jobs {
		tasks[i] = submitJob(t, client, job)
	}
	for _, task := range tasks {
		must.NoError(t, task.WaitStarted(t.Context()))
	}
	return tasks
}

// templates makes a template of each text, which restarts its task on change.
func templates(texts ...string) []cluster.Template {
	list := make([]cluster.Template, len(texts))
	for i, text := range texts {
		list[i].Text = text
	}
	return list
}

// A condition returns nil if it holds, and otherwise says what it saw.
type condition = func() error

const conditionInterval = 100 * time.Millisecond

// eventually waits until all the conditions hold at once.
func eventually(t *testing.T, within time.Duration, conditions ...condition) {
	t.Helper()
	for deadline := time.Now().Add(within); ; time.Sleep(conditionInterval) {
		err := firstBroken(conditions)
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", within, err)
		}
	}
}

// consistently fails if any condition stops holding during the period.
func consistently(t *testing.T, period time.Duration, conditions ...condition) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(conditionInterval) {
		if err := firstBroken(conditions); err != nil {
			t.Fatalf("%s into %s: %v", time.Since(start).Round(conditionInterval), period, err)
		}
		if time.Since(start) >= period {
			return
		}
	}
}

func firstBroken(conditions []condition) error {
	for _, holds := range conditions {
		if err := holds(); err != nil {
			return err
		}
	}
	return nil
}

// running holds if each task is alive and has started exactly this often. With
// 1, it still has its first PID.
func running(starts int, tasks ...*cluster.Task) condition {
	return eachTask(tasks, func(task *cluster.Task) error {
		if got, alive := len(task.Starts()), task.Alive(); got != starts || !alive {
			return fmt.Errorf("has %d starts and alive=%t, want %d and alive", got, alive, starts)
		}
		return nil
	})
}

// dead holds if no task has a process.
func dead(tasks ...*cluster.Task) condition {
	return eachTask(tasks, func(task *cluster.Task) error {
		if task.Alive() {
			return fmt.Errorf("is alive as PID %d", task.PID())
		}
		return nil
	})
}

// rendered holds if the file of each task's first template has this content.
func rendered(want string, tasks ...*cluster.Task) condition {
	return eachTask(tasks, func(task *cluster.Task) error {
		if got := task.Rendered(0); got != want {
			return fmt.Errorf("has rendered %q, want %q", got, want)
		}
		return nil
	})
}

func eachTask(tasks []*cluster.Task, check func(*cluster.Task) error) condition {
	return func() error {
		for _, task := range tasks {
			if err := check(task); err != nil {
				return fmt.Errorf("task %s %w", task, err)
			}
		}
		return nil
	}
}
