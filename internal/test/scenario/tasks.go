package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// Running holds if each task is alive and has started exactly this often. With
// 1, it still has its first PID.
func Running(starts int, tasks ...*cluster.Task) Condition {
	return EachTask(tasks, func(task *cluster.Task) error {
		if got, alive := len(task.Starts()), task.Alive(); got != starts || !alive {
			return fmt.Errorf("has %d starts and alive=%t, want %d and alive", got, alive, starts)
		}
		return nil
	})
}

// Dead holds if no task has a process.
func Dead(tasks ...*cluster.Task) Condition {
	return EachTask(tasks, func(task *cluster.Task) error {
		if task.Alive() {
			return fmt.Errorf("is alive as PID %d", task.PID())
		}
		return nil
	})
}

// NeverStarted holds if no task has had a process or a rendered file.
func NeverStarted(tasks ...*cluster.Task) Condition {
	return EachTask(tasks, func(task *cluster.Task) error {
		if len(task.Starts()) > 0 || task.Rendered(0) != "" {
			return fmt.Errorf("has %d starts, and has rendered %q", len(task.Starts()), task.Rendered(0))
		}
		return nil
	})
}

// Rendered holds if the file of each task's first template has this content.
func Rendered(want string, tasks ...*cluster.Task) Condition {
	return EachTask(tasks, func(task *cluster.Task) error {
		if got := task.Rendered(0); got != want {
			return fmt.Errorf("has rendered %q, want %q", got, want)
		}
		return nil
	})
}

func EachTask(tasks []*cluster.Task, check func(*cluster.Task) error) Condition {
	return func() error {
		for _, task := range tasks {
			if err := check(task); err != nil {
				return fmt.Errorf("task %s %w", task, err)
			}
		}
		return nil
	}
}

func FilesAre(want map[string]string) Condition {
	return func() error {
		for path, content := range want {
			if got, err := os.ReadFile(path); err != nil || string(got) != content {
				return fmt.Errorf("%s has %q, want %q", path, got, content)
			}
		}
		return nil
	}
}

// LeaveTaskData puts a file in each task's local/, and returns the condition
// that all of them are still there.
func LeaveTaskData(t *testing.T, tasks ...*cluster.Task) Condition {
	t.Helper()
	files := map[string]string{}
	for _, task := range tasks {
		path := filepath.Join(task.Dir(), "local", "precious")
		files[path] = task.AllocID
		must.NoError(t, os.WriteFile(path, []byte(task.AllocID), 0o600))
	}
	return FilesAre(files)
}

func Crash(t *testing.T, tasks ...*cluster.Task) {
	t.Helper()
	for _, task := range tasks {
		must.NoError(t, task.Crash())
	}
}
