package command

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
)

func TestConfigValidate(t *testing.T) {
	const base = "data_dir = \"/data\"\nclient {\n enabled = true\n"
	for name, c := range map[string]struct {
		client, nomad, stderr string
		code                  int
	}{
		"valid":         {"template { stale_ok = true }", "exit 0", "", 0},
		"warning":       {"", "exit 0", "WARNING: stale_ok is not set", 0},
		"typo":          {"template { stale_okk = true }", "exit 0", "client.hcl:4", 1},
		"nomad refuses": {"", "echo 'unexpected keys foo'; exit 1", "unexpected keys foo", 1},
		"no nomad":      {"", "", "-nomad-bin", 1},
		"no discover":   {`server_join { retry_join = ["provider=example"] }`, "exit 0", "discover", 1},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			t.Setenv("PATH", dir)
			config := filepath.Join(dir, "client.hcl")
			must.NoError(t, os.WriteFile(config, []byte(base+c.client+"\n}\n"), 0o600))
			if c.nomad != "" {
				must.NoError(t, os.WriteFile(filepath.Join(dir, "nomad"), []byte("#!/bin/sh\n"+c.nomad), 0o700))
			}
			got := session{}.run("config", "validate", config)
			must.StrContains(t, got.stderr, c.stderr)
			must.Eq(t, c.code, got.code)
			if c.code == 0 {
				hasLine(t, got.stdout, "Data Dir = /data")
			}
		})
	}
}
