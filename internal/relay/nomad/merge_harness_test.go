package nomad

import (
	"context"
	"crypto"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate/adopt"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/services"
	"github.com/nomad-holdover/holdover/internal/site"
	"github.com/nomad-holdover/holdover/internal/site/catalog"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// shop is a Relay on a node that is in no site, and the servers' catalog.
type shop struct {
	*servers.Cluster
	t     *testing.T
	relay *Relay

	changed wait.Signal
	mu      sync.Mutex
	index   uint64
	listed  []catalog.Service
}

var provider = servers.AllocID(1)

func (*shop) Identity() (id, name, address string) { return servers.NodeID, "", "" }
func (*shop) Rebooted() []string                   { return nil }

func (s *shop) Servers(context.Context) (down bool, index uint64) {
	return s.Link.View().Down(), s.Link.Index()
}

// inShop begins with the instances a and b of "db" at index 10.
func inShop(t *testing.T, test func(*testing.T, *shop)) {
	servers.Run(t, 1, func(t *testing.T, c *servers.Cluster) {
		s, link := &shop{Cluster: c, t: t}, c.Link
		g := c.Gate()
		s.relay = New(Config{
			Link: link, Tasks: c.Tasks, Cache: g.Cache, Gate: g, Adopter: adopt.New(c.Tasks, link.Monitor, c.AllocDir),
			Site: site.New(site.Config{Region: link.Region, Node: s, Tasks: c.Tasks, File: link.File, Clock: link.Clock, Log: link.Log}),
		})
		c.Go(s.relay.Site.Run)
		c.Place(provider, nil)
		c.Handle(methodService, s.getService)
		c.Handle(methodServices, s.listServices)
		s.serversHave(10, db("a"), db("b"))
		test(t, s)
	})
}

func db(id string) catalog.Service {
	return catalog.Service{ID: id, ServiceName: "db", Namespace: "default", NodeID: servers.NodeID, AllocID: provider, Port: 5432}
}

func (s *shop) serversHave(index uint64, listed ...catalog.Service) {
	defer s.changed.Broadcast()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.index, s.listed = index, listed
}

// block waits as a server does.
func (s *shop) block(request rpcwire.Value) (index uint64, listed []catalog.Service) {
	ctx, cancel := context.WithTimeout(s.t.Context(), maxWait)
	defer cancel()
	for {
		changed := s.changed.Next()
		s.mu.Lock()
		index, listed = s.index, slices.Clone(s.listed)
		s.mu.Unlock()
		if index > request.Get("MinQueryIndex").Uint() || !wait.For(ctx, wait.Forever, changed) {
			return index, listed
		}
	}
}

func (s *shop) getService(request rpcwire.Value) (rpcwire.Value, error) {
	index, listed := s.block(request)
	listed = slices.DeleteFunc(listed, func(l catalog.Service) bool { return l.ServiceName != request.Get("ServiceName").Text() })
	if choice, ok := catalog.ParseChoice(request.Get("Choose").Text()); ok {
		listed = choice.Cut(choice.Rank(listed, crypto.SHA256))
	}
	var encoded []rpcwire.Value
	for _, l := range listed {
		encoded = append(encoded, services.Encode(l).With("ModifyIndex", rpcwire.Uint(1)))
	}
	return rpcwire.Map{"Index": rpcwire.Uint(index), "Services": rpcwire.Array(encoded...)}.Value(), nil
}

func (s *shop) listServices(request rpcwire.Value) (rpcwire.Value, error) {
	index, listed := s.block(request)
	var stubs []rpcwire.Value
	for _, l := range slices.CompactFunc(listed, func(a, b catalog.Service) bool { return a.ServiceName == b.ServiceName }) {
		stubs = append(stubs, rpcwire.Map{"ServiceName": rpcwire.Text(l.ServiceName)}.Value())
	}
	namespace := rpcwire.Map{"Namespace": rpcwire.Text("default"), "Services": rpcwire.Array(stubs...)}
	return rpcwire.Map{"Index": rpcwire.Uint(index), "Services": rpcwire.Array(namespace.Value())}.Value(), nil
}

// register and remove are the client's writes, which are queued if index is zero.
func (s *shop) register(service catalog.Service, index uint64) {
	s.relay.Site.Wrote(catalog.Record{Service: service, Index: index})
}

func (s *shop) remove(id string, index uint64) {
	s.relay.Site.Wrote(catalog.Record{Service: db(id), Removed: true, Index: index})
}

// watcher is one query of a template.
type watcher struct {
	*shop
	owner   servicecache.Owner
	method  string
	request rpcwire.Value
	has     uint64
	call    *servers.Pending
}

// task returns nomadService "db" of a new task that runs. It has not asked yet.
func (s *shop) task(meta map[string]string) *watcher { return s.taskAt(node.Running, meta) }

func (s *shop) taskAt(progress allocrunner.Progress, meta map[string]string) *watcher {
	id := servers.AllocID(len(s.Tasks.Allocs()) + 1)
	token := servers.JWT(id, time.Hour)
	s.Tasks.Learn(&allocrunner.Alloc{ID: id, Namespace: "default", Tasks: []allocrunner.Task{
		{Name: "app", Templates: templates.Use{Opaque: true}, Meta: meta, Progress: progress, Credentials: []allocrunner.Credential{allocrunner.NewCredential(structs.KindNomad, token)}},
	}})
	request := rpcwire.Map{
		"AuthToken": rpcwire.Text(token), "AllowStale": rpcwire.Bool(true),
		"Region": rpcwire.Text("global"), "Namespace": rpcwire.Text("default"), "ServiceName": rpcwire.Text("db"),
	}
	return &watcher{shop: s, owner: servicecache.Owner{AllocID: id, Task: "app"}, method: methodService, request: request.Value()}
}

// with returns another query of the same task.
func (w *watcher) with(field, value string) *watcher {
	return &watcher{shop: w.shop, owner: w.owner, method: w.method, request: w.request.With(field, rpcwire.Text(value))}
}

func (w *watcher) names() *watcher {
	return &watcher{shop: w.shop, owner: w.owner, method: methodServices, request: w.request.Without("ServiceName")}
}

// waitingFor makes a template's query into a call that returns its reply.
func (r *Relay) waitingFor(method string) Handler {
	return func(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
		replies := make(chan nomadlink.Reply, 1)
		r.templateQuery(ctx, method, request, func(reply nomadlink.Reply) { replies <- reply })
		reply := <-replies
		return reply.Body, reply.Err
	}
}

// poll asks, unless a call is under way, and reports whether that has ended after d.
func (w *watcher) poll(d time.Duration) (ended bool) {
	if w.call == nil {
		w.call = w.Begin(w.relay.waitingFor(w.method), w.request.With("MinQueryIndex", rpcwire.Uint(w.has)))
	}
	servers.Pass(d)
	return w.call.Done()
}

// mustGet checks the IDs or the names of the next answer, and that a template would not ignore it.
func (w *watcher) mustGet(want ...string) {
	w.t.Helper()
	must.True(w.t, w.poll(3*time.Second), must.Sprint("there is no answer"))
	must.NoError(w.t, w.call.Err)
	var got []string
	for item := range w.call.Reply.Get("Services").Items() {
		if w.method == methodService {
			got = append(got, item.Get("ID").Text())
		}
		for stub := range item.Get("Services").Items() {
			got = append(got, stub.Get("ServiceName").Text())
		}
	}
	must.Eq(w.t, want, got)
	index := w.call.Reply.Get("Index").Uint()
	must.NotEq(w.t, w.has, index)
	w.has, w.call = index, nil
}

func (w *watcher) mustWait() {
	w.t.Helper()
	must.False(w.t, w.poll(10*time.Second), must.Sprint("there is an answer"))
}

func (w *watcher) merged() (changed int) {
	changed, _ = w.relay.Merged(servicecache.Key{Owner: w.owner, Upstream: w.Link.String(), Query: digest(w.method, w.request)})
	return changed
}
