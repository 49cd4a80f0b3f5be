package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/hashicorp/nomad/api"
)

// script is every task's program. Its records lie beside it, where Nomad's
// garbage collection cannot reach them. The PID goes last, so a start that can
// be seen is complete. Reading a silent FIFO idles without a child process.
const script = `here=${0%/*}
record=$here/$NOMAD_ALLOC_ID.$NOMAD_TASK_NAME
for signal in HUP USR1 USR2; do
	trap "echo SIG$signal >>'$record.signals'" $signal
done
trap 'exit 0' INT TERM
cat /proc/$$/environ >"$record.$$.env"
echo "started as $$"
echo $$ >>"$record.starts"
while [ -p "$here/idle" ]; do read -r _ <>"$here/idle"; done
`

func (c *Cluster) recordsDir() string { return filepath.Join(c.Dir, "tasks") }

// TaskScript returns the shell script that a Job runs, for other drivers to run.
func (c *Cluster) TaskScript() string { return filepath.Join(c.recordsDir(), "task.sh") }

func (c *Cluster) prepareTasks() error {
	return errors.Join(
		os.Mkdir(c.recordsDir(), 0o755),
		os.WriteFile(c.TaskScript(), []byte(script), 0o644),
		syscall.Mkfifo(filepath.Join(c.recordsDir(), "idle"), 0o600),
	)
}

// A Task is one task of one allocation. Methods that take no context ask
// neither the servers nor the client, so they work in any outage.
type Task struct {
	JobID, AllocID, Name string

	client *Client
	dests  []string
}

// A TaskStart is one start of a task's process.
type TaskStart struct {
	PID int
	Env map[string]string
}

func (c *Client) newTask(job *api.Job, alloc *api.AllocationListStub, spec *api.Task) *Task {
	task := &Task{JobID: *job.ID, AllocID: alloc.ID, Name: spec.Name, client: c}
	for _, template := range spec.Templates {
		task.dests = append(task.dests, *template.DestPath)
	}
	return task
}

// String names the task in messages.
func (t *Task) String() string { return fmt.Sprintf("%s/%s (%.8s)", t.JobID, t.Name, t.AllocID) }

// Starts returns every start so far, oldest first.
func (t *Task) Starts() []TaskStart {
	var starts []TaskStart
	for _, field := range strings.Fields(t.record("starts")) {
		pid, _ := strconv.Atoi(field) // written by the script
		start := TaskStart{PID: pid, Env: map[string]string{}}
		for entry := range strings.SplitSeq(t.record(field+".env"), "\x00") {
			if key, value, ok := strings.Cut(entry, "="); ok {
				start.Env[key] = value
			}
		}
		starts = append(starts, start)
	}
	return starts
}

// PID returns that of the latest start, alive or not, or 0 before the first.
func (t *Task) PID() int { return t.latest().PID }

// Env returns a variable of the latest start's environment.
func (t *Task) Env(key string) string { return t.latest().Env[key] }

// Alive reports whether the latest start is in the process table.
func (t *Task) Alive() bool { return owns(t.client.Dir, t.PID()) }

// Signals returns the SIGHUP, SIGUSR1 and SIGUSR2 received, over all starts.
func (t *Task) Signals() []string { return strings.Fields(t.record("signals")) }

// Crash kills the task's process.
func (t *Task) Crash() error {
	pid := t.PID()
	if !owns(t.client.Dir, pid) {
		return fmt.Errorf("task %s is not running", t)
	}
	return syscall.Kill(pid, syscall.SIGKILL)
}

// Dir returns the task's directory, which holds local/ and secrets/.
func (t *Task) Dir() string { return filepath.Join(t.client.DataDir(), "alloc", t.AllocID, t.Name) }

// RenderedPath returns the file of the template with this index.
func (t *Task) RenderedPath(index int) string { return filepath.Join(t.Dir(), t.dests[index]) }

// Rendered returns the content of that file, or "" if there is none.
func (t *Task) Rendered(index int) string { return readFile(t.RenderedPath(index)) }

// State returns the servers' view of the task, with its events. It is empty
// until the client has reported one.
func (t *Task) State(ctx context.Context) (*api.TaskState, error) {
	alloc, err := t.Allocation(ctx)
	if err != nil {
		return nil, err
	}
	if state := alloc.TaskStates[t.Name]; state != nil {
		return state, nil
	}
	return &api.TaskState{}, nil
}

// Allocation returns the servers' view of the task's allocation.
func (t *Task) Allocation(ctx context.Context) (*api.Allocation, error) {
	alloc, _, err := t.client.cluster.API().Allocations().Info(t.AllocID, queryOptions(ctx))
	return alloc, err
}

// WaitStarted waits until the task is alive and the servers know it, so that a
// cut which follows finds a running task everywhere. It gives up, with the
// task's events, as soon as the task fails.
func (t *Task) WaitStarted(ctx context.Context) error {
	var failure error
	err := poll(ctx, "task "+t.String()+" to start", func(ctx context.Context) error {
		state, err := t.State(ctx)
		if err != nil || state.State == "running" && t.Alive() {
			return err
		}
		var events strings.Builder
		for _, event := range state.Events {
			fmt.Fprintf(&events, "\n  %s: %s", event.Type, event.DisplayMessage)
		}
		if state.Failed {
			failure = fmt.Errorf("task %s failed:%s", t, &events)
			return nil
		}
		return fmt.Errorf("it is %q%s", state.State, &events)
	})
	return errors.Join(err, failure)
}

func (t *Task) latest() TaskStart {
	starts := t.Starts()
	if len(starts) == 0 {
		return TaskStart{}
	}
	return starts[len(starts)-1]
}

func (t *Task) record(kind string) string {
	return readFile(filepath.Join(t.client.cluster.recordsDir(), t.AllocID+"."+t.Name+"."+kind))
}
