package nomadconfig

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

const both = "data_dir = \"/data\"\nserver { enabled = true }\nclient { enabled = true }\n"

func splitOf(t *testing.T, files map[string]string, configs ...string) Halves {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		writeFile(t, filepath.Join(dir, name), content)
	}
	for i := range configs {
		configs[i] = filepath.Join(dir, configs[i])
	}
	c, err := LoadCombined(configs, nil)
	must.NoError(t, err)
	halves, err := c.Split(4656)
	must.NoError(t, err)
	return halves
}

func (h Half) names() []string { return slices.Sorted(maps.Keys(h.Files)) }

func TestBlocksAreCutOutAndTheRestKeepsItsLayout(t *testing.T) {
	t.Parallel()
	for src, want := range map[string]string{
		"# é\na = 1\n\n# ours\nserver {\n x = \"}\"\n} # end\n\n# theirs\nb {}\n": "# é\na = 1\n\n# theirs\nb {}\n",
		"a = \"server {}\" # mine\nSERVER {}, b = 2\n\"server\" = {}":             "a = \"server {}\" # mine\nb = 2\n",
		"server \"x\" \"y\" {}\nb { server {} }\nserver = [{}]\n":                 "b { server {} }\n",
		"a = <<E\nserver {}\nE\nserver {}\n":                                      "a = <<E\nserver {}\nE\n",
	} {
		for _, lineEnd := range []string{"\n", "\r\n"} {
			out, left, err := (&file{src: []byte(strings.ReplaceAll(src, "\n", lineEnd))}).without("server")
			must.NoError(t, err)
			must.True(t, left)
			must.Eq(t, strings.ReplaceAll(want, "\n", lineEnd), string(out))
		}
	}
	for src, want := range map[string]string{
		`{"server": {"a": [1]}, "é": "server", "b": {"server": true}}`: "{\n  \"é\": \"server\",\n  \"b\": {\"server\": true}\n}\n",
		` {"a": [1, 2], "serv\u0065r": [{"x": 1}, {"y": 2}],}`:         "{\n  \"a\": [1, 2]\n}\n",
		`{"server": {"server_join": {"retry_max": 1}}}`:                "{\n}\n",
	} {
		out, _, err := (&file{src: []byte(src)}).without("server")
		must.NoError(t, err)
		must.Eq(t, want, string(out))
	}
}

func TestWhatChangesForTheClient(t *testing.T) {
	t.Parallel()
	for extra, want := range map[string]string{
		``:                                    `servers = ["127.0.0.1:4647"]`,
		`bind_addr = "::"`:                    `servers = ["127.0.0.1:4647"]`,
		`bind_addr = "fd00::1"`:               `servers = ["[fd00::1]:4647"]`,
		`bind_addr = "{{ \"192.0.2.7\" }}"`:   `servers = ["192.0.2.7:4647"]`,
		`ports { rpc = "5647" }`:              `servers = ["127.0.0.1:5647"]`,
		`ports { rpc = 0 }`:                   `servers = ["127.0.0.1:4647"]`,
		`client { servers = ["127.0.0.1"] }`:  "client {\n  template {\n    stale_ok = true",
		`log_file = "/var/log/nomad/"`:        `log_file = "/var/log/nomad/client-nomad.log"`,
		`log_file = "/var/log/agent.txt"`:     `log_file = "/var/log/client-agent.txt"`,
		`advertise { http = "[fd00::1]:80" }`: `http = "[fd00::1]:4656"`,
		`advertise { http = "fd00::1" }`:      "http = 4656\n}\nclient {",

		`advertise { http = "{{ GetInterfaceIP \"eth0:1\" }}:4646" }`: `http = "{{ GetInterfaceIP \"eth0:1\" }}:4656"`,
		`bind_addr = "192.0.2.1" addresses { rpc = "192.0.2.2" }`:     `servers = ["192.0.2.2:4647"]`,
		`client { template { stale_ok = false } }`:                    "4647\"]\n}\n",
	} {
		h := splitOf(t, map[string]string{"a.hcl": both, "b.hcl": extra}, ".")
		must.StrContains(t, string(h.Client.Files["zz-split.hcl"]), want, must.Sprint(extra))
	}
}

func TestEachHalfGetsOnlyItsOwn(t *testing.T) {
	t.Parallel()
	h := splitOf(t, map[string]string{
		"nomad.hcl": both, "key.json": `{"server": {"encrypt": "` + secret + `"}}`, "docker.hcl": `plugin "docker" {}`,
		"zzz.hcl": "ports { http = 80 }", "nomad.env": "A=b",
	}, ".")
	must.Eq(t, []string{"key.json", "nomad.hcl", "zzz.hcl"}, h.Server.names())
	must.Eq(t, []string{"docker.hcl", "nomad.hcl", "zzz.hcl", "zzz.hcl-split.hcl"}, h.Client.names())
	must.Eq(t, "data_dir = \"/data\"\nserver { enabled = true }\n", string(h.Server.Files["nomad.hcl"]))
	must.Eq(t, "data_dir = \"/data\"\nclient { enabled = true }\n", string(h.Client.Files["nomad.hcl"]))
}

func TestSeveralConfigsKeepTheirOrder(t *testing.T) {
	t.Parallel()
	h := splitOf(t, map[string]string{"z.conf": both, "empty/x.txt": "", "d/a.hcl": "server {}"}, "z.conf", "empty", "d")
	must.Eq(t, []string{"1", "3"}, h.Server.Configs)
	must.Eq(t, []string{"1", "3", "zz-split.hcl"}, h.Client.Configs)
	must.Eq(t, []string{"1/config.hcl", "3/a.hcl", "zz-split.hcl"}, h.Client.names())
}
