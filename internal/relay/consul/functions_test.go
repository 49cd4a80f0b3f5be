package consul

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul-template/dependency"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/test/cluster"
	library "github.com/nomad-holdover/holdover/internal/test/functions"
	"github.com/nomad-holdover/holdover/internal/test/node"
)

// newerConsul adds to a real Consul the endpoints that its version lacks.
func newerConsul(t *testing.T, address string) http.Handler {
	target, err := url.Parse(address)
	must.NoError(t, err)
	mux := http.NewServeMux()
	mux.Handle("/", httputil.NewSingleHostReverseProxy(target))
	for path, body := range map[string]string{
		"/v1/peerings":          `[{"ID":"1","Name":"east"}]`,
		"/v1/partitions":        `[{"Name":"default"}]`,
		"/v1/exported-services": `[{"Service":"web","Consumers":{"Peers":["east"]}}]`,
		"/v1/imported-services": `{"Partition":"default","ImportedServices":[{"Service":"web","SourcePartition":"east"}]}`,
	} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Consul-Index", "7")
			_, _ = io.WriteString(w, body)
		})
	}
	return mux
}

// everyFunction returns a fresh dependency behind each template function.
func everyFunction(t *testing.T) (all []dependency.Dependency) {
	add := func(d dependency.Dependency, err error) {
		must.NoError(t, err)
		all = append(all, d)
	}
	add(dependency.NewKVGetQuery("app/a"))
	add(dependency.NewKVGetQuery("missing"))
	add(dependency.NewKVListQuery("app"))
	add(dependency.NewKVListQuery("missing"))
	add(dependency.NewHealthServiceQuery("web"))
	add(dependency.NewHealthServiceQuery("v2.web@dc1~_agent|any"))
	add(dependency.NewHealthConnectQuery("web"))
	add(dependency.NewCatalogServicesQuery(""))
	add(dependency.NewCatalogNodesQuery(""))
	add(dependency.NewCatalogNodeQuery(""))
	add(dependency.NewCatalogNodeQuery("consul"))
	add(dependency.NewCatalogDatacentersQuery(false))
	add(dependency.NewConnectCAQuery(), nil)
	add(dependency.NewConnectLeafQuery("web"), nil)
	add(dependency.NewKVGetQuery("app//a"))
	add(dependency.NewListPeeringQuery(""))
	add(dependency.NewListPartitionsQuery())
	add(dependency.NewListExportedServicesQuery("default"))
	add(dependency.NewListImportedServicesQuery("default"))
	add(dependency.NewCatalogDatacentersQuery(true))
	return all
}

func TestNoFunctionOfConsulTemplateIsLeftOut(t *testing.T) {
	var tried []string
	for _, d := range everyFunction(t) {
		tried = append(tried, fmt.Sprintf("%T", d))
	}
	for name, queries := range library.Queries(t) {
		for _, d := range queries {
			if d.Type() == dependency.TypeConsul {
				must.SliceContains(t, tried, fmt.Sprintf("%T", d), must.Sprint(name))
			}
		}
	}
}

func TestDatacentersThatFailAreStillLeftOut(t *testing.T) {
	log.SetOutput(io.Discard)
	var eastFails atomic.Bool
	consul := fakeConsul()
	r := newRig(t, http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		switch {
		case in.URL.Path == "/v1/catalog/datacenters":
			_, _ = io.WriteString(w, `["east","home"]`)
		case in.URL.Path != "/v1/catalog/services":
			consul.ServeHTTP(w, in)
		case in.URL.Query().Get("dc") == "east" && eastFails.Load():
			http.Error(w, "No path to datacenter", http.StatusInternalServerError)
		default:
			w.Header().Set("X-Consul-Index", "7")
			w.Header().Set("X-Consul-Lastcontact", "0")
			_, _ = io.WriteString(w, `{"consul":[]}`)
		}
	}))
	// With no such template on the node, it is an application's consistent read.
	r.call("GET", "/v1/catalog/services?consistent=&dc=home", "", "")
	must.Eq(t, 0, r.answersOf(shared))

	task := allocrunner.Task{Progress: node.Running}
	task.Templates.Add(`{{ datacenters true }}`, "", "")
	r.AddTask("alloc", task)
	clients := dependency.NewClientSet()
	defer clients.Stop()
	must.NoError(t, clients.CreateConsulClient(&dependency.CreateConsulClientInput{Address: r.url}))
	mustList := func(want ...string) {
		t.Helper()
		d, err := dependency.NewCatalogDatacentersQuery(true)
		must.NoError(t, err)
		got, _, err := d.Fetch(clients, &dependency.QueryOptions{AllowStale: true})
		must.NoError(t, err)
		must.Eq[any](t, want, got)
	}
	mustList("east", "home")
	eastFails.Store(true)
	mustList("home")
	mustList("home")
	r.monitor.Drill(time.Hour)
	mustList("home")
}

func TestEveryTemplateFunctionRidesOutAnOutage(t *testing.T) {
	log.SetOutput(io.Discard) // consul-template traces every request
	ctx := t.Context()
	c, err := cluster.Start(ctx, cluster.Options{Consul: true})
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, c.Close()) })
	must.NoError(t, c.Consul.Put(ctx, "app/a", "one"))
	must.NoError(t, c.Consul.Register(ctx, "web", 8001, "v1"))
	must.NoError(t, c.Consul.Register(ctx, "web", 8002, "v2"))

	r := newRig(t, newerConsul(t, c.Consul.URL))
	task := allocrunner.Task{Progress: node.Running}
	task.Templates.Add(`{{ node }}{{ datacenters true }}`, "", "")
	task.Templates.Add("", "", "") // a template from a file may ask the others
	r.AddTask("alloc", task)
	fetch := func(d dependency.Dependency, index uint64, wait time.Duration) (any, uint64) {
		t.Helper()
		clients := dependency.NewClientSet() // anew, since a client remembers the node's name
		defer clients.Stop()
		must.NoError(t, clients.CreateConsulClient(&dependency.CreateConsulClientInput{Address: r.url}))
		data, meta, err := d.Fetch(clients, &dependency.QueryOptions{AllowStale: true, WaitIndex: index, WaitTime: wait})
		must.NoError(t, err, must.Sprint(d))
		return data, meta.LastIndex
	}

	var healthy []any
	for _, d := range everyFunction(t) {
		data, _ := fetch(d, 0, time.Minute)
		healthy = append(healthy, data)
	}
	must.Eq[any](t, "one", healthy[0])
	must.NotEq(t, healthy[4], healthy[5])

	r.monitor.Drill(time.Hour)
	must.NoError(t, c.Consul.Put(ctx, "app/a", "two"))
	for i, d := range everyFunction(t) {
		data, _ := fetch(d, 0, time.Minute)
		must.Eq(t, healthy[i], data, must.Sprint(d))
	}

	// A blocking query waits its time and keeps its index, and sees the change
	// as soon as Consul is back.
	key := everyFunction(t)[0]
	_, index := fetch(key, 0, time.Minute)
	began := time.Now()
	_, same := fetch(key, index, 300*time.Millisecond)
	must.GreaterEq(t, 300*time.Millisecond, time.Since(began))
	must.Eq(t, index, same)
	time.AfterFunc(100*time.Millisecond, func() { r.monitor.Drill(0) })
	data, newer := fetch(key, index, time.Minute)
	must.Eq[any](t, "two", data)
	must.Greater(t, index, newer)
}
