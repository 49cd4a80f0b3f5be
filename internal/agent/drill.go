package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// A drill restarts the whole agent, not Nomad alone. The relays count on starting
// when Nomad does, and only a new process shows that the cache opens from the disk.

const (
	// cutsEnv hands the cuts to the next run: the time left, by upstream. On the
	// disk they could be lost, or be found by a run that they were not meant for.
	cutsEnv = "HOLDOVER_DRILL_CUTS"
	// replyLead lets the reply reach the operator before the socket closes.
	replyLead = time.Second
	// restoreTime is how long Nomad is given, from its first call, to run templates.
	restoreTime = 3 * time.Second
)

// restart is a drill's order to start the agent again.
type restart struct {
	opts    Options
	ordered atomic.Bool
	due     chan struct{} // closed when Nomad is to be killed
}

// DrillWithRestart implements api.Node.
func (n *node) DrillWithRestart(ctx context.Context, kind structs.Kind, name string, d time.Duration) error {
	if err := n.restart.check(); err != nil {
		return fmt.Errorf("nothing was cut, since the agent would not start again: %w", err)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case n.stopping.Err() != nil || n.rpc.Link.Node.FirstContact().IsZero():
		return errors.New("nothing was cut, since Nomad is starting or stopping; try again once it runs")
	}
	if err := n.Drill(kind, name, d); err != nil {
		return err
	}
	if !n.restart.ordered.Swap(true) {
		n.log.Warn("a drill restarts the agent")
		context.AfterFunc(ctx, func() {
			if wait.For(n.stopping, replyLead) {
				close(n.restart.due)
			}
		})
	}
	return nil
}

// check does what a start would, since the files may have changed since the last.
func (r *restart) check() error {
	if _, err := ownProgram(); err != nil {
		return err
	}
	nomad, config, err := load(r.opts)
	if err != nil {
		return err
	}
	if turnedOff(config) {
		return errors.New("the configuration now has stale_ok = false, with which no cut would hold")
	}
	for id, settings := range tlsSettings(config) {
		if _, err := nodeTLS(id, settings); err != nil {
			return err
		}
	}
	return validate(config, nomad)
}

func ownProgram() (string, error) {
	path, err := os.Executable()
	if err != nil {
		return "", err
	}
	return exec.LookPath(path)
}

// startAgain replaces this process, once the node is closed. It keeps the PID, so
// a supervisor sees nothing. It returns only if that fails.
func (n *node) startAgain() error {
	cuts := map[string]time.Duration{}
	for _, u := range n.upstreams {
		if view := u.View(); view.Drilling() {
			cuts[u.String()] = view.DrillUntil.Sub(n.clock.Now())
		}
	}
	encoded, _ := json.Marshal(cuts) // it has only strings and numbers
	path, err := ownProgram()
	if err == nil {
		err = syscall.Exec(path, os.Args, append(os.Environ(), cutsEnv+"="+string(encoded)))
	}
	return fmt.Errorf("starting the agent again for a drill: %w; its tasks still run, so start it yourself", err)
}

// takeCuts returns what the last run handed over, and hides it from Nomad and its tasks.
func takeCuts() (cuts map[string]time.Duration) {
	_ = json.Unmarshal([]byte(os.Getenv(cutsEnv)), &cuts) // mostly there are none
	_ = os.Unsetenv(cutsEnv)
	return cuts
}

// resumeDrill must be called before anything can reach an upstream.
func (n *node) resumeDrill(cuts map[string]time.Duration) {
	for _, u := range n.upstreams {
		if left := cuts[u.String()]; api.CheckDrillLength(left) == nil {
			u.Drill(left)
		}
	}
}

// DrillFindings implements api.Node.
func (n *node) DrillFindings() api.DrillFindings {
	contact := n.rpc.Link.Node.FirstContact()
	// Until the client has asked for its list, it is not known whether it gets one.
	asked := !n.rpc.Link.View().Down() || n.tasks.Replaying() || n.replay.Withheld() != ""
	findings := api.DrillFindings{Restored: !n.restart.ordered.Load() && !contact.IsZero() && time.Since(contact) >= restoreTime && asked}
	for _, t := range n.reader.Read(n.tasks.Allocs(), false) {
		if why := n.reader.CannotStart(t); why != "" {
			findings.Tasks = append(findings.Tasks, api.DrillFinding{AllocID: t.AllocID, Task: t.Task.Task, CannotStart: why})
		}
	}
	for _, done := range n.updates.FinishedWell() {
		findings.Tasks = append(findings.Tasks, api.DrillFinding{AllocID: done.AllocID, Task: done.Task, Finished: true})
	}
	return findings
}
