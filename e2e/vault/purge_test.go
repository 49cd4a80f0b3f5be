package vault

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
	"github.com/nomad-holdover/holdover/internal/test/scenario"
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
	c := scenario.StartCluster(t, cluster.Options{Vault: true})
	must.NoError(t, c.Vault.PutKV2(ctx, "app", map[string]string{"value": "one"}))
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{HCL: hurryKV2(t, c)})
	task := scenario.RunJob(t, client, scenario.VaultJob("app", "noop", `{{ with secret "kv2/app" }}{{ .Data.data.value }}{{ end }}`))

	must.Zero(t, scenario.Holdover(t, client, "cache", "purge", "-all").ExitCode)
	must.NoError(t, c.Vault.PutKV2(ctx, "app", map[string]string{"value": "two"}))
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("two", task))

	c.Vault.Link.Refuse()
	must.NoError(t, client.Stop(ctx, syscall.SIGTERM))
	must.NoError(t, os.Remove(task.RenderedPath(0)))
	must.NoError(t, client.Start(ctx))
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("two", task))
	scenario.Consistently(t, 3*time.Second, scenario.Running(1, task))

	// Nomad supervises a task again only once its templates have rendered.
	must.NoError(t, task.Crash())
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, task), scenario.Rendered("two", task))
}
