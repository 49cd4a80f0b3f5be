package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	waitLimit    = 2 * time.Minute
	pollInterval = 50 * time.Millisecond
)

// An Agent is the process behind a Server, Vault, Consul or Client. Its ports,
// directory and log last across restarts.
type Agent struct {
	Name string
	Dir  string

	mu     sync.Mutex
	run    *agentRun // the latest
	frozen bool
}

type agentRun struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

func (c *Cluster) newAgent(name string) (*Agent, error) {
	a := &Agent{Name: name, Dir: filepath.Join(c.Dir, name)}
	if err := os.Mkdir(a.Dir, 0o755); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.agents = append(c.agents, a)
	return a, nil
}

// DataDir returns the agent's data directory.
func (a *Agent) DataDir() string { return filepath.Join(a.Dir, "data") }

// LogPath returns the file that takes the output of all of the agent's runs.
func (a *Agent) LogPath() string { return filepath.Join(a.Dir, "agent.log") }

// Log returns the output of all of the agent's runs.
func (a *Agent) Log() string { return readFile(a.LogPath()) }

// LogTail returns the last lines of Log.
func (a *Agent) LogTail(lines int) string {
	all := strings.Split(strings.TrimSpace(a.Log()), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

// PID returns the process that we started (Holdover, if it wraps Nomad), or 0
// if it is not running.
func (a *Agent) PID() int {
	run := a.latest()
	if run == nil {
		return 0
	}
	select {
	case <-run.exited:
		return 0
	default:
		return run.cmd.Process.Pid
	}
}

// Running reports whether the process exists. It may be frozen.
func (a *Agent) Running() bool { return a.PID() != 0 }

// Signal sends a signal to the process alone.
func (a *Agent) Signal(signal syscall.Signal) error {
	run := a.latest()
	if run == nil {
		return os.ErrProcessDone
	}
	return run.cmd.Process.Signal(signal)
}

// Freeze suspends the process: connections to it open, and get no answer.
func (a *Agent) Freeze() error { return a.setFrozen(true, syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (a *Agent) Thaw() error { return a.setFrozen(false, syscall.SIGCONT) }

// Stop sends the signal and waits for the process to exit. Stopping a stopped
// agent does nothing.
func (a *Agent) Stop(ctx context.Context, signal syscall.Signal) error {
	if err := a.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("stopping %s: %w", a.Name, err)
	}
	_ = a.Thaw() // a frozen process handles no signal; a dead one needs no thaw
	_, err := a.Wait(ctx)
	return err
}

// Wait waits for the process to exit and returns its exit code, which is -1
// if a signal killed it.
func (a *Agent) Wait(ctx context.Context) (int, error) {
	run := a.latest()
	if run == nil {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	select {
	case <-run.exited:
		return run.cmd.ProcessState.ExitCode(), nil
	case <-ctx.Done():
		return 0, fmt.Errorf("waiting for %s to exit: %w", a.Name, ctx.Err())
	}
}

func (a *Agent) latest() *agentRun {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.run
}

func (a *Agent) setFrozen(frozen bool, signal syscall.Signal) error {
	a.mu.Lock()
	a.frozen = frozen
	a.mu.Unlock()
	return a.Signal(signal)
}

func (a *Agent) responsive() bool {
	running := a.Running()
	a.mu.Lock()
	defer a.mu.Unlock()
	return running && !a.frozen
}

// launch starts the process and returns without waiting for it.
func (a *Agent) launch(env []string, program string, args ...string) error {
	if a.Running() {
		return fmt.Errorf("%s is already running", a.Name)
	}
	// A file, not a pipe: executors inherit it and outlive the agent.
	log, err := os.OpenFile(a.LogPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command(program, args...)
	cmd.Dir = a.Dir
	cmd.Env = append(baseEnv(a.Dir), env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of Ctrl-C's reach
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting %s: %w", a.Name, err)
	}
	run := &agentRun{cmd: cmd, exited: make(chan struct{})}
	go func() {
		defer close(run.exited)
		_ = cmd.Wait() // Wait reports the exit code
	}()

	a.mu.Lock()
	defer a.mu.Unlock()
	a.run, a.frozen = run, false
	return nil
}

// await polls until check passes, and gives up at once if the process exits.
func (a *Agent) await(ctx context.Context, what string, check func(context.Context) error) error {
	exited := false
	err := poll(ctx, a.Name+" to "+what, func(ctx context.Context) error {
		if exited = !a.Running(); exited {
			return nil
		}
		return check(ctx)
	})
	if exited {
		return fmt.Errorf("%s exited before it could %s:\n%s", a.Name, what, a.LogTail(20))
	}
	return err
}

// poll calls check until it passes. The error carries check's last complaint.
func poll(ctx context.Context, what string, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	var last error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w: %w", what, ctx.Err(), last)
		}
	}
}

// baseEnv inherits only PATH, so that a developer's own NOMAD_*, VAULT_* and
// proxy variables cannot lead an agent to a real cluster.
func baseEnv(dir string) []string {
	return []string{
		ownerVariable + "=" + dir,
		"PATH=" + os.Getenv("PATH"),
		"HOME=" + dir,
		"TMPDIR=" + dir,
		// Holdover's default key goes to neither this machine's folders nor its TPM.
		"XDG_STATE_HOME=" + stateHome(dir),
		"HOLDOVER_TPM=none",
		"CHECKPOINT_DISABLE=1",
	}
}

func stateHome(dir string) string { return filepath.Join(dir, "state") }

// readFile returns "" for a file that is not there.
func readFile(path string) string {
	content, _ := os.ReadFile(path)
	return string(content)
}
