package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// This file writes the configuration that Nomad servers and clients share.

// ConfigDir returns the directory that is given to a Nomad agent as -config.
// Files that a test adds to it are read at the next start or reload.
func (a *Agent) ConfigDir() string { return filepath.Join(a.Dir, "conf") }

func (a *Agent) writeNomadConfig(base, extra string) error {
	if err := os.MkdirAll(a.ConfigDir(), 0o755); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(a.ConfigDir(), "00-base.hcl"), []byte(base), 0o600),
		os.WriteFile(filepath.Join(a.ConfigDir(), "50-extra.hcl"), []byte(extra+"\n"), 0o600),
	)
}

func (c *Cluster) agentHCL(a *Agent, files TLSFiles) string {
	hcl := fmt.Sprintf(`name                 = %q
data_dir             = %q
bind_addr            = %q
disable_update_check = true

acl {
  enabled = %t
}
`, a.Name, a.DataDir(), agentHost, c.options.ACLs)
	if c.options.TLS {
		hcl += fmt.Sprintf(`
tls {
  http                   = true
  rpc                    = true
  verify_server_hostname = true
  verify_https_client    = true
%s}
`, files.hcl())
	}
	return hcl
}

// consulHCL always names an address. Nomad would otherwise try the default
// one, where a developer's own Consul may listen.
func (c *Cluster) consulHCL(addr, token string, files TLSFiles, advertise, join bool) string {
	return fmt.Sprintf(`
consul {
  address          = %q
  token            = %q
  ssl              = %t
  auto_advertise   = %t
  server_auto_join = false
  client_auto_join = %t
%s}
`, addr, token, c.options.TLS, advertise, join, files.hcl())
}

func vaultHCL(url string, files TLSFiles, extra string) string {
	return fmt.Sprintf(`
vault {
  enabled = true
  address = %q
%s%s}
`, url, files.hcl(), extra)
}

func (f TLSFiles) hcl() string {
	if f.CA == "" {
		return ""
	}
	return fmt.Sprintf("  ca_file   = %q\n  cert_file = %q\n  key_file  = %q\n", f.CA, f.Cert, f.Key)
}

func hclList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = strconv.Quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
