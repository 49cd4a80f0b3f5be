package nomadconfig

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/internal/plaintext"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const credentialsVariable = "CREDENTIALS_DIRECTORY"

// Load reads the configuration that `nomad agent` would, given args and environ.
//
// When stale_ok is false, Nomad is to run on its own. Any kind of agent is then
// accepted, and the fields that describe upstreams are left empty.
func Load(args, environ []string) (*Config, error) {
	return load(args, environ, (*Config).checkRole)
}

func load(args, environ []string, checkRole func(*Config) error) (*Config, error) {
	parsed, err := parseArgs(args)
	if err != nil {
		return nil, err
	}
	c := &Config{args: parsed, env: slices.Clone(environ)}
	if err := c.read(); err != nil {
		return nil, err
	}

	l := c.merged
	c.DataDir = l.dataDir.value
	c.AllocDir = cmp.Or(l.allocDir.value, filepath.Join(c.DataDir, "alloc"))
	c.StateDir = cmp.Or(l.stateDir.value, filepath.Join(c.DataDir, "client"))
	c.Region = cmp.Or(l.region.value, "global")
	c.LogLevel = cmp.Or(l.logLevel.value, "INFO")
	c.LogJSON = valueOr(l.logJSON, false)
	if c.LogFile = l.logFile.value; strings.HasSuffix(c.LogFile, "/") {
		c.LogFile += "nomad.log"
	}
	if valueOr(l.syslog, false) {
		c.SyslogFacility = cmp.Or(l.syslogFacility.value, "LOCAL0")
	}
	c.Settings, c.RPC = l.settings.resolve(), l.rpc
	if c.isOff() {
		return c, nil
	}

	if c.Settings.StaleOK == nil {
		c.warn("stale_ok is not set, so only jobs that opt in are protected; add client { template { stale_ok = true } } to protect them all")
	}
	if len(parsed.ignored) > 0 {
		c.warn("argument %d is not a flag, and Nomad ignores everything from there on; give a boolean flag its value with =", len(args)-len(parsed.ignored)+1)
	}
	// Stale reads are how the relays tell a template from any other caller.
	if l.maxStale != nil && *l.maxStale <= 0 {
		c.warn("client.template.max_stale is 0, so templates allow no stale reads, and nothing from Nomad or Consul is cached; remove it, or give it a duration")
	}
	c.noteCredentials()
	c.VaultRetryWindow, c.VaultDefaultLease = l.vaultRetry.window(), cmp.Or(max(valueOr(l.defaultLease, 0), 0), 5*time.Minute)
	c.Retries = map[structs.Kind]policy.Retry{
		structs.KindNomad: l.nomadRetry.resolve(), structs.KindConsul: l.consulRetry.resolve(), structs.KindVault: l.vaultRetry.resolve(),
	}
	if err := checkRole(c); err != nil {
		return nil, err
	}
	for _, step := range []func() error{c.checkDirs, c.resolveJoin, c.resolveRPCTLS, c.resolveConsuls, c.resolveVaults, c.resolveDocker, c.resolveSite} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// ExecArgs returns Nomad's arguments as the operator gave them.
func (c *Config) ExecArgs() []string {
	return slices.Clone(c.args.all)
}

func (c *Config) isOff() bool {
	return !valueOr(c.Settings.StaleOK, true)
}

func (c *Config) warn(format string, args ...any) {
	c.Warnings = append(c.Warnings, plaintext.Clean(fmt.Sprintf(format, args...)))
}

// noteCredentials finds out whether systemd's directory holds the cache's key,
// which tasks are not to be pointed at.
func (c *Config) noteCredentials() {
	entries, _ := os.ReadDir(c.env.get(credentialsVariable)) // usually there is none
	c.keyInCredentials = slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == "holdover-key" })
	if c.keyInCredentials && len(entries) > 1 {
		c.warn("%s holds the cache's key, so tasks do not inherit it; set it in the env block of a task that needs it", credentialsVariable)
	}
}

// read merges as Nomad does: a directory's files with each other, the result
// over the earlier arguments, and the flags last.
func (c *Config) read() error {
	c.merged = layer{consuls: []consulBlock{defaultConsul(c.env)}, vaults: []vaultBlock{defaultVault()}}
	for _, path := range c.args.values("config") {
		if path == "" {
			return errors.New("-config is empty; write -config=<file or directory>")
		}
		files, err := readSource(path)
		if err != nil {
			return err
		}
		c.sources = append(c.sources, files)

		var together layer
		for i, f := range files {
			for j := range f.layer.consuls {
				consul := &f.layer.consuls[j]
				consul.token = consul.token.or(c.env.text(clusterTokenVariable(consul.name)))
			}
			if i == 0 {
				together = f.layer
			} else {
				together = merge(together, f.layer, c.env)
			}
		}
		c.merged = merge(c.merged, together, c.env)
	}
	c.merged = merge(c.merged, c.args.layer(), c.env)
	return nil
}

func (c *Config) checkRole() error {
	const why = "which answers templates in process, where Holdover cannot protect them"
	const fix = `run the server and the client as separate agents ("holdover config split" writes both configurations from your files), ` +
		"or set client { template { stale_ok = false } }"
	switch {
	case c.args.devFlag() != "":
		return fmt.Errorf("%s: a development agent is also a server, %s; %s", c.args.devFlag(), why, fix)
	case c.merged.serverAt != "" && !valueOr(c.merged.client, false):
		return fmt.Errorf(`%s: this agent is a server with no client, so it has no tasks to protect; run it with "nomad agent"`, c.merged.serverAt)
	case c.merged.serverAt != "":
		return fmt.Errorf("%s: this agent is a server, %s; %s", c.merged.serverAt, why, fix)
	case !valueOr(c.merged.client, false):
		return cmp.Or(c.blameBareCR("client"), fmt.Errorf("%s: the client is not enabled; add client { enabled = true }, or pass -client", c.where()))
	}
	return nil
}

// blameBareCR returns a likelier cause of a missing role, if there is one.
func (c *Config) blameBareCR(role string) error {
	for _, f := range slices.Concat(c.sources...) {
		if bytes.Contains(f.src, []byte("\r")) && !bytes.Contains(f.src, []byte("\n")) {
			return fmt.Errorf("%s: the %s is not enabled, and this file's lines end in a bare CR, so a comment hides all that follows it; save it with LF line ends", place(f.path, 1), role)
		}
	}
	return nil
}

func (c *Config) checkDirs() error {
	if c.DataDir == "" {
		return fmt.Errorf(`%s: data_dir is not set, and Holdover keeps its cache there; add data_dir = "/opt/nomad/data", or pass -data-dir`, c.where())
	}
	for _, dir := range []struct {
		key string
		text
	}{{"data_dir", c.merged.dataDir}, {"alloc_dir", c.merged.allocDir}, {"state_dir", c.merged.stateDir}} {
		if dir.value != "" && !filepath.IsAbs(dir.value) {
			return fmt.Errorf("%s: %s %q is a relative path; give one that starts with /", dir.at, dir.key, dir.value)
		}
	}
	return nil
}

// where names the configuration, for errors about a key that no file has.
func (c *Config) where() string {
	paths := c.args.values("config")
	if len(paths) == 0 {
		return "no -config given"
	}
	return plaintext.Clean(joinList(paths))
}

func (c *Config) resolveJoin() error {
	l := c.merged
	// Nomad makes this check only when it has a retry_join, which we take away.
	if len(l.retryJoin) > 0 && len(l.startJoin) > 0 {
		return fmt.Errorf("%s: a client cannot use server_join.start_join; move its addresses to retry_join", c.where())
	}
	if len(c.args.values("retry-join"))+len(c.args.values("join")) > 0 {
		c.warn("-join and -retry-join apply to servers only; use -servers or client.server_join")
	}
	if len(l.retryJoin) > 0 && valueOr(l.retryMax, 0) > 0 {
		c.warn("server_join.retry_max has no effect: Holdover keeps looking for servers, since an agent that gave up would protect no task")
	}
	c.Join = Join{
		Servers:       l.servers,
		RetryJoin:     l.retryJoin,
		RetryInterval: valueOr(l.retryInterval, 30*time.Second),
		RetryMax:      max(valueOr(l.retryMax, 0), 0),
	}
	return nil
}
