package vault

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"sync"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// shared is the one real Vault of this package's tests, which do not disturb it.
var shared struct {
	once    sync.Once
	cluster *cluster.Cluster
	err     error
}

func TestMain(m *testing.M) {
	log.SetOutput(io.Discard) // consul-template traces to it
	code := m.Run()
	if shared.cluster != nil {
		if err := shared.cluster.Close(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// realRig returns a relay to the real Vault, and the token of a running task
// that may do anything there.
func realRig(t *testing.T, templates ...string) (r *rig, vault *cluster.Vault, token string) {
	shared.once.Do(func() {
		ctx := context.Background()
		if shared.cluster, shared.err = cluster.Start(ctx, cluster.Options{Vault: true}); shared.err == nil {
			shared.err = shared.cluster.Vault.SetTaskRules(ctx, `path "*" { capabilities = ["create", "read", "update", "list"] }`)
		}
	})
	must.NoError(t, shared.err)
	vault = shared.cluster.Vault
	var created secret
	must.NoError(t, vault.Call(t.Context(), http.MethodPut, "/v1/auth/token/create", `{"policies": ["task"], "ttl": "1h"}`, &created))
	address, err := url.Parse(vault.URL)
	must.NoError(t, err)
	r = newNode(t).relay("default", httputil.NewSingleHostReverseProxy(address))
	r.addTask("alloc", created.Auth.ClientToken, templates...)
	return r, vault, created.Auth.ClientToken
}
