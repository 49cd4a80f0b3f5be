package consul

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/internal/upstream/nodetls"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestTheGRPCPortIsTheOneThatNomadWouldTake(t *testing.T) {
	for name, c := range map[string]struct {
		ports  string
		secure bool
		want   int
	}{
		"plain":           {`"GRPCPort":9502,"GRPCTLSPort":9503`, false, 9502},
		"TLS":             {`"GRPCPort":9502,"GRPCTLSPort":9503`, true, 9503},
		"TLS before 1.14": {`"GRPCPort":9502`, true, 9502},
		"off":             {`"GRPCPort":-1`, false, 0},
	} {
		t.Run(name, func(t *testing.T) {
			consul := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
				if in.Header.Get("X-Consul-Token") == "the agent's" {
					_, _ = io.WriteString(w, `{"DebugConfig":{`+c.ports+`}}`)
				}
			}))
			defer consul.Close()
			var client *nodetls.Client
			if c.secure {
				consul.StartTLS()
				var err error
				client, err = nodetls.NewClient(nomadconfig.TLS{SkipVerify: true})
				must.NoError(t, err)
			} else {
				consul.Start()
			}
			address, err := url.Parse(consul.URL)
			must.NoError(t, err)
			n := node.New(t, policy.Policy{StaleOK: true})
			link := httplink.New(n.Monitor(upstream.ID{Kind: structs.KindConsul, Name: "default"}), nomadconfig.Endpoint{URL: address}, client, nil)
			relay := New(Config{Link: link, Gate: n.Gate, Tasks: n.Tasks, File: n.File, Fingerprints: n.Fingerprints()})
			must.Eq(t, c.want, relay.GRPCPort(t.Context(), "the agent's"))

			// Nomad's fingerprint passes, and at the next start Consul is away.
			relay.Fingerprints.FirstContact = func() time.Time { return time.Time{} }
			fingerprint := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/v1/agent/self", nil)
			fingerprint.Header.Set("X-Consul-Token", "the agent's")
			relay.ServeHTTP(httptest.NewRecorder(), fingerprint)
			consul.Close()
			must.Eq(t, c.want, relay.GRPCPort(t.Context(), "the agent's"))
		})
	}
}
