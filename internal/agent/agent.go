// Package agent wires Holdover's parts together, and runs stock Nomad behind
// them. It holds no rules of its own.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/nomad-holdover/holdover/internal/agent/child"
	"github.com/nomad-holdover/holdover/internal/agent/logging"
	"github.com/nomad-holdover/holdover/internal/agent/secretdirs"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/allocs"
	"github.com/nomad-holdover/holdover/internal/upstream/discovery"
	"github.com/nomad-holdover/holdover/internal/version"
)

// shutdownLead lets Nomad begin to shut down before the calls that would block
// that are released, so that it does not act on their replies.
const shutdownLead = time.Second

// Options are the agent's command line.
type Options struct {
	NomadBin       string
	MetricsAddress string
	Args           []string // for Nomad
}

// Run runs a node until Nomad exits, and returns Nomad's exit code. An error
// means that Nomad was not started.
func Run(opts Options) (exitCode int, err error) {
	child.IgnoreEarlyReload()
	cuts := takeCuts()
	nomad, config, err := load(opts)
	if err != nil {
		return 1, err
	}
	if turnedOff(config) {
		return 1, child.Exec(nomad, append([]string{"agent"}, config.ExecArgs()...), os.Environ())
	}
	if err := validate(config, nomad); err != nil {
		return 1, err
	}

	log := logging.New(config, os.Stdout)
	for _, warning := range config.Warnings {
		log.Warn(warning)
	}
	stopping, stop := context.WithCancel(context.Background())
	defer stop()
	n, err := openNode(stopping, config, log)
	if err != nil {
		return 1, err
	}
	// The relays stay open until Nomad has gone: it drains through them.
	defer func() {
		if n.close(); errors.Is(err, child.ErrKilled) {
			err = n.startAgain()
		}
	}()
	n.restart = &restart{opts: opts, due: make(chan struct{})}
	n.resumeDrill(cuts)
	if err := n.serveOperators(opts.MetricsAddress); err != nil {
		return 1, err
	}
	derived, err := n.derive(config)
	if err != nil {
		return 1, fmt.Errorf("cannot derive Nomad's configuration: %w", err)
	}
	follower := newFollower(opts.Args)
	if worker, err := follower.watch(derived.Reads); err != nil {
		log.Warn("a reload through Nomad's API will go unnoticed; send SIGHUP instead", "error", err)
	} else {
		n.run(worker)
	}
	for _, problem := range secretdirs.Restore(config.StateDir, config.AllocDir) {
		log.Warn("tasks' secrets may be written to the disk", "problem", problem)
	}
	if err := allocs.RereadSecrets(config.StateDir, n.reader.Node, secretdirs.Running); err != nil {
		log.Error("a task with a secret block may start without its values", "error", err)
	}
	tuneRuntime() // only now, since it would slow the loading of the cache
	n.start()

	waiting, release := signal.NotifyContext(stopping, syscall.SIGINT, syscall.SIGTERM)
	n.awaitDocker(waiting)
	stopped := waiting.Err() != nil
	if release(); stopped {
		return 0, nil
	}

	log.Info("starting Nomad behind the relays", "version", version.String(), "nomad", nomad)
	return child.Process{
		Path:       nomad,
		Args:       append([]string{"agent"}, derived.Args...),
		Env:        derived.Env,
		RuntimeDir: n.disk.socketDir,
		Log:        log,
		Reload: func() error {
			follower.note()
			for _, refresh := range n.onReload {
				refresh()
			}
			return n.reload(opts.Args, nomad)
		},
		Started:  func(pid int) { n.nomadPID.Store(int64(pid)) },
		Reloaded: follower.due,
		Stopping: func() { time.AfterFunc(shutdownLead, stop) },
		Kill:     n.restart.due,
	}.Run()
}

func load(opts Options) (nomad string, config *nomadconfig.Config, err error) {
	if nomad, err = child.Find(cmp.Or(opts.NomadBin, "nomad")); err == nil {
		config, err = nomadconfig.Load(opts.Args, os.Environ())
	}
	return nomad, config, err
}

func turnedOff(config *nomadconfig.Config) bool {
	return config.Settings.StaleOK != nil && !*config.Settings.StaleOK
}

func validate(config *nomadconfig.Config, nomad string) error {
	if err := (&discovery.Finder{Join: config.Join}).Check(); err != nil {
		return err
	}
	return config.Validate(context.Background(), nomad)
}

// tuneRuntime suits Go to a small guest on someone else's machine. A request is
// handed between several goroutines, which costs least on one thread, and most
// of the heap is parked queries, which need little room to grow into.
func tuneRuntime() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(25)
	}
}
