package nomadconfig

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/nomad-holdover/holdover/internal/test/programs"
	"github.com/nomad-holdover/holdover/internal/version"
)

// quietClient keeps a real agent off the network.
const quietClient = `
data_dir             = %q
bind_addr            = "127.0.0.1"
disable_update_check = true
ports { http = %d }
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
client {
  enabled           = true
  network_interface = "lo"
  cpu_total_compute = 1000
  options {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
    "driver.allowlist"     = "raw_exec"
  }
  template { stale_ok = true }
}
consul {
  client_auto_join = false
  auto_advertise   = false
}
`

// agentView is a running agent's whole configuration, of a shape that changes with its version.
type agentView map[string]any

func (v agentView) client() agentView { return v["Client"].(map[string]any) }

func (v agentView) first(clusters string) agentView { return v[clusters].([]any)[0].(map[string]any) }

func viewOfAgent(t *testing.T, port int, args, env []string) agentView {
	t.Helper()
	cmd := exec.Command(programs.Path(t, "nomad"), append([]string{"agent"}, args...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = env, t.Output(), t.Output()
	must.NoError(t, cmd.Start())
	defer func() {
		must.NoError(t, cmd.Process.Kill())
		_ = cmd.Wait() // killed
	}()

	var self struct{ Config agentView }
	client := http.Client{Timeout: 10 * time.Second}
	must.Wait(t, wait.InitialSuccess(wait.Timeout(time.Minute), wait.Gap(100*time.Millisecond), wait.ErrorFunc(func() error {
		resp, err := client.Get(fmt.Sprintf("http://127.0.0.1:%d/v1/agent/self", port))
		if err != nil {
			return err
		}
		defer func() { _ = resp.Body.Close() }()
		return json.NewDecoder(resp.Body).Decode(&self)
	})))
	return self.Config
}

func TestRunningAgentDiffersOnlyInWhatWeDerive(t *testing.T) {
	t.Parallel()
	stub := func() string {
		server := httptest.NewUnstartedServer(http.NotFoundHandler())
		// The agent pings its servers before it starts, and would wait 40 s for an answer.
		server.Config.ReadHeaderTimeout = 200 * time.Millisecond
		server.Start()
		t.Cleanup(server.Close)
		return server.Listener.Addr().String()
	}
	upstream, overridden, relay := stub(), stub(), stub()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	port := listener.Addr().(*net.TCPAddr).Port
	must.NoError(t, listener.Close())

	// Two files of one directory that both have a consul block bring back the
	// default address, here from the environment, over the first -config's.
	dir := t.TempDir()
	first := writeFile(t, filepath.Join(dir, "first.conf"), fmt.Sprintf(
		"client {\r\n servers = [%q]\r\n}\r\nconsul { address = %q tags = [\"once\"] }", upstream, overridden))
	writeFile(t, filepath.Join(dir, "d/a.hcl"), fmt.Sprintf(quietClient, filepath.Join(dir, "data"), port))
	writeFile(t, filepath.Join(dir, "d/b.json"), fmt.Sprintf(
		`{"consul": {"timeout": "1s"}, "vault": {"enabled": "1", "address": "http://%s"},
		  "client": {"servers": [%[1]q], "server_join": {"retry_join": [%[1]q]}, "reserved": {"cpu": 7}}}`, upstream))
	args := []string{"-config", first, "-config", filepath.Join(dir, "d"), "-servers", upstream, "-region=eu", "-meta", "k=v", "-log-level=ERROR"}
	env := []string{"PATH=" + os.Getenv("PATH"), "CONSUL_HTTP_ADDR=" + upstream}

	c, err := Load(args, env)
	must.NoError(t, err)
	stock := viewOfAgent(t, port, args, env)
	must.Eq[any](t, stock.first("Consuls")["Addr"], c.Consuls[0].URL.Host)
	must.Eq[any](t, stock.first("Vaults")["Addr"], c.Vaults[0].URL.String())
	must.Eq(t, fmt.Sprint(stock.client()["Servers"]), fmt.Sprint(c.Join.Servers))

	socket := filepath.Join(dir, `"${v`)
	derived, err := c.Derive(t.TempDir(), t.TempDir(), Relays{RPC: relay, Consul: map[string]string{"default": relay}, Vault: map[string]string{"default": socket}})
	must.NoError(t, err)
	ours := viewOfAgent(t, port, derived.Args, derived.Env)

	want := stock
	for _, paths := range []string{"Files", "ConfigPaths"} {
		delete(want, paths)
		delete(ours, paths)
	}
	want.client()["Servers"] = []any{relay}
	want.client()["ServerJoin"].(map[string]any)["RetryJoin"] = []any{}
	want.client()["Options"].(map[string]any)["env.denylist"] = builtinDenylist + ",VAULT_CLIENT_TIMEOUT,NOTIFY_SOCKET"
	want.client()["Meta"] = map[string]any{
		"k": "v", "holdover_version": version.String(), "holdover_stale_ok": "true", "holdover_stale_limit_seconds": "259200",
	}
	want.first("Consuls")["Addr"] = relay
	want.first("Vaults")["Addr"] = "unix://" + socket
	must.Eq(t, want, ours)
}
