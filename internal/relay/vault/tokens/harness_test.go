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

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const ttl = time.Hour

var role = Login{Role: "role"}

// world is a Vault and its nodes, in a synctest bubble.
type world struct {
	t    *testing.T
	ctx  context.Context
	stop func() // waits for every goroutine
	wg   sync.WaitGroup
	down atomic.Bool
	// unpaced sends Nomad's renewals straight to a Vault that is not down.
	unpaced bool
	// noRole refuses logins, and slowLogin delays their replies.
	noRole    atomic.Bool
	slowLogin time.Duration

	mu                 sync.Mutex
	expires            map[string]time.Time
	requests, restarts []request
}

type request struct {
	at    time.Time
	token string // empty for a login
}

// newWorld begins in an outage.
func newWorld(t *testing.T) *world {
	ctx, cancel := context.WithCancel(t.Context())
	w := &world{t: t, ctx: ctx, expires: map[string]time.Time{}}
	w.stop = func() {
		cancel()
		w.wg.Wait()
	}
	t.Cleanup(w.stop)
	w.down.Store(true)
	return w
}

func (w *world) Renew(_ context.Context, t Token) (Outcome, time.Duration) {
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
	return Granted, ttl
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

func (w *world) Revoke(_ context.Context, t Token) { w.revoke(t.Value) }

func (w *world) LogIn(ctx context.Context, _ Token) LoginEnded {
	if w.down.Load() {
		return LoginEnded{Cause: "sealed"}
	}
	w.mu.Lock()
	w.requests = append(w.requests, request{at: time.Now()})
	w.mu.Unlock()
	if w.noRole.Load() {
		return LoginEnded{Outcome: Refused, Cause: "no role"}
	}
	grant := Grant{Value: w.issue(ttl), TTL: ttl, Renewable: true}
	wait.For(ctx, w.slowLogin)
	return LoginEnded{Outcome: Granted, Grant: grant}
}

// live returns the tokens that Vault would accept.
func (w *world) live() (values []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for value, ends := range w.expires {
		if time.Now().Before(ends) {
			values = append(values, value)
		}
	}
	return values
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
	return w.addNodeUnder(policy.Policy{StaleOK: true}, chance)
}

func (w *world) addNodeUnder(p policy.Policy, chance float64) *host {
	n, parts := &host{world: w}, node.New(w.t, p)
	n.Keeper = New(Config{
		Monitor: parts.Monitor(upstream.ID{Kind: structs.KindVault, Name: "default"}),
		Tasks:   parts.Tasks, Cache: parts.Cache, Gate: parts.Gate,
		Identities: n, Stopping: w.ctx, File: parts.File, Clock: parts.Clock,
	})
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
		w.wg.Go(func() { n.Run(w.ctx, w) })
	}
	n.Monitor.Settled(w.ctx)
	return n
}

type task struct {
	node     *host
	owner    servicecache.Owner
	first    string // its token at the start
	restarts atomic.Int32
	failed   atomic.Bool // by a login that Vault refused
}

func (n *host) addAlloc(started bool) servicecache.Owner {
	owner := servicecache.Owner{AllocID: fmt.Sprint("alloc-", len(n.Tasks.Allocs())), Task: "app"}
	var progress allocrunner.Progress
	if started {
		progress = node.Running
	}
	n.Tasks.Learn(&allocrunner.Alloc{ID: owner.AllocID, Tasks: []allocrunner.Task{
		{Name: owner.Task, Vault: &allocrunner.Vault{Cluster: "default"}, Progress: progress},
	}})
	return owner
}

// addTask adds a running task whose token has that much of its life left.
func (n *host) addTask(life time.Duration) *task {
	t := &task{node: n, owner: n.addAlloc(true), first: n.world.issue(life)}
	n.LoggedIn(t.owner, LoggedIn{Grant{Value: t.first, TTL: ttl, Renewable: true}, role})
	n.mu.Lock()
	token := n.tokens[t.owner]
	token.Expires = n.Clock.Now().Add(life)
	n.save(token)
	n.mu.Unlock()
	n.changed.Broadcast()
	return t
}

func (t *task) token() Token {
	token, _ := t.node.Token(t.owner)
	return token
}

// renew is one of Nomad's renewals. It returns the lease that Nomad is told of,
// or zero for a refusal.
func (t *task) renew(value string) (lease time.Duration) {
	w := t.node.world
	if w.unpaced && !t.node.Monitor.View().Down() {
		_, lease = w.Renew(w.ctx, Token{Grant: Grant{Value: value}})
		return lease
	}
	tell := t.node.Renew(w.ctx, Renewal{Owner: t.owner, Value: value, Send: func(ctx context.Context, t Token) (outcome Outcome, _ time.Duration) {
		outcome, lease = w.Renew(ctx, t)
		return outcome, lease
	}})
	return max(tell.Grant.Granted, lease)
}

// run does as Nomad 1.11 does, after a delay: it renews at half the lease, and
// on a refusal logs in, restarts the task, and renews the new token at once.
func (t *task) run(delay time.Duration) *task {
	w := t.node.world
	w.wg.Go(func() {
		for value := t.first; wait.For(w.ctx, delay); {
			if delay = t.renew(value) / 2; delay > 0 {
				continue
			}
			grant, ok := t.node.HandOver(t.owner)
			if !ok {
				login := w.LogIn(w.ctx, Token{})
				if grant = login.Grant; login.Outcome != Granted {
					t.failed.Store(true)
					return
				}
				t.node.LoggedIn(t.owner, LoggedIn{grant, role})
			}
			value = grant.Value
			t.restarts.Add(1)
			w.mu.Lock()
			w.restarts = append(w.restarts, request{at: time.Now()})
			w.mu.Unlock()
		}
	})
	return t
}
