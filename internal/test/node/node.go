// Package node assembles the parts that every relay needs, for unit tests.
// It works on simulated time, inside a synctest bubble, as well as on real time.
package node

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/privatedir"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/durable/seal"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/gate/fingerprint"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/workload"
)

// Node is a node with no relays, whose storage is in memory.
type Node struct {
	File     *durable.File
	Clock    *clock.Clock
	Cache    *servicecache.Cache
	Tasks    *allocrunner.Registry
	Gate     *gate.Gate
	AllocDir string
	Dirs     *privatedir.Dirs
	// BootID counts from the next Restart, and Retry for upstreams that are added later.
	BootID string
	Retry  policy.Retry
	// WallStep is added to the wall clock.
	WallStep atomic.Int64

	t      testing.TB
	policy policy.Policy
}

// New returns a Node under that policy.
func New(t testing.TB, p policy.Policy) *Node {
	n := &Node{t: t, File: durable.Open(durable.Options{}), AllocDir: t.TempDir(), Retry: policy.DefaultRetry, policy: p}
	n.Clock = Clock(n.File, func() time.Time { return time.Now().Add(time.Duration(n.WallStep.Load())) })
	n.Restart()
	return n
}

// Restart opens the storage anew, as an agent restart does. Monitors must be added again.
func (n *Node) Restart() {
	log := hclog.NewNullLogger()
	sealer, _ := seal.New([]byte("a key for tests only"))
	n.Dirs = &privatedir.Dirs{AllocDir: n.AllocDir, BootID: n.BootID, Sealer: sealer, Log: log}
	n.Tasks = allocrunner.Open(n.File, n.AllocDir, n.policy, log)
	n.Cache = servicecache.Open(n.File, allocrunner.Homes{Registry: n.Tasks, Dirs: n.Dirs})
	n.Gate = gate.New(gate.Config{File: n.File, Cache: n.Cache, Tasks: n.Tasks, Clock: n.Clock, Log: log, Stopping: context.Background()})
}

// Follow has the gate take on an upstream, until the test ends.
func (n *Node) Follow(m *upstream.Monitor) {
	n.Go(n.Gate.Add(gate.Upstream{Monitor: m, Retry: n.Retry}))
}

// Clock returns the clock of a machine that has just booted. Unlike the
// system's, it follows simulated time.
func Clock(file *durable.File, wall func() time.Time) *clock.Clock {
	booted := time.Now()
	return clock.Open(file, clock.Source{BootID: "test", Wall: wall, Uptime: func() time.Duration { return time.Since(booted) }})
}

// Go runs a worker until the test ends.
func (n *Node) Go(worker func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { worker(n.t.Context()) })
	n.t.Cleanup(running.Wait)
}

// ProbeInterval is short, so that tests need not wait for a quiet outage to show.
const ProbeInterval = time.Second

// Monitor returns a Monitor that nothing probes yet.
func (n *Node) Monitor(id upstream.ID) *upstream.Monitor {
	m := upstream.New(id, n.File, n.Clock, hclog.NewNullLogger())
	m.SetInterval(ProbeInterval)
	n.Follow(m)
	return m
}

// Upstream is a Monitor whose probes say what the test tells them to.
type Upstream struct {
	*upstream.Monitor
	failure atomic.Pointer[error]
}

// Upstream returns one that is up, and probed until the test ends.
func (n *Node) Upstream(id upstream.ID) *Upstream {
	u := &Upstream{Monitor: n.Monitor(id)}
	u.failure.Store(new(error))
	n.Go(func(ctx context.Context) { u.Run(ctx, func(context.Context, bool) error { return u.Failure() }) })
	u.Settled(n.t.Context())
	return u
}

// Fail makes probes fail with err from now on, or with nil succeed.
func (u *Upstream) Fail(err error) { u.failure.Store(&err) }

// Failure returns what Fail was last given.
func (u *Upstream) Failure() error { return *u.failure.Load() }

// AddTask adds an allocation with that one task, and returns the task as an owner.
func (n *Node) AddTask(allocID string, task allocrunner.Task) servicecache.Owner {
	if task.Name == "" {
		task.Name = "app"
	}
	must.NoError(n.t, os.MkdirAll(filepath.Join(n.AllocDir, allocID, task.Name, "private"), 0o700))
	n.Tasks.Learn(&allocrunner.Alloc{ID: allocID, JobID: "job", Group: "group", Tasks: []allocrunner.Task{task}})
	return servicecache.Owner{AllocID: allocID, Task: task.Name}
}

// Running is the progress of a task that has started.
var Running = allocrunner.Progress{Started: true, State: "running"}

// Workload is a workload.Source that follows the registry. Each pkiCert renders
// to secrets/cert.pem.
func (n *Node) Workload(allocID string) (w workload.Workload) {
	if a := n.Tasks.Alloc(allocID); a != nil {
		for _, t := range a.Tasks {
			task := workload.Task{Name: t.Name, Templates: t.Templates}
			for _, call := range t.Templates.Calls {
				if call.IsPKICert() {
					task.Certificates = append(task.Certificates, workload.Certificate{File: "secrets/cert.pem", Path: call.Arg})
				}
			}
			w.Tasks = append(w.Tasks, task)
		}
	}
	return w
}

// Fingerprints returns a keeper for a client that has long since started.
func (n *Node) Fingerprints() *fingerprint.Keeper {
	return fingerprint.New(fingerprint.Config{Gate: n.Gate, Tasks: n.Tasks, Workloads: n.Workload, File: n.File, FirstContact: time.Now})
}
