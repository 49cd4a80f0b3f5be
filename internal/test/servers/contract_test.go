package servers

import (
	"bufio"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// upstreams is one of each program, real or fake.
type upstreams struct {
	nomad             func() (net.Conn, error)
	loseQuorum        func()
	consul            string
	vault, vaultToken string
}

// Tests that use a fake prove something only as far as it is like the real program.
func TestContract(t *testing.T) {
	for name, start := range map[string]func(*testing.T) upstreams{"fake": startFakes, "real": startPrograms} {
		t.Run(name, func(t *testing.T) {
			u := start(t)
			t.Run("Vault", u.vaultContract)
			t.Run("Consul", u.consulContract)
			t.Run("Nomad with a leader", u.leaderContract)
			u.loseQuorum()
			t.Run("Nomad without a leader", u.leaderlessContract)
		})
	}
}

func startFakes(t *testing.T) upstreams {
	serve := func(handler http.Handler) string {
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		return server.URL
	}
	c := New(t, 1)
	return upstreams{
		nomad:      func() (net.Conn, error) { return c.dial(t.Context(), "tcp", c.Servers[0].Address) },
		loseQuorum: func() { c.Set(Leaderless) },
		consul:     serve(Consul()),
		vault:      serve(Vault(nil)),
		vaultToken: "any",
	}
}

func startPrograms(t *testing.T) upstreams {
	c, err := cluster.Start(t.Context(), cluster.Options{Servers: 3, Vault: true, Consul: true})
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, c.Close()) })
	must.NoError(t, c.Consul.Put(t.Context(), "app", "value"))
	return upstreams{
		nomad: func() (net.Conn, error) { return net.Dial("tcp", c.Servers[0].RPCAddr) },
		loseQuorum: func() {
			for _, server := range c.Servers[1:] {
				must.NoError(t, server.Stop(t.Context(), syscall.SIGKILL))
			}
		},
		consul:     c.Consul.URL,
		vault:      c.Vault.URL,
		vaultToken: c.Vault.Token,
	}
}

// get decodes an answer, which must be JSON and say so.
func get(t *testing.T, url, vaultToken string, into any) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must.NoError(t, err)
	if vaultToken != "" {
		request.Header.Set("X-Vault-Token", vaultToken)
	}
	response, err := http.DefaultClient.Do(request)
	must.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must.NoError(t, err)
	must.Eq(t, "application/json", response.Header.Get("Content-Type"))
	must.NoError(t, json.Unmarshal(body, into))
	return response
}

func (u upstreams) vaultContract(t *testing.T) {
	type health struct{ Initialized, Sealed, Standby *bool }
	var got health
	must.Eq(t, http.StatusOK, get(t, u.vault+"/v1/sys/health?standbyok=true", "", &got).StatusCode)
	must.Eq(t, health{new(true), new(false), new(false)}, got)

	var missing, denied struct{ Errors []string }
	must.Eq(t, http.StatusNotFound, get(t, u.vault+"/v1/kv1/absent", u.vaultToken, &missing).StatusCode)
	must.Eq(t, []string{}, missing.Errors)
	for _, path := range []string{"/v1/kv1/absent", "/v1/auth/token/lookup-self"} {
		must.Eq(t, http.StatusForbidden, get(t, u.vault+path, "", &denied).StatusCode)
		must.Eq(t, []string{"permission denied"}, denied.Errors)
	}
}

func (u upstreams) consulContract(t *testing.T) {
	var leader string
	must.Eq(t, http.StatusOK, get(t, u.consul+"/v1/status/leader", "", &leader).StatusCode)
	must.StrHasPrefix(t, "127.0.0.1:", leader)

	read := func(index int, wait time.Duration) (next int, took time.Duration) {
		var entries []json.RawMessage
		start := time.Now()
		response := get(t, u.consul+"/v1/kv/app?stale=&index="+strconv.Itoa(index)+"&wait="+wait.String(), "", &entries)
		must.Eq(t, http.StatusOK, response.StatusCode)
		must.Len(t, 1, entries)
		must.Eq(t, "true", response.Header.Get("X-Consul-Knownleader"))
		must.Eq(t, "0", response.Header.Get("X-Consul-Lastcontact"))
		next, err := strconv.Atoi(response.Header.Get("X-Consul-Index"))
		must.NoError(t, err)
		return next, time.Since(start)
	}
	const short, long = 300 * time.Millisecond, time.Minute

	index, took := read(1, long)
	must.Greater(t, 1, index)
	must.Less(t, long, took, must.Sprint("a caller that is behind was held"))

	again, took := read(index, short)
	must.Eq(t, index, again)
	must.GreaterEq(t, short, took, must.Sprint("a caller that is up to date was not held"))
}

// A nomadCall is a method, and its request but for the region.
type nomadCall struct {
	method  string
	request rpcwire.Map
}

func leaderCall(stale bool) nomadCall {
	return nomadCall{"Status.Leader", rpcwire.Map{"AllowStale": rpcwire.Bool(stale)}}
}

func readCall(stale bool) nomadCall {
	return nomadCall{"Variables.Read", rpcwire.Map{
		"Namespace": rpcwire.Text("default"), "Path": rpcwire.Text("app"), "AllowStale": rpcwire.Bool(stale),
	}}
}

var (
	pingCall  = nomadCall{"Status.Ping", rpcwire.Map{}}
	writeCall = nomadCall{"Namespace.UpsertNamespaces", rpcwire.Map{
		"Namespaces": rpcwire.Array(rpcwire.Map{"Name": rpcwire.Text("other")}.Value()),
	}}
)

// call uses a connection of its own, with no Link in between to interpret the reply.
func (u upstreams) call(t *testing.T, c nomadCall) rpcwire.Frame {
	t.Helper()
	conn, err := u.nomad()
	must.NoError(t, err)
	defer conn.Close()
	_, err = conn.Write([]byte{rpcwire.TypeMultiplex})
	must.NoError(t, err)
	session, err := rpcwire.Multiplex(conn, true)
	must.NoError(t, err)
	defer session.Close()
	stream, err := session.Open()
	must.NoError(t, err)
	must.NoError(t, stream.SetDeadline(time.Now().Add(time.Minute)))
	_, err = stream.Write([]byte{rpcwire.TypeCalls})
	must.NoError(t, err)

	request := rpcwire.Frame{Method: c.method, Seq: 7, Body: c.request.Value().With("Region", rpcwire.Text("global"))}
	must.NoError(t, request.Write(stream))
	reply, err := rpcwire.ReadFrame(bufio.NewReader(stream))
	must.NoError(t, err)
	must.Eq(t, request.Method, reply.Method)
	must.Eq(t, request.Seq, reply.Seq)
	return reply
}

func (u upstreams) answer(t *testing.T, c nomadCall) rpcwire.Value {
	t.Helper()
	reply := u.call(t, c)
	must.Eq(t, "", reply.Error, must.Sprint(c.method))
	return reply.Body
}

// awaitLeader waits for a real server to learn of an election, or of its failure.
func (u upstreams) awaitLeader(t *testing.T, known bool) {
	t.Helper()
	settled := func() bool { return (u.answer(t, leaderCall(true)).Text() != "") == known }
	must.Wait(t, wait.InitialSuccess(wait.BoolFunc(settled), wait.Timeout(time.Minute), wait.Gap(50*time.Millisecond)))
}

func (u upstreams) leaderContract(t *testing.T) {
	u.awaitLeader(t, true)
	u.answer(t, pingCall)
	for _, stale := range []bool{true, false} {
		must.NotEq(t, "", u.answer(t, leaderCall(stale)).Text())
		must.Eq(t, rpcwire.Bool(true), u.answer(t, readCall(stale)).Get("KnownLeader"))
	}
	must.True(t, u.answer(t, writeCall).Get("KnownLeader").Absent())
}

func (u upstreams) leaderlessContract(t *testing.T) {
	u.awaitLeader(t, false)
	u.answer(t, pingCall)
	must.Eq(t, rpcwire.Bool(false), u.answer(t, readCall(true)).Get("KnownLeader"))
	for _, c := range []nomadCall{leaderCall(false), readCall(false), writeCall} {
		t.Run(c.method, func(t *testing.T) {
			t.Parallel() // a real server hopes for an election for 5 s
			must.Eq(t, "No cluster leader", u.call(t, c).Error)
		})
	}
}
