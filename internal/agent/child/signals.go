package child

import (
	"errors"
	"os"
	"os/signal"
	"syscall"
)

// Signal dispositions belong to the whole process, and so do these.
var (
	earlyReload = make(chan os.Signal, 1)
	brokenPipe  = make(chan os.Signal, 1) // never read
)

// IgnoreEarlyReload keeps SIGHUP and SIGPIPE from killing this process, from
// now on. A SIGHUP that comes before Run is acted on once Nomad is ready, since
// the configuration may have changed after we read it.
//
// The signals are caught, not ignored: Nomad and its tasks would inherit SIG_IGN.
func IgnoreEarlyReload() {
	signal.Notify(earlyReload, syscall.SIGHUP)
	signal.Notify(brokenPipe, syscall.SIGPIPE)
}

func takeEarlyReload() bool {
	select {
	case <-earlyReload:
		return true
	default:
		return false
	}
}

func catchSignals() (signals <-chan os.Signal, release func()) {
	// Apart from the others, so that a log with no reader cannot crowd them out.
	signal.Notify(brokenPipe, syscall.SIGPIPE)

	c := make(chan os.Signal, 32)
	signal.Notify(c, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT)
	return c, func() { signal.Stop(c) }
}

// forwarder decides what each of our signals means for Nomad.
type forwarder struct {
	Process
	nomad *os.Process

	ready     <-chan struct{} // closed once Nomad has installed its handlers
	reloadDue bool            // a SIGHUP came before that
	stopping  bool
}

func (f *forwarder) handle(sig os.Signal) {
	switch sig {
	case syscall.SIGHUP:
		f.hangUp()
	case syscall.SIGINT, syscall.SIGTERM:
		f.send(sig)
		if !f.stopping && f.Stopping != nil {
			f.Stopping()
		}
		f.stopping = true
	case syscall.SIGTSTP:
		// Ctrl-Z suspends both. Nomad leads its own session, where the kernel
		// discards SIGTSTP.
		f.send(syscall.SIGSTOP)
		if err := syscall.Kill(os.Getpid(), syscall.SIGSTOP); err != nil {
			f.send(syscall.SIGCONT)
		}
	default:
		f.send(sig)
	}
}

func (f *forwarder) becameReady() {
	if f.reloadDue && !f.stopping {
		f.hangUp()
	}
}

func (f *forwarder) hangUp() {
	select {
	case <-f.ready:
		f.reloadDue = false
	default:
		f.reloadDue = true
		f.Log.Info("Nomad is still starting; it will be reloaded once it is ready")
		return
	}
	// To a Nomad that is leaving, SIGHUP is no reload: it means "stop now".
	if !f.stopping && f.Reload != nil {
		if err := f.Reload(); err != nil {
			f.Log.Error("reload failed; the previous configuration stays in use", "error", err)
			notifyReloaded(f.Log)
			return
		}
	}
	f.send(syscall.SIGHUP)
}

func (f *forwarder) send(sig os.Signal) {
	if err := f.nomad.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
		f.Log.Error("could not pass a signal to Nomad", "signal", sig, "error", err)
	}
}
