package nomadconfig

import (
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

const (
	// base is the least that Load accepts without a warning.
	base = `data_dir = "/data"` + "\nclient {\n enabled = true\n template { stale_ok = true }\n}\n"

	// secret stands for every token and password in the tests and in testdata.
	secret = "hunter2"
)

func writeFile(t testing.TB, path, content string) string {
	t.Helper()
	must.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must.NoError(t, err)
	return string(content)
}

// An input is files named a.hcl, b.hcl and so on in one directory, with flags and variables.
type input struct {
	files, flags, env []string
}

func (in input) tryLoad(t testing.TB) (*Config, error) {
	t.Helper()
	dir := t.TempDir()
	for i, content := range in.files {
		writeFile(t, filepath.Join(dir, string(rune('a'+i))+".hcl"), content)
	}
	return Load(append([]string{"-config", dir}, in.flags...), in.env)
}

// load puts base before the input's files.
func (in input) load(t testing.TB) *Config {
	t.Helper()
	in.files = append([]string{base}, in.files...)
	c, err := in.tryLoad(t)
	must.NoError(t, err)
	return c
}

func files(contents ...string) input { return input{files: contents} }

func certificate(name string) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte(name)}))
}

// relaysFor gives every cluster a relay. Nothing connects to them.
func relaysFor(c *Config) Relays {
	r := Relays{RPC: "127.0.0.1:1", Consul: map[string]string{}, Vault: map[string]string{}, LocalCA: []byte(certificate("local"))}
	for _, consul := range c.Consuls {
		r.Consul[consul.Name] = "127.0.0.1:2"
		if consul.Socket != "" {
			r.Consul[consul.Name] = "/relay/consul.sock"
		}
	}
	for _, vault := range c.Vaults {
		r.Vault[vault.Name] = "/relay/vault.sock"
	}
	return r
}

// child derives a configuration, and loads it as Nomad would.
func child(t testing.TB, c *Config, r Relays) *Config {
	t.Helper()
	derived, err := c.Derive(t.TempDir(), t.TempDir(), r)
	must.NoError(t, err)
	loaded, err := Load(derived.Args, derived.Env)
	must.NoError(t, err)
	return loaded
}

func describe(c *Config) string {
	var out strings.Builder
	c.Describe(&out)
	return out.String()
}

func corpus(t testing.TB, kind string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join("testdata", kind, "*"))
	must.NoError(t, err)
	must.SliceNotEmpty(t, paths)
	return paths
}
