// Package nodetest builds a node in memory, from the real cache, registry, gate
// and monitors, for tests of what reads them. It suits a synctest bubble.
package nodetest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/staleness"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Node has one upstream of each kind, and a limit of an hour.
type Node struct {
	staleness.Reader
	File *durable.File
	// WallStep is added to the wall clock.
	WallStep atomic.Int64

	tb      testing.TB
	links   map[structs.Kind]*link
	running sync.WaitGroup
}

type link struct {
	*upstream.Monitor
	cut atomic.Bool
}

// New returns a healthy Node with no tasks, which ends with the test.
func New(tb testing.TB) *Node {
	log, booted := hclog.NewNullLogger(), time.Now()
	n := &Node{File: durable.Open(durable.Options{Log: log}), tb: tb, links: map[structs.Kind]*link{}}
	n.Node = policy.Policy{StaleOK: true, Limit: time.Hour}
	n.Clock = clock.Open(n.File, clock.Source{
		BootID: "boot",
		Uptime: func() time.Duration { return time.Since(booted) },
		Wall:   func() time.Time { return time.Now().Add(time.Duration(n.WallStep.Load())) },
	})
	n.Tasks = allocrunner.Open(n.File, tb.TempDir(), n.Node, log)
	n.Withheld = func() string { return "" }
	n.ReopenCache()
	for _, kind := range []structs.Kind{structs.KindNomad, structs.KindConsul, structs.KindVault} {
		l := &link{Monitor: upstream.New(upstream.ID{Kind: kind, Name: "default"}, n.File, n.Clock, log)}
		n.links[kind], n.Monitors = l, append(n.Monitors, l.Monitor)
		n.running.Go(func() { l.Run(tb.Context(), l.probe) })
		l.Settled(tb.Context())
	}
	tb.Cleanup(func() {
		n.running.Wait()
		n.File.Close()
	})
	return n
}

func (l *link) probe(context.Context) error {
	if l.cut.Load() {
		return errors.New("cut")
	}
	return nil
}

// Cut takes upstreams away, and waits until that is noticed.
func (n *Node) Cut(kinds ...structs.Kind) {
	for _, kind := range kinds {
		n.links[kind].cut.Store(true)
		n.links[kind].Confirm(n.tb.Context())
	}
}

// Mend undoes Cut.
func (n *Node) Mend(kind structs.Kind) { n.links[kind].cut.Store(false) }

// Place adds an allocation with one running task, named "app". An empty
// template is one from a file.
func (n *Node) Place(allocID, template string, edits ...func(*allocrunner.Task)) servicecache.Owner {
	task := allocrunner.Task{Name: "app", Progress: allocrunner.Progress{Started: true, State: "running"}}
	task.Templates.Add(template, "", "")
	for _, edit := range edits {
		edit(&task)
	}
	n.Tasks.Learn(&allocrunner.Alloc{ID: allocID, JobID: "web", Tasks: []allocrunner.Task{task}})
	return servicecache.Owner{AllocID: allocID, Task: task.Name}
}

// Query names a query, which gets no reply from its upstream.
func (n *Node) Query(owner servicecache.Owner, kind structs.Kind, function, arg string) *gate.Query {
	return &gate.Query{
		Upstream: n.links[kind].Monitor, Owner: owner, Digest: servicecache.Sum(function, arg), Label: servicecache.Label{Func: function, Arg: arg},
		Fetch: func(context.Context, gate.Mode) gate.Result { return gate.Result{Verdict: gate.Unreachable} },
	}
}

// Store caches an answer to a query.
func (n *Node) Store(owner servicecache.Owner, kind structs.Kind, function, arg string) *gate.Query {
	q := n.Query(owner, kind, function, arg)
	n.Cache.Put(q.Key(), q.Label, servicecache.Answer{Body: []byte("value")})
	return q
}

// Ask sends a query through the gate, in the background.
func (n *Node) Ask(q *gate.Query) {
	g := n.Gate
	n.running.Go(func() { g.Resolve(n.tb.Context(), q) })
}

// ReopenCache leaves the cache and the gate as an agent restart does.
func (n *Node) ReopenCache() {
	n.Cache = servicecache.Open(n.File, n.Clock)
	n.Cache.Each(servicecache.Owner{}, forgetDelivery)
	for _, a := range n.Tasks.Allocs() {
		n.Cache.Each(servicecache.Owner{AllocID: a.ID, Task: a.Tasks[0].Name}, forgetDelivery)
	}
	n.Gate = gate.New(n.Cache, n.Tasks, n.Clock)
}

// forgetDelivery does what encoding would, which a File in memory skips.
func forgetDelivery(e *servicecache.Entry) { e.Delivered = false }
