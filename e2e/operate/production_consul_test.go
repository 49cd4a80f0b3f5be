//go:build full

package operate

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// consulWorkload is an application that was given Nomad's Consul address.
type consulWorkload struct {
	t          *testing.T
	url, token string
	http       *http.Client
}

func (w consulWorkload) open(ctx context.Context, method, path string, body any) *http.Response {
	w.t.Helper()
	var content bytes.Buffer
	if body != nil {
		must.NoError(w.t, json.NewEncoder(&content).Encode(body))
	}
	request, err := http.NewRequestWithContext(ctx, method, w.url+path, &content)
	must.NoError(w.t, err)
	request.Header.Set("X-Consul-Token", w.token)
	reply, err := w.http.Do(request)
	must.NoError(w.t, err)
	return reply
}

func (w consulWorkload) call(method, path string, body, out any) http.Header {
	w.t.Helper()
	reply := w.open(w.t.Context(), method, path, body)
	defer func() { _ = reply.Body.Close() }()
	content, err := io.ReadAll(reply.Body)
	must.NoError(w.t, err)
	must.Eq(w.t, http.StatusOK, reply.StatusCode, must.Sprintf("%s %s: %s", method, path, content))
	if out != nil {
		must.NoError(w.t, json.Unmarshal(content, out))
	}
	return reply.Header
}

func TestFullOtherConsulTraffic(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Consul: true, ACLs: true})
	elsewhere, err := cluster.NewLink("127.0.0.3:0", c.Consul.Link.Addr())
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, elsewhere.Close()) })
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{HCL: fmt.Sprintf("consul {\n address = %q\n auto_advertise = true\n}", elsewhere.Addr())})

	// What Nomad hands on to workloads.
	var self struct {
		Config struct {
			Consuls []struct{ Addr, GRPCAddr string }
		}
	}
	must.NoError(t, client.Call(ctx, "GET", "/v1/agent/self", nil, &self))
	relay := scenario.UpstreamOfKind(t, client, structs.KindConsul).Listen
	must.Eq(t, relay, "http://"+self.Config.Consuls[0].Addr)
	must.Eq(t, "127.0.0.3:8502", self.Config.Consuls[0].GRPCAddr)
	must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	must.Eq(t, relay, scenario.UpstreamOfKind(t, client, structs.KindConsul).Listen)

	passing := func(service string) scenario.Condition {
		return func() error {
			var instances []struct{ Checks []any }
			err := c.Consul.Call(ctx, "GET", "/v1/health/service/"+service+"?passing", nil, &instances)
			if err == nil && (len(instances) != 1 || len(instances[0].Checks) != 2) { // its own and the node's
				return fmt.Errorf("%s has these passing instances: %v", service, instances)
			}
			return err
		}
	}
	app := consulWorkload{t, relay, c.Consul.Token, &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
	streaming, stop := context.WithTimeout(ctx, 3*scenario.Patience)
	defer stop()
	monitor := app.open(streaming, "GET", "/v1/agent/monitor?loglevel=info", nil)
	defer func() { _ = monitor.Body.Close() }()
	opened := time.Now()

	app.call("PUT", "/v1/agent/service/register", map[string]any{"Name": "app", "Check": map[string]string{"TTL": "10m"}}, nil)
	app.call("PUT", "/v1/agent/check/pass/service:app", nil, nil)
	scenario.Eventually(t, scenario.Patience, passing("app"), passing("nomad-client"))
	mustLogInToConsul(t, c, app)

	var holder, rival struct{ ID string }
	app.call("PUT", "/v1/session/create", map[string]string{"LockDelay": "1ms"}, &holder)
	app.call("PUT", "/v1/session/create", map[string]string{"LockDelay": "1ms"}, &rival)
	acquires := func(session string) (won bool) {
		app.call("PUT", "/v1/kv/lock?acquire="+session, nil, &won)
		return won
	}
	must.True(t, acquires(holder.ID))
	must.False(t, acquires(rival.ID))

	// The watch and the stream both outlast a minute, the usual limit in a proxy.
	index := app.call("GET", "/v1/kv/lock", nil, nil).Get("X-Consul-Index")
	released := make(chan error, 1)
	release := time.AfterFunc(65*time.Second, func() { released <- c.Consul.Call(ctx, "PUT", "/v1/kv/lock?release="+holder.ID, nil, nil) })
	defer release.Stop()
	var lock []struct{ Session string }
	app.call("GET", "/v1/kv/lock?wait=5m&index="+index, nil, &lock)
	must.Eq(t, "", lock[0].Session)
	must.NoError(t, <-released)
	must.True(t, acquires(rival.ID))

	must.NoError(t, c.Consul.Register(ctx, "latecomer", 1))
	lines := bufio.NewScanner(monitor.Body)
	for !strings.Contains(lines.Text(), "latecomer") {
		must.True(t, lines.Scan(), must.Sprintf("the stream ended after %s: %v", time.Since(opened), lines.Err()))
	}

	// A lock's holder must learn that it cannot know.
	c.Consul.Link.Refuse()
	for _, query := range []string{"", "?consistent"} {
		reply := app.open(streaming, "GET", "/v1/kv/lock"+query, nil)
		_ = reply.Body.Close()
		must.Eq(t, http.StatusBadGateway, reply.StatusCode)
	}
}

// mustLogInToConsul uses the Kubernetes method, the only one in Consul 1.7,
// with a stand-in for its API.
func mustLogInToConsul(t *testing.T, c *cluster.Cluster, app consulWorkload) {
	t.Helper()
	kubernetes := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		reply := `{"kind": "ServiceAccount", "apiVersion": "v1", "metadata": {"name": "app", "namespace": "default", "uid": "1"}}`
		if r.Method == http.MethodPost {
			reply = `{"kind": "TokenReview", "apiVersion": "authentication.k8s.io/v1",
				"status": {"authenticated": true, "user": {"username": "system:serviceaccount:default:app", "uid": "1"}}}`
		}
		_, _ = io.WriteString(w, reply)
	}))
	defer kubernetes.Close()
	part := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	jwt := part(`{"alg":"RS256"}`) + "." + part(`{"sub":"app"}`) + "." + part("signature")
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: kubernetes.Certificate().Raw})
	must.NoError(t, c.Consul.Call(t.Context(), "PUT", "/v1/acl/auth-method", map[string]any{
		"Name": "standin", "Type": "kubernetes", "Config": map[string]string{"Host": kubernetes.URL, "CACert": string(ca), "ServiceAccountJWT": jwt},
	}, nil))
	must.NoError(t, c.Consul.Call(t.Context(), "PUT", "/v1/acl/binding-rule", map[string]string{"AuthMethod": "standin", "BindType": "service", "BindName": "app"}, nil))

	var token struct{ AccessorID, SecretID string }
	app.token = ""
	app.call("POST", "/v1/acl/login", map[string]string{"AuthMethod": "standin", "BearerToken": jwt}, &token)
	app.token = token.SecretID
	app.call("GET", "/v1/acl/token/self", nil, nil)
	app.call("POST", "/v1/acl/logout", nil, nil)
	must.ErrorContains(t, c.Consul.Call(t.Context(), "GET", "/v1/acl/token/"+token.AccessorID, nil, nil), "ACL not found")
}
