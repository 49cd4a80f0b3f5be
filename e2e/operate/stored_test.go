package operate

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"go.etcd.io/bbolt"

	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/durable/seal"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/services"
	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// storedTask is what a stored directory's task held. Its cluster is long gone,
// so these tokens open nothing but that directory.
type storedTask struct {
	AllocID, NomadToken, VaultToken, VaultJWT string
	// Peer is set in a directory that also has a site, a revival and a local token.
	Peer string
	// Meta is Nomad's own record of node meta, if the cache names a mark in it.
	Meta []byte `json:",omitempty"`
}

// onNodeMeta opens the bucket of node meta in a stopped client's state.
func onNodeMeta(t *testing.T, client *cluster.Client, use func(*bbolt.Bucket) error) (statePath string) {
	statePath = filepath.Join(client.DataDir(), "client", "state.db")
	must.NoError(t, os.MkdirAll(filepath.Dir(statePath), 0o700))
	state, err := bbolt.Open(statePath, 0o600, nil)
	must.NoError(t, err)
	defer state.Close()
	must.NoError(t, state.Update(func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists([]byte("nodemeta"))
		must.NoError(t, err)
		return use(bucket)
	}))
	return statePath
}

// storedSite returns the settings of a stored directory's site.
func storedSite(t *testing.T, c *cluster.Cluster, port, join int) string {
	key := filepath.Join(c.Dir, "site.key")
	must.NoError(t, os.WriteFile(key, []byte("the key of a site that is long gone"), 0o600))
	return fmt.Sprintf("stale_site = \"shop\"\nstale_site_key_file = %q\nstale_site_address = \"127.0.0.1:%d\"\nstale_site_join = \"127.0.0.1:%d\"\n", key, port, join)
}

// TestEveryReleasedFormatOpens runs this version on what earlier ones stored.
// Those directories are never changed; a new format adds one.
func TestEveryReleasedFormatOpens(t *testing.T) {
	t.Parallel()
	dirs, err := filepath.Glob("../testdata/format-*")
	must.NoError(t, err)
	must.SliceNotEmpty(t, dirs)
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) { mustOpenWhole(t, dir) })
	}
}

func mustOpenWhole(t *testing.T, dir string) {
	var task storedTask
	data, err := os.ReadFile(filepath.Join(dir, "task.json"))
	must.NoError(t, err)
	must.NoError(t, json.Unmarshal(data, &task))

	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
	c.Links().Refuse()
	// Its task died with the machine that stored it.
	settings := "stale_limit = \"0\"\n" + scenario.StaleRebootOn
	if task.Peer != "" {
		// It cannot listen there, and so does not dial the stored peer's port, which may be anyone's by now.
		taken, err := net.Listen("tcp", "127.0.0.1:0")
		must.NoError(t, err)
		defer taken.Close()
		port := taken.Addr().(*net.TCPAddr).Port
		settings = storedSite(t, c, port, port) + settings
	}
	client, err := c.NewClient(cluster.ClientOptions{Holdover: scenario.HoldoverBinary(t), Template: settings})
	must.NoError(t, err)
	home := filepath.Join(client.DataDir(), "holdover")
	must.NoError(t, os.CopyFS(home, os.DirFS(filepath.Join(dir, "holdover"))))
	if task.Meta != nil {
		state := onNodeMeta(t, client, func(meta *bbolt.Bucket) error { return meta.Put([]byte("meta"), task.Meta) })
		must.NoError(t, os.Chtimes(state, time.Time{}, time.Unix(1, 0))) // Nomad has not written it since
	}

	key, err := os.ReadFile(filepath.Join(home, "key")) // where format 1 has it
	if os.IsNotExist(err) {
		key, err = os.ReadFile(filepath.Join(dir, "host-key"))
		must.NoError(t, os.MkdirAll(filepath.Dir(client.HostKey()), 0o700))
		must.NoError(t, os.WriteFile(client.HostKey(), key, 0o600))
	}
	must.NoError(t, err)
	sealer, err := seal.New(key)
	must.NoError(t, err)
	// Opening migrates, so this looks at a copy.
	copied := t.TempDir()
	must.NoError(t, os.CopyFS(copied, os.DirFS(home)))
	queue := durable.OpenLog[services.Write](durable.Options{Path: filepath.Join(copied, "queue.db"), Sealer: sealer, Log: hclog.NewNullLogger()})
	queue.Close()
	must.SliceLen(t, 1, queue.Entries())
	must.Eq(t, task.AllocID, queue.Entries()[0].Record.AllocID)
	must.Eq(t, "web", queue.Entries()[0].Record.Service.Get("ServiceName").Text())

	must.NoError(t, client.Start(t.Context()))
	scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamDown, scenario.AllKinds...))
	status, err := scenario.ReadStatus(t, client)
	must.NoError(t, err)
	must.True(t, status.Cache.Durable)
	must.Eq(t, "host", status.Cache.KeySource)
	must.FileNotExists(t, filepath.Join(home, "key"))
	must.Eq(t, 5, status.Cache.Entries)
	must.SliceLen(t, 1, status.Tasks)
	must.Eq(t, structs.StateStale, status.Tasks[0].State)
	must.Positive(t, status.Tasks[0].AgeSeconds)
	must.Eq(t, 3600, status.Tasks[0].LostAfterSeconds)
	must.True(t, status.Tasks[0].Policy.ExitOnRetryFailure)

	shown := scenario.Holdover(t, client, "alloc", "status", task.AllocID).Stdout
	for _, query := range []string{`nomadVar "app"`, `key "app"`, `secret "kv1/app"`, "(token)"} {
		must.StrContains(t, shown, query)
	}
	var outages []structs.Outage
	must.NoError(t, json.Unmarshal([]byte(scenario.Holdover(t, client, "history", "-json").Stdout), &outages))
	must.SliceLen(t, 3, outages)
	must.Eq(t, task.AllocID, outages[0].Tasks[0].AllocID)

	if task.Peer != "" {
		must.Eq(t, task.Peer, status.Site.Peers[0].Name)
		must.Eq(t, 1, status.Site.Peers[0].Queued)
		must.Eq(t, structs.OutcomeRevived, outages[0].Tasks[0].Outcome)
		scenario.MustPrint(t, scenario.Holdover(t, client, "history", "-tokens"), 0, `\AAccessor ID.*\n.+\n\z`)
	}

	relay := map[structs.Kind]string{}
	for _, u := range status.Upstreams {
		relay[u.Kind] = u.Listen
	}
	variable := storedCall(t, relay[structs.KindNomad], "Variables.Read", rpcwire.Map{
		"Region": rpcwire.Text("global"), "Namespace": rpcwire.Text("default"), "Path": rpcwire.Text("app"),
		"AuthToken": rpcwire.Text(task.NomadToken), "AllowStale": rpcwire.Bool(true),
	})
	must.Eq(t, "stored", variable.Get("Data", "Items", "value").Text())
	alloc := storedCall(t, relay[structs.KindNomad], "Alloc.GetAlloc", rpcwire.Map{"AllocID": rpcwire.Text(task.AllocID)}).Get("Alloc")
	must.Eq(t, "running", alloc.Get("ClientStatus").Text())
	must.StrContains(t, string(alloc.Get("TaskStates")), structs.EventStale)
	must.StrContains(t, storedReply(t, relay[structs.KindConsul], "GET", "/v1/kv/app?stale=", "", ""), `"c3RvcmVk"`)
	must.StrContains(t, storedReply(t, relay[structs.KindVault], "GET", "/v1/kv1/app", task.VaultToken, ""), `"stored"`)
	login := `{"jwt":"` + task.VaultJWT + `","role":""}`
	must.StrContains(t, storedReply(t, relay[structs.KindVault], "PUT", "/v1/auth/jwt-nomad/login", "", login), task.VaultToken)
}

func storedReply(t *testing.T, listen, method, path, vaultToken, body string) string {
	network, address, _ := strings.Cut(strings.Replace(listen, "http", "tcp", 1), "://")
	client := http.Client{Timeout: scenario.Patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial(network, address) },
	}}
	request, err := http.NewRequest(method, "http://localhost"+path, strings.NewReader(body))
	must.NoError(t, err)
	if vaultToken != "" {
		request.Header = http.Header{"X-Vault-Token": {vaultToken}, "X-Vault-Request": {"true"}}
	}
	response, err := client.Do(request)
	must.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must.NoError(t, err)
	return string(text)
}

func storedCall(t *testing.T, address, method string, request rpcwire.Map) rpcwire.Value {
	conn, err := net.Dial("tcp", address)
	must.NoError(t, err)
	defer conn.Close()
	must.NoError(t, conn.SetDeadline(time.Now().Add(scenario.Patience)))
	_, err = conn.Write([]byte{rpcwire.TypeMultiplex})
	must.NoError(t, err)
	session, err := rpcwire.Multiplex(conn, true)
	must.NoError(t, err)
	stream, err := session.Open()
	must.NoError(t, err)
	_, err = stream.Write([]byte{rpcwire.TypeCalls})
	must.NoError(t, err)
	must.NoError(t, rpcwire.Frame{Method: method, Body: request.Value()}.Write(stream))
	reply, err := rpcwire.ReadFrame(bufio.NewReader(stream))
	must.NoError(t, err)
	return reply.Body
}
