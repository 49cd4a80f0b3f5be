package vault

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/claims"
	"github.com/nomad-holdover/holdover/internal/gate/adopt"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// host is what the relays of one agent share.
type host struct {
	*node.Node
	t     *testing.T
	given sync.Map // the JWTs that the client was given
}

func newNode(t *testing.T) *host {
	return &host{Node: node.New(t, policy.Policy{StaleOK: true}), t: t}
}

func (n *host) Given(jwt string) (given, spent bool) {
	_, given = n.given.Load(jwt)
	return given, claims.Read(jwt).Expired()
}

func (*host) ForLogin(_ context.Context, task servicecache.Owner, _ string) string {
	return jwtFor(task.AllocID, "ours")
}

func (*host) Adopted(string) bool                      { return false }
func (*host) CanLogIn(servicecache.Owner, string) bool { return true }

// rig is a Relay, and a tap on the line to its Vault.
type rig struct {
	*Relay
	*host
	url     string
	cluster string
	vault   *url.URL
	stop    func()

	cutOff, silent atomic.Bool
	// loseReplyTo is a path whose next request reaches Vault, but gets no reply.
	loseReplyTo atomic.Value

	mu   sync.Mutex
	sent []sent
}

// sent is a request that reached Vault.
type sent struct {
	path, body string
	header     http.Header
}

func (n *host) relay(cluster string, vault http.Handler) *rig {
	r := &rig{host: n, cluster: cluster}
	tap := httptest.NewServer(r.tap(vault))
	n.t.Cleanup(tap.Close)
	r.vault = &url.URL{Scheme: "http", Host: tap.Listener.Addr().String()}
	r.start()
	must.True(n.t, r.Link.View().Up())
	return r
}

// restart is an agent restart.
func (r *rig) restart() {
	r.stop()
	r.Restart()
	r.start()
}

func (r *rig) start() {
	n := r.host
	ctx, cancel := context.WithCancel(n.t.Context())
	monitor := n.Monitor(upstream.ID{Kind: structs.KindVault, Name: r.cluster})
	r.Relay = New(Config{
		Link: httplink.New(monitor, nomadconfig.Endpoint{URL: r.vault}, nil, nil), Gate: n.Gate, Identities: n, Timeout: time.Minute, DefaultLease: 5 * time.Minute,
		Workloads: n.Workload, Fingerprints: n.Fingerprints(), AllocDir: n.AllocDir,
		Tasks: n.Tasks, Cache: n.Cache, Clock: n.Clock, Adopter: adopt.New(n.Tasks, n.Monitor(upstream.Servers), n.AllocDir),
		Keeper: tokens.New(tokens.Config{
			Monitor: monitor, Gate: n.Gate, Tasks: n.Tasks, Cache: n.Cache, Identities: n, Stopping: ctx, File: n.File, Clock: n.Clock,
		}),
	})
	var running sync.WaitGroup
	running.Go(func() { r.Run(ctx) })
	r.stop = func() {
		cancel()
		running.Wait()
	}
	n.t.Cleanup(r.stop)
	front := httptest.NewServer(r.Relay)
	n.t.Cleanup(func() {
		front.CloseClientConnections()
		front.Close()
	})
	r.url = front.URL
	monitor.Settled(ctx)
}

func (r *rig) tap(vault http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, in *http.Request) {
		if r.cutOff.Load() {
			panic(http.ErrAbortHandler)
		}
		body, _ := io.ReadAll(in.Body)
		if r.silent.Load() {
			select {
			case <-in.Context().Done():
			case <-r.t.Context().Done():
			}
			panic(http.ErrAbortHandler)
		}
		in.Body = io.NopCloser(bytes.NewReader(body))
		path := strings.TrimPrefix(in.URL.Path, "/v1/")
		r.mu.Lock()
		r.sent = append(r.sent, sent{path, string(body), in.Header.Clone()})
		r.mu.Unlock()
		if r.loseReplyTo.CompareAndSwap(path, "") {
			vault.ServeHTTP(httptest.NewRecorder(), in)
			panic(http.ErrAbortHandler)
		}
		vault.ServeHTTP(w, in)
	}
}

func (r *rig) sentTo(path string) (requests []sent) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.sent {
		if s.path == path {
			requests = append(requests, s)
		}
	}
	return requests
}

func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	must.Wait(r.t, wait.InitialSuccess(wait.BoolFunc(holds), wait.Timeout(time.Minute), wait.Gap(10*time.Millisecond)), must.Sprint(what))
}

func (r *rig) cut() {
	r.t.Helper()
	r.cutOff.Store(true)
	r.await("an outage", func() bool { return r.Link.Confirm(r.t.Context()).Down() })
}

func (r *rig) mend() {
	r.t.Helper()
	r.cutOff.Store(false)
	r.await("Vault's return", func() bool { return !r.Link.View().Down() })
}

// addTask adds a running task, which holds the token unless that is empty.
func (r *rig) addTask(allocID, token string, templates ...string) servicecache.Owner {
	task := allocrunner.Task{Vault: &allocrunner.Vault{Cluster: r.Link.Name}, Progress: node.Running}
	for _, text := range templates {
		task.Templates.Add(text, "", "")
	}
	owner := r.AddTask(allocID, task)
	if token != "" {
		r.logIn(owner, token)
	}
	return owner
}

func (r *rig) logIn(owner servicecache.Owner, token string) {
	r.Keeper.LoggedIn(owner, tokens.LoggedIn{Grant: tokens.Grant{Value: token, TTL: time.Hour, Renewable: true}})
}

// entry returns the task's one answer for the template function secret.
func (r *rig) entry(owner servicecache.Owner) (found servicecache.Entry) {
	r.Node.Cache.Each(owner, func(e servicecache.Entry) {
		if e.Label.Func == "secret" {
			found = e
		}
	})
	return found
}

// answer is what the relay said. Its status is zero if it held the request.
type answer struct {
	status int
	body   string
}

// send makes one request, with no retry. headers are names and values in turn.
func (r *rig) send(method, path, body string, headers ...string) answer {
	r.t.Helper()
	ctx, cancel := context.WithCancel(r.t.Context())
	defer cancel()
	request := httptest.NewRequestWithContext(ctx, method, "/v1/"+path, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	recorder, done := httptest.NewRecorder(), make(chan struct{})
	go func() {
		defer close(done)
		r.ServeHTTP(recorder, request)
	}()
	// A request in an outage also counts as held during its own try.
	for deadline, held := time.Now().Add(time.Minute), 0; held < 200; held++ {
		if r.Node.Gate.Held() == 0 {
			held = 0
		}
		select {
		case <-done:
			return answer{recorder.Code, recorder.Body.String()}
		case <-time.After(5 * time.Millisecond):
			must.True(r.t, time.Now().Before(deadline), must.Sprint("neither answered nor held: ", path))
		}
	}
	cancel()
	<-done
	return answer{}
}

// ask is send for a template.
func (r *rig) ask(token, method, path, body string, headers ...string) answer {
	r.t.Helper()
	return r.send(method, path, body, append(headers, "X-Vault-Token", token, "X-Vault-Request", "true")...)
}

var fakeVault = servers.Vault

func says(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}
