package nomadconfig

import (
	"cmp"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
)

// builtinDenylist is what Nomad keeps from tasks unless env.denylist is set.
// Setting it replaces this list, so we have to write it out.
const builtinDenylist = "AWS_ACCESS_KEY_ID,AWS_METADATA_URL,AWS_SECRET_ACCESS_KEY,AWS_SESSION_TOKEN," +
	"CONSUL_HTTP_TOKEN,CONSUL_HTTP_TOKEN_FILE,CONSUL_LICENSE,CONSUL_LICENSE_PATH,CONSUL_TOKEN," +
	"GOOGLE_APPLICATION_CREDENTIALS,GOOGLE_OAUTH_ACCESS_TOKEN," +
	"NOMAD_LICENSE,NOMAD_LICENSE_PATH,NOMAD_TOKEN,VAULT_LICENSE,VAULT_LICENSE_PATH,VAULT_TOKEN"

// A plan is every difference between the operator's agent and ours. Making one
// touches no file, so Describe can show exactly what Derive would do.
type plan struct {
	overlay  hclWriter
	bundles  map[string]*TLS // by path: the trust that the local CA is added to
	dropped  []string        // flags that would beat the overlay
	unsetEnv []string
	setEnv   []string // NAME=value
	hidden   []string // variables that tasks must not inherit
}

// plan passes each secret through show on its way into the overlay.
func (c *Config) plan(dir string, r Relays, show func(secret string) string) *plan {
	p := &plan{bundles: map[string]*TLS{}, dropped: []string{"servers", "consul-client-auto-join"}}
	w := &p.overlay

	relayed := slices.DeleteFunc(slices.Clone(c.Vaults), func(v Vault) bool { return r.Vault[v.Name] == "" })
	if len(relayed) > 0 {
		p.unsetEnv = vaultBypasses
		p.setEnv = []string{vaultTimeoutVariable + "=" + liftedVaultTimeout}
		p.hidden = []string{vaultTimeoutVariable}
	}
	p.hidden = append(p.hidden, "NOTIFY_SOCKET") // Nomad always gets one of ours
	if c.keyInCredentials {
		p.hidden = append(p.hidden, credentialsVariable)
	}

	w.block("client", func() {
		w.line("servers = [%s]", quote(r.RPC))
		c.Settings.announce(w, r.Mark)
		theirs := valueOr(cmp.Or(c.merged.denylist, c.merged.blacklist), builtinDenylist)
		w.block("options", func() {
			w.text(`"env.denylist"`, strings.TrimPrefix(theirs+","+strings.Join(p.hidden, ","), ","))
		})
	})
	if c.RPCTLS != nil {
		w.block("tls", func() { w.text("ca_file", p.bundle(dir, "nomad", c.RPCTLS)) })
	}
	for _, consul := range c.Consuls {
		w.block("consul", func() {
			w.text("name", consul.Name)
			// Servers found through Consul would replace the relay.
			w.line("client_auto_join = false")
			// Without this, the variable would fill our block and beat the operator's token.
			if v := c.env.get(clusterTokenVariable(consul.Name)); v != "" && v != consul.written.token.value {
				w.text("token", show(consul.written.token.value))
			}
			if relay := r.Consul[consul.Name]; relay != "" {
				p.relayConsul(dir, consul, relay, r.GRPCPorts[consul.Name])
			}
		})
	}
	for _, vault := range relayed {
		w.block("vault", func() {
			w.text("name", vault.Name)
			w.text("address", "unix://"+r.Vault[vault.Name])
		})
		p.drop(vault.Name, "vault-address")
	}
	return p
}

func (p *plan) relayConsul(dir string, consul Consul, relay string, grpcPort int) {
	w := &p.overlay
	// A bare host:port must stay bare: the service mesh dials it as it stands.
	prefix := consul.prefix
	if filepath.IsAbs(relay) {
		prefix = "unix://"
	} else if prefix == "unix://" {
		prefix = ""
	}
	w.text("address", prefix+relay)
	w.text("grpc_address", consul.grpcAddress(grpcPort))
	p.drop(consul.Name, "consul-address")
	if consul.TLS == nil {
		return
	}

	w.text("ca_file", p.bundle(dir, "consul-"+consul.Name, consul.TLS))
	p.drop(consul.Name, "consul-ca-file")
	if !*consul.written.ssl {
		// Nomad reads ca_file only with ssl on. That alone would start to copy
		// the node's key into Connect-native tasks.
		w.line("ssl = true")
		w.line("share_ssl = false")
		w.text("cert_file", consul.TLS.CertFile)
		w.text("key_file", consul.TLS.KeyFile)
		p.drop(consul.Name, "consul-ssl", "consul-cert-file", "consul-key-file")
	}
}

// drop removes flags, which only ever speak of the default cluster.
func (p *plan) drop(cluster string, flags ...string) {
	if cluster == defaultCluster {
		p.dropped = append(p.dropped, flags...)
	}
}

func (p *plan) bundle(dir, name string, trust *TLS) string {
	path := filepath.Join(dir, url.PathEscape(name)+"-ca.pem")
	p.bundles[path] = trust
	return path
}
