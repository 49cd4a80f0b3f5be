package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// hurryKV2 returns the configuration for a Vault whose KV v2 secrets have a
// lease of 3 s. With none, a template reads one again only after 5 minutes.
func hurryKV2(t *testing.T, c *cluster.Cluster) (hcl string) {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: c.Vault.Link.Addr()})
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	proxy.ModifyResponse = func(r *http.Response) error {
		if !strings.HasPrefix(r.Request.URL.Path, "/v1/kv2/data/") {
			return nil
		}
		body, err := io.ReadAll(r.Body)
		err = errors.Join(err, r.Body.Close())
		body = bytes.Replace(body, []byte(`"lease_duration":0`), []byte(`"lease_duration":3`), 1)
		r.Body = io.NopCloser(bytes.NewReader(body))
		r.Header.Set("Content-Length", strconv.Itoa(len(body)))
		return err
	}
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	return fmt.Sprintf("vault {\n  address = %q\n}", server.URL)
}

// A template asks what kind of mount a secret is on only once in each run of
// the agent. So a purge of that answer is not made good by the next read.
func TestKV2SecretRidesOutAnOutageAfterAPurge(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := startCluster(t, cluster.Options{Vault: true})
	must.NoError(t, c.Vault.PutKV2(ctx, "app", map[string]string{"value": "one"}))
	client := startHoldover(t, c, cluster.ClientOptions{HCL: hurryKV2(t, c)})
	task := runJob(t, client, vaultJob("app", "noop", `{{ with secret "kv2/app" }}{{ .Data.data.value }}{{ end }}`))

	must.Zero(t, holdover(t, client, "cache", "purge", "-all").ExitCode)
	must.NoError(t, c.Vault.PutKV2(ctx, "app", map[string]string{"value": "two"}))
	eventually(t, patience, rendered("two", task))

	c.Vault.Link.Refuse()
	must.NoError(t, client.Stop(ctx, syscall.SIGTERM))
	must.NoError(t, os.Remove(task.RenderedPath(0)))
	must.NoError(t, client.Start(ctx))
	eventually(t, patience, rendered("two", task))
	consistently(t, 3*time.Second, running(1, task))

	// Nomad supervises a task again only once its templates have rendered.
	must.NoError(t, task.Crash())
	eventually(t, patience, running(2, task), rendered("two", task))
}
