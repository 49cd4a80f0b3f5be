package cluster

import "fmt"

// ClientOptions describe a client. The zero value is stock Nomad with short
// retries.
type ClientOptions struct {
	// Holdover is the binary to run Nomad under, usually from BuildHoldover.
	Holdover string

	Retries Retries
	Join    Join

	// Template holds more lines for the client.template block, such as
	// `stale_limit = "10s"`.
	Template string
	// NoStaleOK leaves `stale_ok = true` out of that block.
	NoStaleOK bool
	// UnreachableHTTP advertises a dead HTTP address, which forces `alloc logs`
	// and `alloc exec` through the servers.
	UnreachableHTTP bool
	// NewBoots makes each power cut change the boot ID and restart the uptime
	// that the agent and its children see. It needs root.
	NewBoots bool

	HCL  string   // a second configuration file, merged over the first
	Args []string // more arguments for `agent`
	Env  []string // more environment, as KEY=value
}

// Retries is how long templates put up with errors from an upstream.
type Retries int

const (
	// ShortRetries kills a task about 2 s into a Nomad or Consul outage. For
	// Vault, whose client has retries of its own, it is about 17 s from the
	// secret's next read.
	ShortRetries Retries = iota
	// DefaultRetries are Nomad's own, which last over 5 minutes.
	DefaultRetries
	// EndlessRetries never give up, and try every second.
	EndlessRetries
)

// Join is how a client finds the servers' links.
type Join int

const (
	// JoinDefault lists them in client.servers, unless Options.ConsulAutoJoin
	// has the client ask Consul.
	JoinDefault Join = iota
	// JoinRetry lists them in client.server_join.retry_join.
	JoinRetry
	// JoinNone leaves it to ClientOptions.HCL or Args.
	JoinNone
)

func (c *Client) writeConfig() error {
	return c.writeNomadConfig(c.hcl(), c.Options.HCL)
}

func (c *Client) hcl() string {
	cluster := c.cluster
	advertised := c.httpPort
	if c.Options.UnreachableHTTP {
		advertised = cluster.deadPort
	}
	pool := "default"
	if cluster.options.NodeIdentityTTL != 0 {
		pool = shortIdentityPool
	}
	// The env_* fingerprinters would call cloud metadata services.
	denied := "env_aws,env_gce,env_azure,env_digitalocean"
	if cluster.Consul == nil {
		denied += ",consul"
	}

	hcl := cluster.agentHCL(c.Agent, c.TLS) + fmt.Sprintf(`
ports {
  http = %d
}

advertise {
  http = %q
  rpc  = %[3]q
  serf = %[3]q
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}

client {
  enabled                  = true
  node_pool                = %q
  network_interface        = "lo"
  cpu_total_compute        = 100000
  memory_total_mb          = 100000
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100
%s
  options {
    "driver.allowlist"     = "raw_exec"
    "fingerprint.denylist" = %q
  }

  template {
%s  }
}
`, c.httpPort, address(agentHost, advertised), agentHost, pool, c.joinHCL(), denied, c.templateHCL())

	consulAddr, consulToken := address(agentHost, cluster.deadPort), ""
	if cluster.Consul != nil {
		consulAddr, consulToken = cluster.Consul.Link.Addr(), cluster.Consul.NodeToken
	}
	autoJoin := cluster.options.ConsulAutoJoin && c.Options.Join == JoinDefault
	hcl += cluster.consulHCL(consulAddr, consulToken, c.TLS, false, autoJoin)

	switch {
	case cluster.VaultStandby != nil:
		hcl += vaultHCL(cluster.VaultStandby.LinkURL(), c.TLS, "")
	case cluster.Vault != nil:
		hcl += vaultHCL(cluster.Vault.LinkURL(), c.TLS, "")
	}
	return hcl
}

func (c *Client) joinHCL() string {
	var addrs []string
	for _, link := range c.cluster.ServerLinks() {
		addrs = append(addrs, link.Addr())
	}
	switch {
	case c.Options.Join == JoinRetry:
		return fmt.Sprintf("  server_join {\n    retry_join     = %s\n    retry_interval = \"1s\"\n  }\n", hclList(addrs))
	case c.Options.Join == JoinDefault && !c.cluster.options.ConsulAutoJoin:
		return fmt.Sprintf("  servers                  = %s\n", hclList(addrs))
	}
	return ""
}

func (c *Client) templateHCL() string {
	hcl := "    wait {\n      min = \"0s\"\n      max = \"0s\"\n    }\n"
	if c.Options.Retries != DefaultRetries {
		attempts := 3
		if c.Options.Retries == EndlessRetries {
			attempts = 0
		}
		for _, upstream := range []string{"nomad", "consul", "vault"} {
			hcl += fmt.Sprintf("    %s_retry {\n      attempts    = %d\n      backoff     = \"250ms\"\n      max_backoff = \"1s\"\n    }\n", upstream, attempts)
		}
	}
	if !c.Options.NoStaleOK {
		hcl += "    stale_ok = true\n"
	}
	if c.Options.Template != "" {
		hcl += "    " + c.Options.Template + "\n"
	}
	return hcl
}
