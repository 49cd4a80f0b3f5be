package nomadconfig

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestChildKnowsOnlyTheRelays(t *testing.T) {
	t.Parallel()
	c := input{
		files: []string{readFile(t, "testdata/accepted/typical.hcl"), `consul { name = "b" address = "http://[fd00::1]:1/prefix" }`},
		flags: []string{"-servers", "x", "-consul-client-auto-join", "-consul-address=10.0.0.6:1", "-vault-address", "http://v", "-node", "n"},
		env:   []string{"KEPT=1", "VAULT_AGENT_ADDR=http://agent", "VAULT_PROXY_ADDR=http://proxy", "VAULT_CLIENT_TIMEOUT=5"},
	}.load(t)
	got := child(t, c, relaysFor(c))

	must.Eq(t, []string{"127.0.0.1:1"}, got.Join.Servers)
	must.SliceEmpty(t, got.Join.RetryJoin)
	for i, want := range [][2]string{{"127.0.0.1:2", "10.0.0.6:8502"}, {"http://127.0.0.1:2", "[fd00::1]:8502"}} {
		must.False(t, got.Consuls[i].AutoJoin)
		must.Eq(t, want, [2]string{got.Consuls[i].written.address.value, got.Consuls[i].written.grpcAddress.value})
	}
	must.Eq(t, "/relay/vault.sock", got.Vaults[0].Socket)
	must.Eq(t, []string{"-node", "n"}, got.args.without([]string{"config"}))
	must.Eq(t, environment{"KEPT=1", "VAULT_CLIENT_TIMEOUT=87600h"}, got.env)
}

func TestClustersWithNoRelayAreLeftAlone(t *testing.T) {
	t.Parallel()
	c := input{flags: []string{"-consul-address=c:1", "-vault-enabled", "-consul-client-auto-join=true"}, env: []string{"VAULT_AGENT_ADDR=http://agent"}}.load(t)
	got := child(t, c, Relays{RPC: "127.0.0.1:1"})
	must.Eq(t, "http://c:1", got.Consuls[0].URL.String())
	must.False(t, got.Consuls[0].AutoJoin)
	must.Eq(t, c.env, got.env)
	must.Eq(t, builtinDenylist+",NOTIFY_SOCKET", *got.merged.denylist)
}

func TestLocalConsulKeepsItsFingerprintedGRPCPort(t *testing.T) {
	t.Parallel()
	c := input{}.load(t)
	must.Eq(t, "", child(t, c, relaysFor(c)).Consuls[0].written.grpcAddress.value)
}

func TestARemoteConsulGetsTheGRPCPortThatItNamed(t *testing.T) {
	t.Parallel()
	c := input{flags: []string{"-consul-address=10.0.0.6:1"}}.load(t)
	relays := relaysFor(c)
	relays.GRPCPorts = map[string]int{"default": 8503}
	must.Eq(t, "10.0.0.6:8503", child(t, c, relays).Consuls[0].written.grpcAddress.value)
}

func TestTasksInheritNothingOfOurs(t *testing.T) {
	t.Parallel()
	for options, want := range map[string]string{
		``:                      builtinDenylist + ",",
		`"env.blacklist" = "B"`: "B,",
		`"env.denylist" = ""`:   "",

		`"env.denylist" = "D" "env.blacklist" = "B"`: "D,",
	} {
		c := input{files: []string{`client { options {` + options + `} }`}, flags: []string{"-vault-enabled"}, env: []string{"NOTIFY_SOCKET=/run/n"}}.load(t)
		must.Eq(t, want+"VAULT_CLIENT_TIMEOUT,NOTIFY_SOCKET", *child(t, c, relaysFor(c)).merged.denylist)
	}
}

func TestCredentialsAreHiddenOnlyIfOursIsAmongThem(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		names          []string
		hidden, warned bool
	}{
		{[]string{"theirs"}, false, false},
		{[]string{"holdover-key"}, true, false},
		{[]string{"holdover-key", "theirs"}, true, true},
	} {
		dir := t.TempDir()
		for _, name := range tc.names {
			writeFile(t, filepath.Join(dir, name), secret)
		}
		c := input{env: []string{"CREDENTIALS_DIRECTORY=" + dir}}.load(t)
		must.Eq(t, tc.hidden, strings.Contains(*child(t, c, relaysFor(c)).merged.denylist, "CREDENTIALS_DIRECTORY"))
		must.Eq(t, tc.warned, len(c.Warnings) > 0)
	}
}

func TestBundlesEndWithTheLocalCA(t *testing.T) {
	t.Parallel()
	theirs := certificate("theirs")
	ca := writeFile(t, filepath.Join(t.TempDir(), "ca.pem"), theirs+strings.ReplaceAll(certificate("key"), "CERTIFICATE", "PRIVATE KEY"))
	for name, in := range map[string]input{
		"flag":         {flags: []string{"-consul-ssl", "-consul-ca-file", ca}},
		"system roots": {flags: []string{"-consul-ssl"}, env: []string{"SSL_CERT_FILE=" + ca}},
		"ca path":      {flags: []string{"-consul-address=https://host", "-consul-ssl=false"}, env: []string{"CONSUL_CAPATH=" + filepath.Dir(ca)}},
	} {
		t.Run(name, func(t *testing.T) {
			in.files = []string{`tls { rpc = true ca_file = ` + quote(ca) + ` }`}
			c := in.load(t)
			got := child(t, c, relaysFor(c))
			must.Eq(t, theirs+certificate("local"), readFile(t, got.RPCTLS.CAFile))
			must.Eq(t, theirs+certificate("local"), readFile(t, got.Consuls[0].TLS.CAFile))
			must.Eq(t, "https://127.0.0.1:2", got.Consuls[0].URL.String())
		})
	}
}

func TestTurningSSLOnSharesNoKeyWithTasks(t *testing.T) {
	t.Parallel()
	c := input{env: []string{"CONSUL_HTTP_ADDR=https://localhost", "CONSUL_CLIENT_CERT=cert", "CONSUL_CLIENT_KEY=key"}}.load(t)
	must.StrContains(t, describe(c), "share_ssl = false")
	must.Eq(t, "key", child(t, c, relaysFor(c)).Consuls[0].TLS.KeyFile)
}

func TestReloadKeepsTheArguments(t *testing.T) {
	t.Parallel()
	theirs, ours := t.TempDir(), t.TempDir()
	derive := func() (*Derived, error) {
		c, err := Load([]string{"-config", theirs}, nil)
		must.NoError(t, err)
		return c.Derive(ours, ours, relaysFor(c))
	}
	writeFile(t, filepath.Join(theirs, "a.hcl"), base)
	old := writeFile(t, filepath.Join(theirs, "old.hcl"), `region = "old"`)
	first, err := derive()
	must.NoError(t, err)

	must.NoError(t, os.Remove(old))
	writeFile(t, filepath.Join(theirs, "new.json"), `{"log_level": "DEBUG"}`)
	second, err := derive()
	must.NoError(t, err)
	must.Eq(t, first, second)

	// A reload that fails leaves the last good files.
	writeFile(t, filepath.Join(theirs, "z.hcl"), `region = "bad" tls { rpc = true ca_file = "/absent" }`)
	_, err = derive()
	must.ErrorContains(t, err, "/absent: cannot read the CA")

	got, err := Load(first.Args, first.Env)
	must.NoError(t, err)
	must.Eq(t, []string{"global", "DEBUG"}, []string{got.Region, got.LogLevel})
	must.NoError(t, filepath.WalkDir(filepath.Join(ours, copiesName), func(path string, entry fs.DirEntry, err error) error {
		must.NoError(t, err)
		info, err := entry.Info()
		must.NoError(t, err)
		must.Zero(t, info.Mode().Perm()&0o077, must.Sprint(path))
		return nil
	}))
}
