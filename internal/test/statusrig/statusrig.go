// Package statusrig puts a Reader on a test node, for tests of what operators are
// told. It suits a synctest bubble.
package statusrig

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Node has one upstream of each kind, and a limit of an hour.
type Node struct {
	status.Reader
	Base *node.Node

	tb    testing.TB
	links map[structs.Kind]*node.Upstream
}

// New returns a healthy Node with no tasks, which ends with the test.
func New(tb testing.TB) *Node {
	p := policy.Policy{StaleOK: true, Limit: time.Hour}
	base := node.New(tb, p)
	n := &Node{Base: base, tb: tb, links: map[structs.Kind]*node.Upstream{}}
	n.Reader = status.Reader{
		Node: p, Clock: base.Clock, Tasks: base.Tasks, Cache: base.Cache, Gate: base.Gate,
		LateDriver: func(servicecache.Owner) string { return "" },
		Withheld:   func() (string, bool) { return "", false }, Attribute: func(string) string { return "" },
		WouldWithhold: func() string { return "" }, Durable: func() bool { return true },
		Retries:   map[structs.Kind]policy.Retry{structs.KindNomad: policy.DefaultRetry, structs.KindConsul: policy.DefaultRetry, structs.KindVault: policy.DefaultRetry},
		Workloads: base.Workload, Signed: func(string) bool { return true },
		LacksTokenCheck: func(servicecache.Owner) bool { return false },
		Merged:          func(servicecache.Key) (int, int) { return 0, 0 },
		Outlook:         func(string) string { return "it is not started again" },
	}
	for _, kind := range []structs.Kind{structs.KindNomad, structs.KindConsul, structs.KindVault} {
		n.links[kind] = base.Upstream(upstream.ID{Kind: kind, Name: "default"})
		n.Monitors = append(n.Monitors, n.links[kind].Monitor)
	}
	return n
}

// Cut takes upstreams away, and waits until that is noticed.
func (n *Node) Cut(kinds ...structs.Kind) {
	for _, kind := range kinds {
		n.links[kind].Fail(errors.New("cut"))
		n.links[kind].Confirm(n.tb.Context())
	}
}

// Mend undoes Cut.
func (n *Node) Mend(kind structs.Kind) { n.links[kind].Fail(nil) }

// Place adds an allocation with one running task, named "app". An empty
// template is one from a file.
func (n *Node) Place(allocID, template string, edits ...func(*allocrunner.Task)) servicecache.Owner {
	task := allocrunner.Task{Name: "app", Progress: node.Running}
	task.Templates.Add(template, "", "")
	for _, edit := range edits {
		edit(&task)
	}
	n.Tasks.Learn(&allocrunner.Alloc{ID: allocID, JobID: "web", Tasks: []allocrunner.Task{task}})
	return servicecache.Owner{AllocID: allocID, Task: task.Name}
}

// Query is a gate.Request whose reply says nothing.
type Query struct {
	gate.Spec
	// Result is what its upstream says.
	Result func() gate.Result
}

// Describe implements gate.Request.
func (q *Query) Describe() gate.Spec { return q.Spec }

// Fetch implements gate.Request.
func (q *Query) Fetch(context.Context, gate.Try) (none struct{}, _ gate.Result) {
	return none, q.Result()
}

// FromCache implements gate.Request.
func (*Query) FromCache(servicecache.Answer) (none struct{}, usable bool) { return none, true }

// Unavailable implements gate.Request.
func (*Query) Unavailable() (none struct{}) { return none }

// Query names a query, which its upstream fails.
func (n *Node) Query(owner servicecache.Owner, kind structs.Kind, function, arg string) *Query {
	key := servicecache.Key{Owner: owner, Upstream: n.links[kind].String(), Query: servicecache.Sum(function, arg)}
	return &Query{
		Spec:   gate.Spec{Key: key, Label: servicecache.Label{Func: function, Arg: arg}, Shape: query.Shape{Wait: time.Hour}},
		Result: func() gate.Result { return gate.Result{Cause: "HTTP 500"} },
	}
}

// Store gives a query an answer, which its template is content with for a month.
func (n *Node) Store(owner servicecache.Owner, kind structs.Kind, function, arg string) *Query {
	return n.StoreAnswer(n.Query(owner, kind, function, arg), servicecache.Answer{Body: []byte("value"), Poll: 30 * 24 * time.Hour})
}

// StoreAnswer has a query answered once.
func (n *Node) StoreAnswer(q *Query, answer servicecache.Answer) *Query {
	answer.Content = servicecache.Sum(answer.Body)
	gate.Ask(n.tb.Context(), n.Gate, &Query{q.Spec, func() gate.Result { return gate.Result{Verdict: query.Answered, Answer: &answer} }})
	return q
}

// Ask sends a query through the gate, in the background.
func (n *Node) Ask(q *Query) {
	g := n.Gate
	n.Base.Go(func(ctx context.Context) { gate.Ask(ctx, g, q) })
}

// Deny has a query's template poll, and its upstream refuse that.
func (n *Node) Deny(q *Query) {
	spec := q.Spec
	spec.Shape.Polls = true
	n.Ask(&Query{spec, func() gate.Result { return gate.Result{Verdict: query.Denied, Cause: "permission denied"} }})
}

// Restart leaves the cache and the gate as an agent restart does.
func (n *Node) Restart() {
	n.Base.Restart()
	n.Tasks, n.Cache, n.Gate = n.Base.Tasks, n.Base.Cache, n.Base.Gate
	for _, m := range n.Monitors {
		n.Base.Follow(m)
	}
}
