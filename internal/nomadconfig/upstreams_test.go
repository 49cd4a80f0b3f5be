package nomadconfig

import (
	"crypto/tls"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

type endpointCase struct {
	input
	url, socket string
	tls         *TLS
}

func (want endpointCase) check(t *testing.T, got Endpoint) {
	t.Helper()
	must.Eq(t, want.url, got.URL.String())
	must.Eq(t, want.socket, got.Socket)
	must.Eq(t, want.tls, got.TLS)
}

func TestConsulEndpoint(t *testing.T) {
	t.Parallel()
	fallbacks := []string{"CONSUL_CACERT=env-ca", "CONSUL_CLIENT_CERT=env-cert", "CONSUL_CLIENT_KEY=env-key", "CONSUL_TLS_SERVER_NAME=env-name"}
	for name, want := range map[string]endpointCase{
		"absent":        {url: "http://127.0.0.1:8500"},
		"variable":      {input: input{env: []string{"CONSUL_HTTP_ADDR=env:1"}}, url: "http://env:1"},
		"file over env": {input: input{files: []string{`consul { address = "file:1" }`}, env: []string{"CONSUL_HTTP_ADDR=env:1"}}, url: "http://file:1"},
		"flag":          {input: input{files: []string{`consul { address = "file:1" }`}, flags: []string{"-consul-address", "flag:1"}}, url: "http://flag:1"},
		"prefix":        {input: files(`consul { address = "http://host/a/b/" }`), url: "http://host/a/b"},
		"socket":        {input: files(`consul { address = "unix:///run/c.sock" }`), url: "http://localhost", socket: "/run/c.sock"},
		"template":      {input: files(readFile(t, "testdata/accepted/object.json")), url: "http://127.0.0.1:8500"},
		"ssl beats http://": {
			input: input{files: []string{`consul { address = "http://host" ssl = true verify_ssl = false cert_file = "cert" key_file = "key" }`}, env: fallbacks},
			url:   "https://host", tls: &TLS{CAFile: "env-ca", CertFile: "cert", KeyFile: "key", SkipVerify: true},
		},
		"https without ssl": {
			input: input{files: []string{`consul { address = "https://host" ca_file = "ignored" verify_ssl = false }`}, env: fallbacks},
			url:   "https://host", tls: &TLS{CAFile: "env-ca", CertFile: "env-cert", KeyFile: "env-key", ServerName: "env-name"},
		},
		"variable beats ssl = false": {
			input: input{files: []string{`consul { ssl = false }`}, env: []string{"CONSUL_HTTP_SSL=true"}},
			url:   "https://127.0.0.1:8500", tls: &TLS{},
		},
	} {
		t.Run(name, func(t *testing.T) { want.check(t, want.load(t).Consuls[0].Endpoint) })
	}
}

func TestConsulToken(t *testing.T) {
	t.Parallel()
	tokenFile := "CONSUL_HTTP_TOKEN_FILE=" + writeFile(t, filepath.Join(t.TempDir(), "token"), "token file\n")
	block := []string{`consul { token = "block" }`}
	for want, in := range map[string]input{
		"variable":   {env: []string{"CONSUL_HTTP_TOKEN=variable"}},
		"token file": {env: []string{"CONSUL_HTTP_TOKEN=variable", tokenFile}},
		"cluster":    {env: []string{"CONSUL_HTTP_TOKEN_default=cluster"}, files: []string{`consul {}`}},
		"block":      {env: []string{"CONSUL_HTTP_TOKEN_default=cluster", tokenFile}, files: block},
		"flag":       {flags: []string{"-consul-token=flag"}, files: block},
	} {
		c := in.load(t)
		must.Eq(t, want, c.Consuls[0].Token)
		must.Eq(t, want, child(t, c, relaysFor(c)).Consuls[0].Token)
	}
}

func TestVaultEndpoint(t *testing.T) {
	t.Parallel()
	env := []string{"VAULT_ADDR=http://ignored", "VAULT_CACERT=env-ca", "VAULT_CLIENT_CERT=env-cert", "VAULT_CLIENT_KEY=env-key", "VAULT_SKIP_VERIFY=1"}
	const stock = "https://vault.service.consul:8200"
	for name, want := range map[string]endpointCase{
		"variables": {input: input{env: env}, url: stock, tls: &TLS{CAFile: "env-ca", CertFile: "env-cert", KeyFile: "env-key", SkipVerify: true}},
		"block over variables": {
			input: input{env: env, files: []string{`vault { ca_path = "dir" cert_file = "cert" key_file = "key" tls_skip_verify = false }`}, flags: []string{"-vault-tls-server-name=name"}},
			url:   stock, tls: &TLS{CAPath: "dir", CertFile: "cert", KeyFile: "key", ServerName: "name", SkipVerify: true},
		},
		"prefix": {input: files(`vault { address = "http://host/v/" }`), url: "http://host/v"},
		"socket": {input: files(`vault { address = "unix:///run/v.sock" }`), url: "http://localhost", socket: "/run/v.sock"},
		"agent":  {input: input{env: []string{"VAULT_AGENT_ADDR=http://agent"}, flags: []string{"-vault-address=http://flag"}}, url: "http://agent"},
	} {
		t.Run(name, func(t *testing.T) {
			want.flags = append(want.flags, "-vault-enabled")
			want.check(t, want.load(t).Vaults[0].Endpoint)
		})
	}
}

func TestOnlyEnabledVaultsCount(t *testing.T) {
	t.Parallel()
	c := files(`vault { enabled = true } vault { name = "b" enabled = true }`, `vault { enabled = false }`).load(t)
	must.Len(t, 1, c.Vaults)
	must.Eq(t, "b", c.Vaults[0].Name)
}

func TestVaultVariablesMoveToTheRelay(t *testing.T) {
	t.Parallel()
	for value, want := range map[string]time.Duration{"90": 90 * time.Second, "2m": 2 * time.Minute, "0": time.Minute} {
		c := input{flags: []string{"-vault-enabled"}, env: []string{"VAULT_CLIENT_TIMEOUT=" + value, "VAULT_HTTP_PROXY=http://old", "VAULT_PROXY_ADDR=http://new"}}.load(t)
		must.Eq(t, want, c.VaultClientTimeout)
		must.Eq(t, "http://new", c.Vaults[0].Proxy.String())
	}
}

func TestRPCTLS(t *testing.T) {
	t.Parallel()
	c := files(
		`region = "eu" tls { rpc = true ca_file = "old" cert_file = "cert" key_file = "key" }`,
		`tls { rpc = false ca_file = "ca" tls_min_version = "tls13" tls_cipher_suites = "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305" }`,
	).load(t)
	must.Eq(t, &TLS{
		CAFile: "ca", CertFile: "cert", KeyFile: "key", ServerName: "server.eu.nomad", SkipHostname: true,
		MinVersion: tls.VersionTLS13, CipherSuites: []uint16{tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256},
	}, c.RPCTLS)
}
