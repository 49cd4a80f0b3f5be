//go:build full

package operate

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/rundir"
	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/programs"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestFullOperatingThroughAPlainRelay(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{})
	operateThroughTheRelay(t, c, scenario.StartHoldover(t, c, cluster.ClientOptions{UnreachableHTTP: true}))
}

func TestFullAdoptAndLeaveOnNomad19WithTLS(t *testing.T) {
	t.Parallel()
	adoptAndLeave(t, cluster.Options{Nomad: programs.Nomad19, Vault: true, Consul: true, ACLs: true, TLS: true})
}

func TestFullTLSFailuresAreNamed(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, TLS: true})
	other := scenario.StartCluster(t, cluster.Options{TLS: true})
	client := unstartedHoldover(t, c, cluster.ClientOptions{})
	everywhere := func(lines string) string {
		return fmt.Sprintf("tls {\n%s\n}\nconsul {\n%[1]s\n}\nvault {\n%[1]s\n}\n", lines)
	}
	blamesTLS := func(kinds ...structs.Kind) scenario.Condition {
		return func() error {
			for _, kind := range kinds {
				if u := scenario.UpstreamOfKind(t, client, kind); u.State != structs.UpstreamDown || !strings.HasPrefix(u.Cause, "TLS failure") {
					return fmt.Errorf("%s is %s: %s", kind, u.State, u.Cause)
				}
			}
			return nil
		}
	}
	reload := func(hcl string, conditions ...scenario.Condition) {
		t.Helper()
		client.Options.HCL = hcl
		must.NoError(t, client.Reload())
		scenario.Eventually(t, scenario.Patience, conditions...)
	}
	mended := scenario.UpstreamsAre(t, client, structs.UpstreamUp, scenario.AllKinds...)

	startUntilReady(t, client)
	reload(everywhere(fmt.Sprintf("ca_file = %q", other.TLS.CA)), blamesTLS(scenario.AllKinds...), scenario.Logged(client, "TLS failure"))
	reload("", mended)
	reload(everywhere(fmt.Sprintf("cert_file = %q\nkey_file = %q", other.TLS.Cert, other.TLS.Key)), blamesTLS(scenario.AllKinds...))
	reload("", mended)
	reload(`vault { tls_server_name = "another.invalid" }`, blamesTLS(structs.KindVault))
}

// frontOf serves an upstream under a path prefix, as a reverse proxy would.
func frontOf(t *testing.T, link *cluster.Link, network, address, prefix string) string {
	t.Helper()
	listener, err := net.Listen(network, address)
	must.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: link.Addr()})
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.StripPrefix(prefix, proxy)}}
	server.Start()
	t.Cleanup(func() {
		server.CloseClientConnections()
		_ = server.Config.Close()
	})
	if network == "unix" {
		return "unix://" + address
	}
	return server.URL + prefix
}

// mustServeFromTheCache runs a task for each upstream, and has an agent that
// starts with all of them cut write their files again.
func mustServeFromTheCache(t *testing.T, c *cluster.Cluster, client *cluster.Client) {
	t.Helper()
	scenario.PutEverywhere(t, c, "app", "one")
	tasks := scenario.RunJobs(t, client, scenario.Readers("app", "app")...)
	c.Links().Refuse()
	must.NoError(t, client.Stop(t.Context(), syscall.SIGKILL))
	for _, task := range tasks {
		must.NoError(t, os.Remove(task.RenderedPath(0)))
	}
	must.NoError(t, client.Start(t.Context()))
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("one", tasks...), scenario.Running(2, tasks...), scenario.TasksAre(t, client, structs.StateStale, tasks...))
	must.NoError(t, client.Stop(t.Context(), syscall.SIGTERM))
}

func TestFullSocketUpstreamsAndALongDataDir(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
	client := unstartedHoldover(t, c, cluster.ClientOptions{})
	long := filepath.Join(client.Dir, strings.Repeat("long-", 24))
	must.NoError(t, os.Mkdir(long, 0o755))
	must.NoError(t, os.Symlink(long, client.DataDir())) // where the cluster's helpers look
	client.Options.HCL = fmt.Sprintf("data_dir = %q\nconsul { address = %q }\nvault { address = %q }", long,
		frontOf(t, c.Consul.Link, "unix", filepath.Join(c.Dir, "consul.sock"), ""),
		frontOf(t, c.Vault.Link, "unix", filepath.Join(c.Dir, "vault.sock"), ""))
	startUntilReady(t, client)
	must.Eq(t, 0, scenario.Holdover(t, client, "status", "-data-dir="+long).ExitCode)
	socket := strings.TrimPrefix(scenario.UpstreamOfKind(t, client, structs.KindVault).Listen, "unix://")
	mustServeFromTheCache(t, c, client)
	must.DirNotExists(t, filepath.Dir(socket))
}

// Passed on to Nomad, each of these would take it round a relay.
func TestFullUpstreamsNamedByFlagsAndVariables(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
	port, err := c.ReservePort()
	must.NoError(t, err)
	unused := fmt.Sprint("127.0.0.1:", port)
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{
		Join: cluster.JoinNone,
		HCL:  fmt.Sprintf("consul { address = %q }", unused),
		Args: []string{"-servers", c.Servers[0].Link.Addr(), "-consul-address=" + c.Consul.Link.Addr()},
		// Only the proxy leads to Vault.
		Env: []string{"VAULT_AGENT_ADDR=http://" + unused, "VAULT_PROXY_ADDR=" + frontOf(t, c.Vault.Link, "tcp", "127.0.0.1:0", "")},
	})
	must.Eq(t, "http://"+unused, scenario.UpstreamOfKind(t, client, structs.KindVault).Address)
	mustServeFromTheCache(t, c, client)
}

func TestFullConsulTLSFromTheEnvironment(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, TLS: true})
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{
		HCL: "consul { ssl = false }",
		Env: []string{"CONSUL_HTTP_SSL=true", "CONSUL_CACERT=" + c.TLS.CA, "CONSUL_CLIENT_CERT=" + c.TLS.Cert, "CONSUL_CLIENT_KEY=" + c.TLS.Key},
	})
	mustServeFromTheCache(t, c, client)
}

func TestFullPrefixedUpstreamsWithoutRoot(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
	client := unstartedHoldover(t, c, cluster.ClientOptions{})
	client.Options.HCL = fmt.Sprintf("consul { address = %q }\nvault { address = %q }",
		frontOf(t, c.Consul.Link, "tcp", "127.0.0.1:0", "/infra/consul"),
		frontOf(t, c.Vault.Link, "tcp", "127.0.0.1:0", "/infra/vault"))
	if os.Geteuid() == 0 {
		program := filepath.Join(client.Dir, "holdover")
		must.NoError(t, exec.Command("cp", client.Options.Holdover, program).Run())
		must.NoError(t, os.Chmod(c.Dir, 0o755))
		// A copy of Nomad too, since the checkout may be in root's home.
		stock, err := programs.Find(t.Context(), programs.Nomad)
		must.NoError(t, err)
		nomad := filepath.Join(client.Dir, "nomad")
		must.NoError(t, exec.Command("cp", stock, nomad).Run())
		client.Options.Args = []string{"-nomad-bin=" + nomad}
		must.NoError(t, exec.Command("chown", "-R", "65534:65534", client.Dir, filepath.Join(c.Dir, "tasks")).Run())
		client.Options.Holdover = scenario.WriteShellProgram(t, client.Dir, "as-nobody", `exec setpriv --reuid=65534 --regid=65534 --clear-groups `+program+` "$@"`)
	}
	startUntilReady(t, client)
	info, err := os.Stat(filepath.Join(client.DataDir(), "holdover", "cache.db"))
	must.NoError(t, err)
	must.NotEq(t, 0, info.Sys().(*syscall.Stat_t).Uid)
	must.DirNotExists(t, filepath.Join(client.DataDir(), "holdover", "config"))
	must.NoError(t, client.Signal(syscall.SIGHUP))
	scenario.Eventually(t, scenario.Patience, scenario.Logged(client, "Reloading configuration"))

	// A reply from Transit is never cached, so it is kept in private/, which is on the disk.
	ctx := t.Context()
	must.NoError(t, c.Vault.Write(ctx, "sys/mounts/transit", `{"type": "transit"}`))
	must.NoError(t, c.Vault.Write(ctx, "transit/keys/app", `{}`))
	must.NoError(t, c.Vault.SetTaskRules(ctx, cluster.VaultTaskRules+`path "transit/*" { capabilities = ["update"] }`))
	transit := scenario.RunJob(t, client, scenario.VaultJob("transit", "restart", `{{ with secret "transit/encrypt/app" "plaintext=aGk=" }}{{ .Data.ciphertext }}{{ end }}`))
	ciphertext := transit.Rendered(0)
	must.FileExists(t, filepath.Join(rundir.MemoryOf(int(info.Sys().(*syscall.Stat_t).Uid), client.DataDir()), "key"))

	mustServeFromTheCache(t, c, client)
	must.StrContains(t, client.Log(), "only root can mount a tmpfs")
	must.NoError(t, os.Remove(transit.RenderedPath(0)))
	must.NoError(t, client.Start(ctx))
	scenario.Eventually(t, scenario.Patience, scenario.Rendered(ciphertext, transit))
}
