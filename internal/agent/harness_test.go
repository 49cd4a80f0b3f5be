package agent

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// rig is a node's files, a Consul and a Vault, and servers that hang up. No
// address is left at its default, where this machine may have the real thing.
type rig struct {
	*node
	t       *testing.T
	dir     string
	started bool

	// These go into the configuration.
	servers, consul, vault            string
	settings, consulBlock, vaultBlock string

	mu     sync.Mutex
	logged bytes.Buffer
}

func newRig(t *testing.T) *rig {
	// yamux pools its timers, and one from a synctest bubble is fatal outside it.
	// Two collections empty a pool.
	runtime.GC()
	runtime.GC()
	// t.TempDir's path is too long for sockets.
	dir, err := os.MkdirTemp("", "agent")
	must.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	// The default key goes to neither this machine's folders nor its TPM.
	t.Setenv("XDG_STATE_HOME", filepath.Join(dir, "state"))
	t.Setenv("HOLDOVER_TPM", "none")
	r := &rig{t: t, dir: dir, settings: "stale_ok = true"}
	r.consul, r.vault = r.serve(servers.Consul()).URL, r.serve(servers.Vault(nil)).URL

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
	})
	r.servers = listener.Addr().String()
	t.Cleanup(r.stop)
	return r
}

func (r *rig) serve(handler http.Handler) *httptest.Server {
	server := httptest.NewServer(handler)
	r.t.Cleanup(server.Close)
	return server
}

func (r *rig) serveSocket(name string, handler http.Handler) {
	listener, err := net.Listen("unix", r.path(name))
	must.NoError(r.t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	server.Start()
	r.t.Cleanup(server.Close)
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) write(name, text string) (path string) {
	must.NoError(r.t, os.WriteFile(r.path(name), []byte(text), 0o700))
	return r.path(name)
}

// args writes the configuration, and returns Nomad's arguments.
func (r *rig) args() []string {
	return []string{"-config=" + r.write("nomad.hcl", `
		data_dir = "`+r.path("data")+`"
		client {
			enabled = true
			servers = ["`+r.servers+`"]
			template {
				`+r.settings+`
			}
		}
		consul {
			address = "`+r.consul+`"
			`+r.consulBlock+`
		}
		vault {
			enabled = true
			address = "`+r.vault+`"
			`+r.vaultBlock+`
		}
		plugin "docker" {
			config {
				endpoint = "unix://`+r.path("docker.sock")+`"
			}
		}`)}
}

func (r *rig) tryOpen() (*node, error) {
	config, err := nomadconfig.Load(r.args(), nil)
	must.NoError(r.t, err)
	return openNode(r.t.Context(), config, hclog.New(&hclog.LoggerOptions{Output: &r.logged, Mutex: &r.mu}))
}

// open stops the last node, and opens one that is not started.
func (r *rig) open() *rig {
	r.stop()
	var err error
	r.node, err = r.tryOpen()
	must.NoError(r.t, err)
	return r
}

// boot is open and start. It returns once Consul and Vault have been probed.
func (r *rig) boot() *rig {
	r.open().start()
	r.started = true
	for _, u := range r.upstreams[1:] {
		u.Settled(r.t.Context())
	}
	return r
}

func (r *rig) stop() {
	if r.node != nil {
		if !r.started {
			r.start() // the workers close the listeners
		}
		r.close()
		r.node, r.started = nil, false
	}
}

func (r *rig) logs() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logged.String()
}

func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	must.Wait(r.t, wait.InitialSuccess(wait.BoolFunc(holds), wait.Timeout(20*time.Second), wait.Gap(5*time.Millisecond)), must.Sprint(what))
}

func (r *rig) upstream(kind structs.Kind) structs.Upstream {
	for _, u := range r.Status().Upstreams {
		if u.Kind == kind {
			return u
		}
	}
	return structs.Upstream{}
}

// get asks a relay, at the address that Nomad is given.
func (r *rig) get(address, path string) (status int, body string) {
	r.t.Helper()
	network := "tcp"
	if filepath.IsAbs(address) {
		network = "unix"
	}
	client := http.Client{Timeout: 20 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial(network, address) },
	}}
	response, err := client.Get("http://localhost" + path)
	must.NoError(r.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must.NoError(r.t, err)
	return response.StatusCode, string(text)
}

// place adds a running task, with a cached answer from each of those upstreams.
func (r *rig) place(allocID string, meta map[string]string, upstreams ...string) {
	r.tasks.Learn(&allocrunner.Alloc{ID: allocID, Tasks: []allocrunner.Task{
		{Name: "app", Meta: meta, Progress: allocrunner.Progress{Started: true, State: "running"}},
	}})
	for _, name := range upstreams {
		r.gate.Put(servicecache.Entry{Key: servicecache.Key{Owner: servicecache.Owner{AllocID: allocID, Task: "app"}, Upstream: name}})
	}
}

func (r *rig) warnings() string {
	var all []string
	for _, w := range r.Status().Warnings {
		all = append(all, w.Code+": "+w.Message)
	}
	return strings.Join(all, "\n")
}
