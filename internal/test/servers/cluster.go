// Package servers runs a real Link against make-believe servers, in memory and
// on simulated time. It is for the faults that real servers do not show on demand.
// It has a fake [Vault] and [Consul] too. TestContract holds all three against
// the real programs.
package servers

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/privatedir"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// The node's credentials.
const (
	NodeID = "node-id"
	Secret = "node-secret"
	Token  = "node-token"
)

// ErrDenied is what a server says to any token that it does not take.
var ErrDenied = errors.New("Permission denied") //nolint:staticcheck // Nomad's own text

// Cluster is the servers, and the parts of one node that face them.
type Cluster struct {
	Servers []*Server
	Link    *nomadlink.Link
	Tasks   *allocrunner.Registry
	// AllocDir is empty at first.
	AllocDir string

	t       *testing.T
	config  nomadlink.Config
	serving sync.WaitGroup
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu       sync.Mutex
	handlers map[string]Handler
	calls    []rpcwire.Frame
}

// Run calls test in a synctest bubble, with a node that has joined that many
// servers. Tests that use it must not be parallel.
func Run(t *testing.T, servers int, test func(*testing.T, *Cluster)) {
	// The race detector crashes when two threads fire a bubble's timers at once
	// (golang/go#78156), as expiring streams do. The agent runs on one thread too.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) { test(t, New(t, servers)) })
}

// New is Run on real time, for tests that wait on a mutex: in a bubble, that
// stops the clock.
func New(t *testing.T, servers int) *Cluster {
	// yamux pools its timers, and one from another bubble is fatal. Two
	// collections empty a pool.
	runtime.GC()
	runtime.GC()
	c := &Cluster{t: t, AllocDir: t.TempDir(), handlers: map[string]Handler{}}
	var addresses static
	for i := range servers {
		addresses = append(addresses, fmt.Sprintf("server-%d", i))
		c.Servers = append(c.Servers, &Server{Address: addresses[i], cluster: c})
	}
	log := hclog.NewNullLogger()
	file := durable.Open(durable.Options{Log: log})
	c.config = nomadlink.Config{
		Finder: addresses, FindEvery: time.Minute, Region: "global", StateDir: t.TempDir(), File: file, Log: log, Dial: c.dial,
		Clock: node.Clock(file, time.Now),
	}
	must.NoError(t, os.WriteFile(filepath.Join(c.config.StateDir, "secret-id"), []byte(Secret), 0o600))
	c.start()
	t.Cleanup(func() {
		c.stop()
		c.workers.Wait()
		c.Set(Dead)
		c.serving.Wait()
		file.Close()
	})
	c.Link.Node.HeartbeatAccepted(Token)
	return c
}

// Restart is an agent restart: it ends the workers, and replaces Link and Tasks
// by ones that know only what was stored.
func (c *Cluster) Restart() { c.RestartAfter(0) }

// RestartAfter is Restart with the agent off for that long, which unlike a
// running agent's time costs nothing to simulate.
func (c *Cluster) RestartAfter(off time.Duration) {
	c.stop()
	c.workers.Wait()
	time.Sleep(off)
	c.start()
}

func (c *Cluster) start() {
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.config.Monitor = upstream.New(upstream.Servers, c.config.File, c.config.Clock, c.config.Log)
	c.config.SetInterval(node.ProbeInterval)
	c.Link = nomadlink.New(c.config)
	c.Tasks = allocrunner.Open(c.config.File, c.AllocDir, policy.Policy{StaleOK: true}, c.config.Log)
	c.Go(c.Link.Run)
	c.Link.Settled(c.ctx)
	c.Link.Node.Sent(rpcwire.Map{"NodeID": rpcwire.Text(NodeID), "SecretID": rpcwire.Text(Secret)}.Value())
}

// Go runs a worker until the agent restarts or the test ends.
func (c *Cluster) Go(worker func(context.Context)) {
	ctx := c.ctx
	c.workers.Go(func() { worker(ctx) })
}

// Set changes the mode of every server.
func (c *Cluster) Set(mode Mode) {
	for _, s := range c.Servers {
		s.Set(mode)
	}
}

// Cut starts an outage, and returns once it has been noticed.
func (c *Cluster) Cut() {
	c.Set(Dead)
	Pass(5 * time.Second)
	must.True(c.t, c.Link.View().Down())
}

// Pass lets time go by, and everything that it sets off settle.
func Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Handle sets how every server answers a method. The default is an empty reply.
func (c *Cluster) Handle(method string, h Handler) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handlers[method] = h
}

// Calls returns the requests for a method that a working server has had.
func (c *Cluster) Calls(method string) (requests []rpcwire.Value) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, call := range c.calls {
		if call.Method == method {
			requests = append(requests, call.Body)
		}
	}
	return requests
}

func (c *Cluster) answer(call rpcwire.Frame) (rpcwire.Value, error) {
	c.mu.Lock()
	c.calls = append(c.calls, call)
	h := c.handlers[call.Method]
	c.mu.Unlock()
	if h == nil {
		return rpcwire.Map{}.Value(), nil
	}
	return h(call.Body)
}

// Pending is a call that may be held.
type Pending struct {
	Reply rpcwire.Value
	Err   error
	done  chan struct{}
}

// Begin makes a call, and returns once it has ended or is waiting.
func (c *Cluster) Begin(call func(context.Context, rpcwire.Value) (rpcwire.Value, error), request rpcwire.Value) *Pending {
	p := &Pending{done: make(chan struct{})}
	c.Go(func(ctx context.Context) {
		defer close(p.done)
		p.Reply, p.Err = call(ctx, request)
	})
	synctest.Wait()
	return p
}

// Done reports whether Reply and Err are set.
func (p *Pending) Done() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// AllocID returns the nth of a series of well-formed IDs.
func AllocID(n int) string { return fmt.Sprintf("%08x-0000-0000-0000-000000000000", n) }

// Place records an allocation whose one task, "app", has started.
func (c *Cluster) Place(id string, meta map[string]string) {
	c.Tasks.Learn(&allocrunner.Alloc{ID: id, Tasks: []allocrunner.Task{
		{Name: "app", Meta: meta, Progress: node.Running},
	}})
}

// JWT returns an unsigned identity of an allocation's task, issued now.
func JWT(allocID string, life time.Duration) string {
	now := time.Now()
	claims := fmt.Appendf(nil, `{"nomad_allocation_id":%q,"nomad_task":"app","iat":%d,"exp":%d}`, allocID, now.Unix(), now.Add(life).Unix())
	return "header." + base64.RawURLEncoding.EncodeToString(claims) + ".signature"
}

type static []string

func (s static) Static() []string                       { return slices.Clone(s) }
func (s static) Find(context.Context) ([]string, error) { return nil, nil }

// Gate returns a gate for the node's queries to these servers.
func (c *Cluster) Gate() *gate.Gate {
	link := c.Link
	cache := servicecache.Open(link.File, allocrunner.Homes{Registry: c.Tasks, Dirs: &privatedir.Dirs{AllocDir: c.AllocDir, Log: link.Log}})
	g := gate.New(gate.Config{Cache: cache, Tasks: c.Tasks, Clock: link.Clock, File: link.File, Log: link.Log, Stopping: context.Background()})
	c.Go(g.Add(gate.Upstream{Monitor: link.Monitor, Retry: policy.DefaultRetry}))
	return g
}
