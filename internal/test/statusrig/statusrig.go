// Package statusrig puts a Reader on a test node, for tests of what operators are
// told. It suits a synctest bubble.
package statusrig

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/policy"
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
		Withheld: func() (string, bool) { return "", false }, Attribute: func(string) string { return "" },
		Workloads: base.Workload, Signed: func(string) bool { return true },
		Merged:  func(servicecache.Key) (int, int) { return 0, 0 },
		Outlook: func(string) string { return "it is not started again" },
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

// Query is one whose reply says nothing.
type Query = gate.Query[struct{}]

// Query names a query, which gets no reply from its upstream.
func (n *Node) Query(owner servicecache.Owner, kind structs.Kind, function, arg string) *Query {
	return &Query{
		Upstream: n.links[kind].Monitor, Owner: owner, Digest: servicecache.Sum(function, arg), Label: servicecache.Label{Func: function, Arg: arg},
		Fetch: func(context.Context, gate.Mode) (_ struct{}, failed gate.Result) {
			return struct{}{}, gate.Result{Cause: "HTTP 500"}
		},
		Replay:  func(servicecache.Answer) (struct{}, bool) { return struct{}{}, true },
		Failure: func() (none struct{}) { return none },
	}
}

// Store caches an answer to a query.
func (n *Node) Store(owner servicecache.Owner, kind structs.Kind, function, arg string) *Query {
	q := n.Query(owner, kind, function, arg)
	n.Cache.Put(q.Key(), q.Label, servicecache.Answer{Body: []byte("value")})
	return q
}

// Ask sends a query through the gate, in the background.
func (n *Node) Ask(q *Query) {
	g := n.Gate
	n.Base.Go(func(ctx context.Context) { gate.Resolve(ctx, g, q) })
}

// ReopenCache leaves the cache and the gate as an agent restart does.
func (n *Node) ReopenCache() {
	n.Cache = servicecache.Open(n.Base.File, n.Clock)
	n.Cache.Each(servicecache.Owner{}, forgetDelivery)
	for _, a := range n.Tasks.Allocs() {
		n.Cache.Each(servicecache.Owner{AllocID: a.ID, Task: a.Tasks[0].Name}, forgetDelivery)
	}
	n.Gate = gate.New(n.Cache, n.Tasks, n.Clock, hclog.NewNullLogger())
}

// forgetDelivery does what encoding would, which a File in memory skips.
func forgetDelivery(e *servicecache.Entry) { e.Delivered = false }
