package consul

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/gate/adopt"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// given is the set of JWTs that the client was handed.
type given map[string]bool

func (g given) Given(jwt string) (bool, bool) { return g[jwt], false }

type rig struct {
	*node.Node
	t       *testing.T
	consul  *url.URL
	given   given
	monitor *upstream.Monitor
	relay   *Relay
	url     string

	fromNomad atomic.Bool
}

func newRig(t *testing.T, consul http.Handler) *rig {
	server := httptest.NewServer(consul)
	t.Cleanup(server.Close)
	address, err := url.Parse(server.URL)
	must.NoError(t, err)
	// Exit makes a miss an error and not a wait, so that tests can see it.
	r := &rig{Node: node.New(t, policy.Policy{StaleOK: true, Exit: true}), t: t, consul: address, given: given{}}
	r.start()
	return r
}

// start starts a relay on the node's storage, as an agent restart does.
func (r *rig) start() {
	r.monitor = r.Monitor(upstream.ID{Kind: structs.KindConsul, Name: "default"})
	link := httplink.New(r.monitor, nomadconfig.Endpoint{URL: r.consul}, nil, nil)
	relay := New(Config{
		Link: link, Gate: r.Gate, Tasks: r.Tasks, Identities: r.given, File: r.File, Fingerprints: r.Fingerprints(),
		Adopter:   adopt.New(r.Tasks, r.Monitor(upstream.Servers), r.AllocDir),
		FromNomad: func(context.Context) bool { return r.fromNomad.Load() },
	})
	r.Go(relay.Run)
	server := httptest.NewServer(relay)
	r.t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	r.relay, r.url = relay, server.URL
	r.monitor.Settled(r.t.Context())
}

func (r *rig) call(method, path, token, body string) (int, string) {
	r.t.Helper()
	request, err := http.NewRequestWithContext(r.t.Context(), method, r.url+path, strings.NewReader(body))
	must.NoError(r.t, err)
	if token != "" {
		request.Header.Set("X-Consul-Token", token)
	}
	response, err := http.DefaultClient.Do(request)
	must.NoError(r.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must.NoError(r.t, err)
	return response.StatusCode, string(text)
}
