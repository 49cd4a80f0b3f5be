package nomadconfig

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestDefaults(t *testing.T) {
	t.Parallel()
	c := input{}.load(t)
	must.Eq(t, []string{"/data", "/data/alloc", "/data/client", "global", "INFO"}, []string{c.DataDir, c.AllocDir, c.StateDir, c.Region, c.LogLevel})
	must.Eq(t, Settings{StaleOK: new(true), StaleLimit: 72 * time.Hour, StaleConsul: true, StaleVault: true, StaleProbeInterval: 30 * time.Second}, c.Settings)
	must.Eq(t, Join{RetryInterval: 30 * time.Second}, c.Join)
	must.Nil(t, c.RPCTLS)
	must.SliceEmpty(t, c.Vaults)
	must.SliceEmpty(t, c.Warnings)
	must.Eq(t, time.Minute, c.VaultClientTimeout)
	must.Len(t, 1, c.Consuls)
	must.True(t, c.Consuls[0].AutoJoin)
	must.Eq(t, "nomad", c.Consuls[0].ServerServiceName)
}

func TestLaterFilesAndFlagsWin(t *testing.T) {
	t.Parallel()
	args := []string{"--data-dir", "/flag", "-log-json", "-node", "n", "-servers=c,d", "-client=false", "-future=1", "-state-dir=/state"}
	c := input{flags: args, files: []string{
		`region = "eu" log_level = "WARN" client { servers = ["a"] server_join { retry_join = ["x"] retry_max = 2 } }`,
		`region = "" log_level = "DEBUG" client { enabled = false servers = ["b"] server_join { retry_join = ["y"] retry_max = 0 } }`,
		`client { server_join { retry_join = [] } template { stale_limit = 0 stale_vault = "false" stale_key_file = "/key" } }`,
	}}.load(t)
	must.Eq(t, []string{"/flag", "/flag/alloc", "/state", "eu", "DEBUG"}, []string{c.DataDir, c.AllocDir, c.StateDir, c.Region, c.LogLevel})
	must.True(t, c.LogJSON)
	must.Eq(t, Join{Servers: []string{"a", "b", "c", "d"}, RetryJoin: []string{"y"}, RetryInterval: 30 * time.Second, RetryMax: 2}, c.Join)
	must.Eq(t, Settings{StaleOK: new(true), StaleConsul: true, StaleKeyFile: "/key", StaleProbeInterval: 30 * time.Second}, c.Settings)
	must.Eq(t, args, c.ExecArgs()[2:])
}

func TestProbeInterval(t *testing.T) {
	t.Parallel()
	set := func(value string) string { return `client { template { stale_probe_interval = ` + value + ` } }` }

	c := files(set(`"100ms"`), set(`"5m"`), `client { template { stale_limit = "1h" } }`).load(t)
	must.Eq(t, 5*time.Minute, c.Settings.StaleProbeInterval)
	must.RegexMatch(t, regexp.MustCompile(`(?m)^stale_probe_interval += 5m$`), describe(c))

	for _, bad := range []string{`"99ms"`, `0`, `"-1s"`, `30`, `""`, `"1w"`, `true`, `["30s"]`} {
		_, err := files(base, set(bad)).tryLoad(t)
		must.ErrorContains(t, err, `b.hcl:1: stale_probe_interval must be a duration of at least 100ms, such as "30s"`, must.Sprint(bad))
	}
}

func TestEveryFormOfFile(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]Join{
		"loose.hcl":   {Servers: []string{"10.0.0.1\n", "${not.a.variable}"}, RetryJoin: []string{"a", "b"}, RetryInterval: 30 * time.Second, RetryMax: 2},
		"object.json": {Servers: []string{"10.0.0.1:4647", "[::1]:4647"}, RetryJoin: []string{`a]"b`, "é"}, RetryInterval: 30 * time.Second},
		"list.json":   {RetryJoin: []string{"10.0.0.1"}, RetryInterval: 5 * time.Second},
		"split":       {Servers: []string{"10.0.0.1"}, RetryJoin: []string{"10.0.0.2"}, RetryInterval: 30 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			c, err := Load([]string{"-config=testdata/accepted/" + name}, nil)
			must.NoError(t, err)
			must.Eq(t, want, c.Join)
			must.Eq(t, new(true), c.Settings.StaleOK)
		})
	}
}

func TestDirectorySkipsWhatNomadSkips(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "nomad.hcl"), base)
	for _, name := range []string{".#nomad.hcl", "nomad.hcl~", "nomad.env", "sub.hcl/x.hcl", "UPPER.HCL"} {
		writeFile(t, filepath.Join(dir, name), "broken {")
	}
	_, err := Load([]string{"-config", dir}, nil)
	must.NoError(t, err)
}

func TestErrorsNamePlaceCauseAndFix(t *testing.T) {
	t.Parallel()
	template := func(line string) input { return files(base, "client {\n template {\n  "+line+"\n }\n}") }
	for want, in := range map[string]input{
		`b.hcl:3: unknown setting "stale_limt" in client.template; did you mean "stale_limit"?`: template(`stale_limt = "1h"`),

		`did you mean "stale_ok"?`:                   template(`stale-ok = true`),
		`"holdover_stale_ok" in client.template`:     template(`holdover_stale_ok = true`),
		`did you mean "exit_on_retry_failure"?`:      template(`exit_on_retry_faliure = true`),
		`b.hcl:3: stale_ok must be true or false`:    template(`stale_ok = "yes"`),
		`b.hcl:3: stale_limit must be a duration in`: template(`stale_limit = "3w"`),
		`or "0" for no limit`:                        template(`stale_limit = "-1h"`),
		`b.hcl:3: stale_reboot must be true`:         files(base, "{\"client\": {\"template\": {\n\n\"stale_reboot\": null}}}"),
		`b.hcl:1: stale_ok is in the wrong block`:    files(base, `client { stale_ok = true }`),

		`b.hcl:2: syntax error: a value is missing or not quoted`: files(base, "consul {\r\n token = "+secret+"\r\n}"),
		`b.hcl:3: syntax error: a key has no value`:               files(base, "consul {\n token \""+secret+"\"\n}"),
		`b.hcl:1: syntax error: a string is not closed`:           files(base, `consul { token = "`+secret),
		`b.hcl:2: syntax error: a key is expected`:                files(base, "{\"consul\": {\n\"token\", \""+secret+"\"}}"),
		`b.hcl:1: syntax error: a string has an escape`:           files(base, `region = "\777`+secret+`"`),
		`b.hcl:1: the file starts with a byte order mark`:         files(base, "\ufeffregion = \"eu\""),
		`b.hcl:1: token must be a string`:                         files(base, `vault { token = ["`+secret+`"] }`),
		`b.hcl:1: servers must be a list`:                         files(base, `client { servers = "a" }`),

		`data_dir is not set`:                     files(`client { enabled = true }`),
		`b.hcl:1: data_dir "data" is a relative`:  files(base, `data_dir = "data"`),
		`-alloc-dir: alloc_dir "x" is a relative`: {files: []string{base}, flags: []string{"-alloc-dir=x"}},
		`a bare CR`:                                  files("# note\rclient { enabled = true }\r"),
		`the client is not enabled`:                  files(`data_dir = "/data"`),
		`b.hcl:2: this agent is a server`:            files(base, "server {\n enabled = true\n}", `server { enabled = false }`),
		`-server: this agent is a server`:            {files: []string{base}, flags: []string{"-server"}},
		`-dev-connect: a development agent`:          {flags: []string{"-dev-connect"}},
		`-client must be true or false`:              {flags: []string{"-client=" + secret}},
		`-config has no value`:                       {flags: []string{"-config"}},
		`/no\x1bwhere: cannot read`:                  {flags: []string{"-config=/no\x1bwhere"}},
		`cannot use server_join.start_join`:          files(base, `client { server_join { start_join = ["a"] retry_join = ["b"] } }`),
		`b.hcl:1: the Consul address is not valid`:   files(base, `consul { address = "ftp://me:`+secret+`@host" }`),
		`b.hcl:1: the Consul address is a template`:  files(base, `consul { address = "{{ Nothing }}" }`),
		`set tls.ca_file`:                            files(base, `tls { rpc = true }`),
		`b.hcl:1: unknown tls_min_version "1.2"`:     files(base, `tls { rpc = true ca_file = "ca" tls_min_version = "1.2" }`),
		`b.hcl:1: unknown cipher suite "TLS_SECURE"`: files(base, `tls { rpc = true ca_file = "ca" tls_cipher_suites = "TLS_SECURE" }`),
	} {
		t.Run(want, func(t *testing.T) {
			_, err := in.tryLoad(t)
			must.ErrorContains(t, err, want)
			must.StrNotContains(t, err.Error(), secret)
		})
	}
}

func TestCommentBeforeJSON(t *testing.T) {
	t.Parallel()
	_, err := decodeFile("a.json", []byte("// note\n{}"))
	must.ErrorContains(t, err, "a.json:2: syntax error: Nomad reads a file as JSON only if it starts with {")
}

func TestOffAcceptsAnyAgent(t *testing.T) {
	t.Parallel()
	in := input{flags: []string{"-dev"}, files: []string{`server { enabled = true } client { template { stale_ok = false } }`}}
	c, err := in.tryLoad(t)
	must.NoError(t, err)
	must.Eq(t, new(false), c.Settings.StaleOK)
	must.SliceEmpty(t, c.Warnings)
	must.StrContains(t, describe(c), "nothing is derived")
}

func TestWarnings(t *testing.T) {
	t.Parallel()
	vault := []string{base, `vault { enabled = true }`}
	for want, in := range map[string]input{
		"stale_ok is not set":           {flags: []string{"-client", "-data-dir=/data"}},
		"argument 4 is not a flag":      {files: []string{base}, flags: []string{"-client", "true", "-region=eu"}},
		"apply to servers only":         {files: []string{base}, flags: []string{"-retry-join", "a"}},
		"VAULT_AGENT_ADDR would lead":   {files: vault, env: []string{"VAULT_AGENT_ADDR=http://agent"}},
		"tasks do not inherit it":       {files: vault, env: []string{"VAULT_CLIENT_TIMEOUT=5"}},
		"max_stale is 0":                files(base, `client { template { max_stale = "1h" } }`, `client { template { max_stale = "0s" } }`),
		"retry_max has no effect":       files(base, `client { server_join { retry_join = ["a"] retry_max = 3 } }`),
		"so it is not relayed":          files(base, `vault { enabled = true address = "vault:8200" }`),
		"without ssl = true":            files(base, `consul { address = "https://localhost" ca_file = "ca" }`),
		"traffic goes to 10.0.0.5:8502": files(base, `consul { address = "10.0.0.5:8501" ssl = true }`),
	} {
		t.Run(want, func(t *testing.T) {
			c, err := in.tryLoad(t)
			must.NoError(t, err)
			must.Len(t, 1, c.Warnings)
			must.StrContains(t, c.Warnings[0], want)
		})
	}
}

func TestVaultRetryWindow(t *testing.T) {
	t.Parallel()
	for keys, want := range map[string]time.Duration{
		``:             350550 * time.Millisecond,
		`attempts = 0`: 0,
		`attempts = 3`: 16150 * time.Millisecond,

		`attempts = 4 backoff = "1s" max_backoff = "3s"`: 27 * time.Second,
		`attempts = 4 backoff = "1m" max_backoff = "0"`:  15*time.Minute + 18*time.Second,
		`attempts = 4 backoff = "0"`:                     18 * time.Second,
		`attempts = 9000000000000000000`:                 0,
	} {
		c := files(`client { template { vault_retry { ` + keys + ` } } }`).load(t)
		must.Eq(t, want, c.VaultRetryWindow, must.Sprint(keys))
	}
}

func TestDataDirOf(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, err := DataDirOf(dir)
	must.ErrorContains(t, err, "no data_dir")

	writeFile(t, filepath.Join(dir, "z.hcl"), "broken {")
	_, err = DataDirOf(dir)
	must.ErrorContains(t, err, "z.hcl:1: syntax error")

	first := writeFile(t, filepath.Join(dir, "a.hcl"), `data_dir = "/first"`)
	writeFile(t, filepath.Join(dir, "b.json"), `{"data_dir": "/last", "client": {"template": {"stale_typo": 1}}}`)
	for path, want := range map[string]string{first: "/first", dir: "/last"} {
		got, err := DataDirOf(path)
		must.NoError(t, err)
		must.Eq(t, want, got)
	}

	_, err = DataDirOf(filepath.Join(dir, "absent"))
	must.ErrorIs(t, err, os.ErrNotExist)
}

func TestDescribeHidesSecretsAndEscapes(t *testing.T) {
	t.Parallel()
	c := input{
		files: []string{
			readFile(t, "testdata/accepted/typical.hcl"),
			`region = "eu\x1b[2J\u202e" client { servers = ["a\nb"] } vault { address = "https://me:` + secret + `@vault?k=` + secret + `" }`,
		},
		flags: []string{"-servers=x", "-consul-token", secret},
		env:   []string{"CONSUL_HTTP_TOKEN_default=other", "VAULT_PROXY_ADDR=http://me:" + secret + "@proxy"},
	}.load(t)
	out := describe(c) + strings.Join(c.Warnings, "\n")
	for _, unwanted := range []string{secret, "\x1b", "\u202e", "a\nb"} {
		must.StrNotContains(t, out, unwanted)
	}
	for _, want := range []string{
		"provider=aws ...", `servers = ["127.0.0.1:<nomad relay>"]`, `token = "<redacted>"`,
		"b.hcl:8)", "= -servers", "= VAULT_PROXY_ADDR", "= VAULT_CLIENT_TIMEOUT=87600h",
	} {
		must.StrContains(t, out, want)
	}
}

func TestOnlyHoldoversOwnSettingsTakeDays(t *testing.T) {
	t.Parallel()
	c := files(base, `client { template { stale_limit = "14d" stale_probe_interval = "1d12h" } }`).load(t)
	must.Eq(t, []time.Duration{336 * time.Hour, 36 * time.Hour}, []time.Duration{c.Settings.StaleLimit, c.Settings.StaleProbeInterval})
	_, err := files(base, `client { template { max_stale = "1d" } }`).tryLoad(t)
	must.ErrorContains(t, err, "max_stale must be")
}

func TestWhereNomadLogs(t *testing.T) {
	t.Parallel()
	for want, later := range map[[2]string][]string{
		{"", ""}:                     {`syslog_facility = "DAEMON"`},
		{"/log/nomad.log", "LOCAL0"}: {`log_file = "/log/" enable_syslog = true`, `enable_syslog = false`},
		{"/log/b.txt", "DAEMON"}:     {`log_file = "/log/a" syslog_facility = "DAEMON"`, `log_file = "/log/b.txt" enable_syslog = true`},
	} {
		c := files(append([]string{base}, later...)...).load(t)
		must.Eq(t, want, [2]string{c.LogFile, c.SyslogFacility})
	}
}
