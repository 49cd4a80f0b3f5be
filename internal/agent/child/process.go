// Package child runs stock Nomad so that, seen from a terminal or from systemd,
// it behaves as if it ran alone: signals reach it once, its notifications and
// exit code become ours, and it does not outlive us.
package child

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/hashicorp/go-hclog"
)

// Process describes one run of Nomad.
type Process struct {
	Path string
	Args []string // without the program's name: "agent", …
	Env  []string // nil: our own

	// RuntimeDir is a private directory for the socket that Nomad notifies.
	RuntimeDir string

	Log hclog.Logger

	// Started, if set, is told of Nomad's process.
	Started func(pid int)

	// Reload, if set, is called for a SIGHUP before Nomad gets it. If it fails,
	// Nomad is not told, and so keeps its configuration.
	Reload func() error

	// Reloaded tells of a reload that Nomad made by itself. It is made again, as
	// for a SIGHUP.
	Reloaded <-chan struct{}

	// Stopping, if set, is called once, right after the first SIGINT or SIGTERM
	// was forwarded. Further signals wait for it, as they do for Reload.
	Stopping func()

	// Kill, once closed, has Nomad killed, unless it is stopping already. A signal
	// that it can catch might have it drain the node.
	Kill <-chan struct{}
}

// ErrKilled is Run's error after Kill, unless a signal asked us to stop too.
var ErrKilled = errors.New("nomad was killed on request")

// Run starts Nomad and returns its exit code, or 128+n if signal n killed it.
// It sets no deadline, since a drain on shutdown may take hours. The error is
// for a Nomad that could not be run, and comes with exit code 1.
func (p Process) Run() (exitCode int, err error) {
	if p.Log == nil {
		p.Log = hclog.NewNullLogger()
	}

	// The socket is opened without systemd too: READY=1 is the only sign that
	// Nomad can take a SIGHUP.
	notify, err := listenNotify(p.RuntimeDir, p.Log)
	if err != nil {
		return 1, err
	}
	defer notify.close()

	signals, release := catchSignals()
	defer release()

	cmd := exec.Command(p.Path, p.Args...)
	cmd.Env = p.Env
	cmd.Env = append(cmd.Environ(), notifySocketEnv+"="+notify.address) // the last value wins
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		// In our process group Nomad would see Ctrl-C twice, which aborts a
		// graceful leave. In a mere background group the terminal would stop it
		// for reading, or for writing under tostop. A session has neither fault.
		Setsid: true,
		// A signal that Nomad can catch might start a drain with the relays gone.
		Pdeathsig: syscall.SIGKILL,
	}

	exited, err := start(cmd)
	if err != nil {
		return 1, fmt.Errorf("starting Nomad: %w; name a working binary with -nomad-bin", err)
	}
	if p.Started != nil {
		p.Started(cmd.Process.Pid)
	}
	ready := notify.relay(cmd.Process.Pid)

	f := forwarder{Process: p, nomad: cmd.Process, ready: ready, reloadDue: takeEarlyReload()}
	kill, killed := p.Kill, false
	for {
		select {
		case sig := <-signals:
			f.handle(sig)
		case <-p.Reloaded:
			if !f.stopping {
				p.Log.Info("Nomad has reloaded by itself, and its files have changed; reloading them")
				f.hangUp()
			}
		case <-ready:
			ready = nil
			f.becameReady()
		case <-kill:
			if kill, killed = nil, !f.stopping; killed {
				f.send(syscall.SIGKILL)
			}
		case err := <-exited:
			if killed {
				// From here on a signal ends this process, and so is not lost.
				for release(); len(signals) > 0; {
					f.handle(<-signals)
				}
				if f.stopping {
					return 0, nil
				}
				return 1, ErrKilled
			}
			if cmd.ProcessState == nil {
				return 1, fmt.Errorf("waiting for Nomad: %w", err)
			}
			return exitCodeOf(cmd.ProcessState, p.Log), nil
		}
	}
}

// start runs cmd from a thread that lives as long as cmd does: Linux sends the
// parent-death signal when the forking thread ends, and Go may retire threads.
func start(cmd *exec.Cmd) (exited <-chan error, err error) {
	started, done := make(chan error), make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			done <- cmd.Wait()
		}
	}()
	return done, <-started
}

func exitCodeOf(state *os.ProcessState, log hclog.Logger) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		log.Error("Nomad was killed by a signal", "signal", status.Signal())
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}
