//go:build full

package soak

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// A node is a client, and what has been done to it.
type node struct {
	*cluster.Client
	role    string
	service string // that its jobs register and list

	off           bool
	since, booted time.Time // of the agent, and of the machine

	placed int
	losses map[loss]int
	behind time.Duration // in all, that its tasks lacked what their fellows on the other side had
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
	s.installDriver()

	for i, role := range []string{"control", "twin", "neighbour", "neighbour"} {
		n := &node{role: role, service: "stock-db", losses: map[loss]int{}}
		options := cluster.ClientOptions{
			Retries: cluster.EndlessRetries, Args: []string{"-log-level=debug"},
			HCL: s.consulKey.ClientHCL() + driverHCL, Env: []string{"PATH=" + s.Dir + ":" + os.Getenv("PATH")},
		}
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

// together does the same to the nodes at the same moment.
func (s *soak) together(nodes []*node, do func(*node) error) {
	var group errgroup.Group
	for _, n := range nodes {
		group.Go(func() error { return do(n) })
	}
	must.NoError(s.t, group.Wait())
}

func (s *soak) restart(signal syscall.Signal, nodes ...*node) {
	s.logf("%s %v", unix.SignalName(signal), nodes)
	s.together(nodes, func(n *node) error { return n.Stop(s.ctx, signal) })
	s.noteStop(nodes, false)
	s.startAgents(nodes)
}

func (s *soak) reboot(nodes ...*node) {
	s.powerOff(nodes)
	s.startAgents(nodes)
}

func (s *soak) powerOff(nodes []*node) {
	s.logf("power off %v", nodes)
	s.together(nodes, func(n *node) error { return n.PowerOff(s.ctx) })
	s.noteStop(nodes, true)
}

func (s *soak) noteStop(nodes []*node, machine bool) {
	for _, task := range s.tasks {
		if !task.gone && slices.Contains(nodes, task.node) {
			s.checkFiles(task)
			task.interrupt(machine)
		}
	}
	for _, n := range nodes {
		if n.off = true; machine {
			n.booted = time.Now()
		}
	}
}

func (s *soak) startAgents(nodes []*node) {
	s.together(nodes, func(n *node) error { return n.Start(s.ctx) })
	for _, n := range nodes {
		n.off, n.since = false, time.Now()
		s.logf("  %s has started", n)
		s.checkForgotten(n)
	}
}

func (s *soak) restartNeighbour(step step) {
	if n := pickFrom(s.neighbours(), step); !n.off {
		s.restart([]syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}[step.pick/2%2], n)
	}
}

func (s *soak) powerOffNeighbour(step step) {
	if n := pickFrom(s.neighbours(), step); !n.off {
		s.powerOff([]*node{n})
		s.after(step.lasts, func() { s.startAgents([]*node{n}) })
	}
}

// purge drops what the twin has for one job, or for all.
func (s *soak) purge(step step) {
	all, job := step.pick%3 == 0, s.pairedJob(step)
	targets := []string{"-all"}
	if !all {
		targets = nil
	}
	for _, task := range s.tasks {
		if task.node == s.twin && !task.gone && (all || task.job == job && len(task.starts) > 0 && task.wanted()) {
			if task.purged = time.Now(); !all {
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
