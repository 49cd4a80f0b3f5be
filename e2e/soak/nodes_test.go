//go:build full

package soak

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/tally"
)

// A phase is what a node's agent is doing.
type phase int

const (
	running phase = iota
	stopping
	off
	starting
)

// A node is a client, and what has been done to it.
type node struct {
	*cluster.Client
	role    string
	service string // that its jobs register and list

	phase         phase
	since, booted time.Time // of the agent, and of the machine
	logged        int       // by earlier runs of the agent

	counts *tally.Side // the neighbours share theirs
}

func (n *node) String() string { return n.Name + " (" + n.role + ")" }

func (s *soak) neighbours() []*node { return s.nodes[2:] }
func (s *soak) site() []*node       { return s.nodes[1:] }

// shortRetries give nomad_retry 7 s where cluster.ShortRetries gives 2. Nomad fails
// its own templates' queries from the moment that it begins to shut down, so it
// kills their tasks if that takes longer than the retries.
func shortRetries() (hcl string) {
	for i, attempts := range []int{8, 3, 3} {
		hcl += fmt.Sprintf("%s_retry {\nattempts = %d\nbackoff = \"250ms\"\nmax_backoff = \"1s\"\n}\n", allKinds[i], attempts)
	}
	return hcl
}

func (s *soak) startNodes() {
	binary, err := cluster.BuildHoldover(s.ctx)
	must.NoError(s.t, err)
	keyFile := filepath.Join(s.Dir, "site.key")
	must.NoError(s.t, os.WriteFile(keyFile, []byte("the key of the site that the soak runs\n"), 0o600))
	var peers []string
	for range 3 {
		port, err := s.ReservePort()
		must.NoError(s.t, err)
		peers = append(peers, fmt.Sprint("127.0.0.1:", port))
	}
	s.driver, err = s.NewLateDriver()
	must.NoError(s.t, err)

	counts := map[string]*tally.Side{"control": &s.tally.Control, "twin": &s.tally.Twin, "neighbour": &s.tally.Neighbours}
	for i, role := range []string{"control", "twin", "neighbour", "neighbour"} {
		n := &node{role: role, service: "stock-db", counts: counts[role]}
		options := cluster.ClientOptions{Retries: cluster.EndlessRetries, Args: []string{"-log-level=debug"}, HCL: s.consulKey.ClientHCL()}
		s.driver.Enable(&options)
		if role != "control" {
			n.service, options.Holdover = "db", binary
			options.Template = fmt.Sprintf(`stale_reboot = true
stale_reschedule = true
stale_site = "soak"
stale_site_key_file = %q
stale_site_address = %q
stale_site_join = %q
`, keyFile, peers[i-1], strings.Join(peers, ","))
		}
		if role == "neighbour" {
			options.Retries, options.Template = cluster.DefaultRetries, options.Template+shortRetries()
		}
		n.Client, err = s.StartClient(s.ctx, options)
		must.NoError(s.t, err)
		n.since = time.Now()
		s.nodes = append(s.nodes, n)
	}
	s.control, s.twin = s.nodes[0], s.nodes[1]
}

// restart does not wait, since stock Nomad can take minutes to stop or start on a
// bad link. tend sees it through.
func (s *soak) restart(signal syscall.Signal, nodes ...*node) {
	s.logf("%s %v", unix.SignalName(signal), nodes)
	for _, n := range nodes {
		if n.phase != off && n.Signal(signal) == nil {
			n.phase = stopping
		}
	}
}

func (s *soak) tend(n *node) {
	switch {
	case n.phase == stopping && !n.Running():
		must.NoError(s.t, n.Stop(s.ctx, syscall.SIGKILL))
		s.noteStop(n, false)
		s.launch(n)
	case n.phase == starting && s.answers(n):
		s.logf("  %s has started", n)
		n.phase, n.since = running, time.Now()
		s.checkForgotten(n)
	case n.phase == starting || n.phase == running:
		must.True(s.t, n.Running(), must.Sprintf("the agent of %s has exited", n))
	}
}

func (s *soak) answers(n *node) bool {
	ctx, cancel := context.WithTimeout(s.ctx, time.Second)
	defer cancel()
	err := n.Call(ctx, http.MethodGet, "/v1/agent/health", nil, nil)
	_, unhealthy := errors.AsType[*cluster.StatusError](err)
	return err == nil || unhealthy
}

func (s *soak) launch(nodes ...*node) {
	for _, n := range nodes {
		n.logged = len(n.Log())
		must.NoError(s.t, n.Launch())
		n.phase = starting
	}
}

func (s *soak) reboot(nodes ...*node) {
	s.powerOff(nodes...)
	s.launch(nodes...)
}

func (s *soak) powerOff(nodes ...*node) {
	s.logf("power off %v", nodes)
	for _, n := range nodes {
		must.NoError(s.t, n.PowerOff(s.ctx))
		s.noteStop(n, true)
		n.phase, n.booted = off, time.Now()
	}
}

func (s *soak) noteStop(n *node, machine bool) {
	for _, t := range s.tasks {
		if !t.gone && t.node == n {
			s.checkFiles(t)
			t.interrupt(machine)
		}
	}
}

func (s *soak) restartNeighbour(step step) {
	s.restart([]syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}[step.pick/2%2], pickFrom(s.neighbours(), step))
}

func (s *soak) powerOffNeighbour(step step) {
	if n := pickFrom(s.neighbours(), step); n.phase != off {
		s.powerOff(n)
		s.after(step.lasts, func() { s.launch(n) })
	}
}

// purge drops what the twin has for one job, or for all.
func (s *soak) purge(step step) {
	if s.twin.phase != running {
		return
	}
	all, job := step.pick%3 == 0, s.pairedJob(step)
	targets := []string{"-all"}
	if !all {
		targets = nil
	}
	for _, task := range s.tasks {
		// The control's tasks are marked too, so that both sides' losses get the same name.
		if len(task.job.nodes) == 2 && !task.gone && (all || task.job == job && len(task.starts) > 0 && task.wanted()) {
			if task.purged = time.Now(); !all && task.node == s.twin {
				targets = append(targets, task.AllocID)
			}
		}
	}
	for _, target := range targets {
		s.logf("purge %s", target)
		out, err := s.twin.Holdover(s.ctx, "cache", "purge", target)
		must.NoError(s.t, err)
		must.Zero(s.t, out.ExitCode, must.Sprint(out))
	}
}
