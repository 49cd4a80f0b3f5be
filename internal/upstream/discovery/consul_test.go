package discovery

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
)

func consulFinder(t *testing.T, datacenters []string, service http.HandlerFunc) *Finder {
	t.Helper()
	mux := http.NewServeMux()
	mux.HandleFunc("GET /prefix/v1/catalog/datacenters", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(datacenters)
	})
	mux.HandleFunc("GET /prefix/v1/catalog/service/control", service)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	base, err := url.Parse(server.URL + "/prefix")
	must.NoError(t, err)

	f := newFinder()
	f.Consul = &ConsulSource{
		Config:  nomadconfig.Consul{Token: secret, Auth: "me:a:b", Namespace: "ops", ServerServiceName: "control"},
		Client:  server.Client(),
		BaseURL: base,
	}
	return f
}

func TestConsulStopsAtTheFirstDatacenterWithServers(t *testing.T) {
	t.Parallel()
	f := consulFinder(t, []string{"near", "far"}, func(w http.ResponseWriter, r *http.Request) {
		test.Eq(t, "dc=near&near=_agent&ns=ops&stale=&tag=rpc", r.URL.RawQuery)
		test.Eq(t, secret, r.Header.Get("X-Consul-Token"))
		user, password, _ := r.BasicAuth()
		test.Eq(t, "me a:b", user+" "+password)
		_, _ = io.WriteString(w, `[{"Address": "127.0.0.5", "ServiceAddress": "::1", "ServicePort": 5000},
			{"Address": "127.0.0.6", "ServicePort": 4647}]`)
	})
	f.Join.Servers = []string{"127.0.0.9"}
	servers, err := f.Find(t.Context())
	must.NoError(t, err)
	must.Eq(t, []string{"127.0.0.9:4647", "[::1]:5000", "127.0.0.6:4647"}, servers)
}

func TestConsulPassesOverAFailedDatacenter(t *testing.T) {
	t.Parallel()
	f := consulFinder(t, []string{"near", "far"}, func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("dc") == "near" {
			http.Error(w, "No cluster leader", http.StatusInternalServerError)
			return
		}
		_, _ = io.WriteString(w, `[{"Address": "127.0.0.6", "ServicePort": 4647}]`)
	})
	servers, err := f.Find(t.Context())
	must.NoError(t, err)
	must.Eq(t, []string{"127.0.0.6:4647"}, servers)
}

func TestConsulAsksALimitedNumberOfDatacenters(t *testing.T) {
	t.Parallel()
	var datacenters []string
	for i := range 20 {
		datacenters = append(datacenters, fmt.Sprint("dc", i))
	}
	var asked atomic.Int32
	_, err := consulFinder(t, datacenters, func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		_, _ = io.WriteString(w, "[]")
	}).Find(t.Context())
	must.ErrorContains(t, err, "server_service_name")
	must.Eq(t, maxDatacenters, asked.Load())
}

func TestConsulDenial(t *testing.T) {
	t.Parallel()
	_, err := consulFinder(t, []string{"near"}, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "bad token "+secret, http.StatusForbidden)
	}).Find(t.Context())
	must.ErrorContains(t, err, "check consul.token")
	must.StrNotContains(t, err.Error(), secret)
}
