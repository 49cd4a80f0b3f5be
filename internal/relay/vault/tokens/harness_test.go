package tokens

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const ttl = time.Hour

// world is a Vault and its nodes, in a synctest bubble.
type world struct {
	ctx  context.Context
	stop func() // waits for every goroutine
	wg   sync.WaitGroup
	down atomic.Bool
	// unpaced sends Nomad's renewals straight to a Vault that is not down.
	unpaced bool

	mu       sync.Mutex
	expires  map[string]time.Time
	requests []request
}

type request struct {
	at    time.Time
	token string // empty for a login
}

// newWorld begins in an outage.
func newWorld(t *testing.T) *world {
	ctx, cancel := context.WithCancel(t.Context())
	w := &world{ctx: ctx, expires: map[string]time.Time{}}
	w.stop = func() {
		cancel()
		w.wg.Wait()
	}
	t.Cleanup(w.stop)
	w.down.Store(true)
	return w
}

func (w *world) renew(_ context.Context, t Token) (Outcome, time.Duration) {
	if w.down.Load() {
		return NoAnswer, 0
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.requests = append(w.requests, request{time.Now(), t.Value})
	if !time.Now().Before(w.expires[t.Value]) {
		return Refused, 0
	}
	w.expires[t.Value] = time.Now().Add(ttl)
	return Renewed, ttl
}

func (w *world) issue(life time.Duration) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	value := fmt.Sprint("token-", len(w.expires))
	w.expires[value] = time.Now().Add(life)
	return value
}

func (w *world) revoke(token string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.expires[token] = time.Time{}
}

func (w *world) login() string {
	w.mu.Lock()
	w.requests = append(w.requests, request{at: time.Now()})
	w.mu.Unlock()
	return w.issue(ttl)
}

func (w *world) log() []request {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.requests)
}

// peak returns the most requests in any one second, which need not be whole.
func peak(requests []request) (most int) {
	first := 0
	for last, r := range requests {
		for r.at.Sub(requests[first].at) >= time.Second {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}

func logins(requests []request) []request {
	return slices.DeleteFunc(slices.Clone(requests), func(r request) bool { return r.token != "" })
}

type host struct {
	*Keeper
	world       *world
	serversDown atomic.Bool
}

func (n *host) CanLogIn(servicecache.Owner, string) bool { return !n.serversDown.Load() }

// addNode starts a node whose jitter is chance.
func (w *world) addNode(chance float64) *host {
	log := hclog.NewNullLogger()
	file := durable.Open(durable.Options{Log: log})
	clk := node.Clock(file, time.Now)
	n := &host{world: w}
	tasks, cache := allocrunner.Open(file, "", policy.Policy{StaleOK: true}, log), servicecache.Open(file, clk)
	n.Keeper = New(Config{
		Monitor: upstream.New(upstream.ID{Kind: structs.KindVault, Name: "default"}, file, clk, log),
		Tasks:   tasks, Cache: cache, Gate: gate.New(cache, tasks, clk, log),
		Identities: n, Stopping: w.ctx, File: file, Clock: clk,
	})
	n.Monitor.SetInterval(node.ProbeInterval)
	n.chance = func() float64 { return chance }
	w.wg.Go(func() {
		n.Monitor.Run(w.ctx, func(context.Context, bool) error {
			if w.down.Load() {
				return errors.New("sealed")
			}
			return nil
		})
	})
	if !w.unpaced {
		w.wg.Go(func() { n.Run(w.ctx, w.renew) })
	}
	n.Monitor.Settled(w.ctx)
	return n
}

type task struct {
	node     *host
	owner    servicecache.Owner
	first    string // its token at the start
	restarts atomic.Int32
}

func (n *host) addAlloc(started bool) servicecache.Owner {
	owner := servicecache.Owner{AllocID: fmt.Sprint("alloc-", len(n.Tasks.Allocs())), Task: "app"}
	n.Tasks.Learn(&allocrunner.Alloc{ID: owner.AllocID, Tasks: []allocrunner.Task{
		{Name: owner.Task, Vault: &allocrunner.Vault{Cluster: "default"}, Progress: allocrunner.Progress{Started: started}},
	}})
	return owner
}

// addTask adds a running task whose token has that much of its life left.
func (n *host) addTask(life time.Duration) *task {
	t := &task{node: n, owner: n.addAlloc(true), first: n.world.issue(life)}
	n.LoggedIn(Token{Owner: t.owner, Value: t.first, Login: "role", TTL: ttl, Renewable: true})
	n.edit(t.owner, t.first, func(t *Token) { t.Expires = n.Clock.Now().Add(life) })
	return t
}

// renew is one of Nomad's renewals. It returns the lease that Nomad is told of,
// or zero for a refusal.
func (t *task) renew(value string, fatal bool) (lease time.Duration) {
	w := t.node.world
	if w.unpaced && !t.node.Monitor.View().Down() {
		_, lease = w.renew(w.ctx, Token{Value: value})
		return lease
	}
	local := t.node.Renew(w.ctx, Renewal{Owner: t.owner, Value: value, Fatal: fatal, Send: func(ctx context.Context, t Token) (outcome Outcome, _ time.Duration) {
		outcome, lease = w.renew(ctx, t)
		return outcome, lease
	}})
	return max(local, lease)
}

// run does as Nomad 1.11 does, after a delay: it renews at half the lease, and
// on a refusal logs in, restarts the task, and renews the new token at once.
func (t *task) run(delay time.Duration) *task {
	w := t.node.world
	w.wg.Go(func() {
		for value := t.first; wait.For(w.ctx, delay); {
			if delay = t.renew(value, false) / 2; delay == 0 {
				value = w.login()
				t.node.LoggedIn(Token{Owner: t.owner, Value: value, Login: "role", TTL: ttl, Renewable: true})
				t.restarts.Add(1)
			}
		}
	})
	return t
}
