package operate

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestHardenedClusterRidesOutOutage(t *testing.T) {
	t.Parallel()
	scenario.RideOutOutage(t, cluster.Options{Vault: true, ConsulAutoJoin: true, ACLs: true, TLS: true}, cluster.ClientOptions{Holdover: scenario.HoldoverBinary(t)})
}

func TestRelaysUnderMutualTLS(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, ACLs: true, TLS: true})
	scenario.PutEverywhere(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{UnreachableHTTP: true})
	tasks := scenario.RunJobs(t, client, scenario.Readers("app", "app")...)
	mustLendNoIdentity(t, c, client)
	original := relayCaller(t, client.TLS)

	// A bad reload changes nothing, not even the certificates.
	must.NoError(t, client.RotateCertificate())
	client.Options.Template = `stale_limit = "soon"`
	must.NoError(t, client.Reload())
	scenario.Eventually(t, scenario.Patience, scenario.Logged(client, "the previous configuration stays in use"))
	must.StrNotContains(t, client.Log(), "certificates reloaded")
	must.StrNotContains(t, client.Log(), "Reloading configuration")

	// Each new task reads Consul's certificate from the files, reload or not.
	tasks = append(tasks, scenario.RunJob(t, client, scenario.Readers("unreloaded", "app")[1]))

	// Nomad's running Consul clients keep theirs through any number of reloads.
	client.Options.Template = ""
	for reloads := 1; reloads <= 2; reloads++ {
		must.NoError(t, client.RotateCertificate())
		must.NoError(t, client.Reload())
		scenario.Eventually(t, scenario.Patience, loggedTimes(client, reloads*len(scenario.AllKinds), "certificates reloaded"), servesItsCertificate(client))
	}
	must.NoError(t, askConsulRelayForLeader(scenario.UpstreamOfKind(t, client, structs.KindConsul).Listen, original))
	scenario.PutEverywhere(t, c, "app", "two")
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("two", tasks...), scenario.Running(2, tasks...))

	operateThroughTheRelay(t, c, client)
}

// servesItsCertificate holds once Nomad itself has reloaded.
func servesItsCertificate(client *cluster.Client) scenario.Condition {
	return func() error {
		config, err := client.TLS.Config()
		if err != nil {
			return err
		}
		conn, err := tls.Dial("tcp", strings.TrimPrefix(client.URL, "https://"), config)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		if !bytes.Equal(conn.ConnectionState().PeerCertificates[0].Raw, config.Certificates[0].Certificate[0]) {
			return errors.New("the agent still serves its old certificate")
		}
		return nil
	}
}

// mustLendNoIdentity calls the two loopback relays as another local program
// would. The same call with the node's certificate shows that it is well formed.
func mustLendNoIdentity(t *testing.T, c *cluster.Cluster, client *cluster.Client) {
	t.Helper()
	rpc, consul := scenario.UpstreamOfKind(t, client, structs.KindNomad).Listen, scenario.UpstreamOfKind(t, client, structs.KindConsul).Listen

	must.NoError(t, askNomadRelayForLeader(rpc, relayCaller(t, client.TLS)))
	must.NoError(t, askConsulRelayForLeader(consul, relayCaller(t, client.TLS)))
	for _, other := range []cluster.TLSFiles{{}, c.TLS} {
		must.Error(t, askNomadRelayForLeader(rpc, relayCaller(t, other)))
		must.Error(t, askConsulRelayForLeader(consul, relayCaller(t, other)))
	}
	must.Error(t, askNomadRelayForLeader(rpc, nil))
	must.Error(t, askConsulRelayForLeader(strings.Replace(consul, "https", "http", 1), nil))

	socket, isSocket := strings.CutPrefix(scenario.UpstreamOfKind(t, client, structs.KindVault).Listen, "unix://")
	must.True(t, isSocket)
	must.DirMode(t, filepath.Dir(socket), fs.ModeDir|0o700)
	info, err := os.Stat(socket)
	must.NoError(t, err)
	must.Eq(t, fs.ModeSocket|0o600, info.Mode())
}

func relayCaller(t *testing.T, files cluster.TLSFiles) *tls.Config {
	t.Helper()
	config, err := files.Config()
	must.NoError(t, err)
	if config == nil {
		config = &tls.Config{}
	}
	config.InsecureSkipVerify = true // the relay's own CA is not the point
	return config
}

func askConsulRelayForLeader(url string, config *tls.Config) error {
	caller := http.Client{Timeout: scenario.Patience, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	reply, err := caller.Get(url + "/v1/status/leader")
	if err != nil {
		return err
	}
	if reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("the answer is %s", reply.Status)
	}
	_ = reply.Body.Close()
	return err
}

func askNomadRelayForLeader(address string, config *tls.Config) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(scenario.Patience))
	if config != nil {
		_, _ = conn.Write([]byte{rpcwire.TypeTLS}) // a failure shows below
		conn = tls.Client(conn, config)
	}
	if _, err := conn.Write([]byte{rpcwire.TypeMultiplex}); err != nil {
		return err
	}
	session, err := rpcwire.Multiplex(conn, true)
	if err != nil {
		return err
	}
	defer func() { _ = session.Close() }()
	stream, err := session.Open()
	if err != nil {
		return err
	}
	_, _ = stream.Write([]byte{rpcwire.TypeCalls})
	call := rpcwire.Frame{Method: "Status.Leader", Body: rpcwire.Map{"Region": rpcwire.Text("global")}.Value()}
	if err := call.Write(stream); err != nil {
		return err
	}
	reply, err := rpcwire.ReadFrame(bufio.NewReader(stream))
	if err == nil && reply.Body.Text() == "" {
		return fmt.Errorf("no leader in the reply: %s", reply.Error)
	}
	return err
}
