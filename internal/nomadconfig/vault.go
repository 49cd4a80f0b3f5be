package nomadconfig

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	vaultTimeoutVariable = "VAULT_CLIENT_TIMEOUT"

	// liftedVaultTimeout lets the relay hold a call for a whole outage. No
	// value means "no limit" to every Vault client in Nomad.
	liftedVaultTimeout = "87600h"
)

// vaultBypasses are the variables that would send Nomad's Vault calls past the relay.
var vaultBypasses = []string{"VAULT_AGENT_ADDR", "VAULT_PROXY_ADDR", "VAULT_HTTP_PROXY", "VAULT_SRV_LOOKUP"}

type vaultBlock struct {
	name                        string
	address, serverName         text
	caFile, caPath              text
	certFile, keyFile           text
	role, loginMount, namespace text
	enabled, skipVerify         *bool
}

// defaultVault always has an address, so VAULT_ADDR never counts.
func defaultVault() vaultBlock {
	return vaultBlock{name: defaultCluster, address: text{value: "https://vault.service.consul:8200"}}
}

func decodeVault(d *decoder, b block) vaultBlock {
	v := vaultBlock{name: d.clusterName(b)}
	d.text(b, "address", &v.address)
	d.text(b, "tls_server_name", &v.serverName)
	d.text(b, "ca_file", &v.caFile)
	d.text(b, "ca_path", &v.caPath)
	d.text(b, "cert_file", &v.certFile)
	d.text(b, "key_file", &v.keyFile)
	d.text(b, "create_from_role", &v.role)
	d.text(b, "jwt_auth_backend_path", &v.loginMount)
	d.text(b, "namespace", &v.namespace)
	d.weakBoolean(b, "enabled", &v.enabled)
	d.weakBoolean(b, "tls_skip_verify", &v.skipVerify)
	d.text(b, "token", new(text)) // Nomad's complaint about a wrong type would quote it
	return v
}

func (b vaultBlock) clusterName() string { return b.name }

func (b vaultBlock) over(earlier vaultBlock) vaultBlock {
	return vaultBlock{
		name:       b.name,
		address:    b.address.or(earlier.address),
		serverName: b.serverName.or(earlier.serverName),
		caFile:     b.caFile.or(earlier.caFile),
		caPath:     b.caPath.or(earlier.caPath),
		certFile:   b.certFile.or(earlier.certFile),
		keyFile:    b.keyFile.or(earlier.keyFile),
		role:       b.role.or(earlier.role),
		loginMount: b.loginMount.or(earlier.loginMount),
		namespace:  b.namespace.or(earlier.namespace),
		enabled:    cmp.Or(b.enabled, earlier.enabled),
		skipVerify: cmp.Or(b.skipVerify, earlier.skipVerify),
	}
}

func (c *Config) resolveVaults() error {
	c.VaultClientTimeout = time.Minute
	for _, b := range c.merged.vaults {
		if !valueOr(b.enabled, false) {
			continue
		}
		address := c.env.text("VAULT_AGENT_ADDR").or(b.address)
		endpoint, ok := parseVaultAddress(address.value)
		if !ok {
			// Nomad starts with such an address, and only its Vault calls fail.
			c.warn("%s: the address of Vault cluster %q is not valid, so it is not relayed; write an http:// or https:// URL, or unix:///path", address.at, b.name)
			continue
		}
		if endpoint.URL.Scheme == "https" {
			endpoint.TLS = b.resolveTLS(c.env)
		}
		c.Vaults = append(c.Vaults, Vault{
			Name: b.name, Endpoint: endpoint, Role: b.role.value, LoginMount: cmp.Or(b.loginMount.value, "jwt-nomad"), Namespace: b.namespace.value,
		})
	}
	if len(c.Vaults) == 0 || !c.Settings.StaleVault {
		return nil
	}
	return c.takeVaultVariables()
}

// takeVaultVariables reads the variables that Derive keeps from Nomad.
func (c *Config) takeVaultVariables() error {
	if proxy := c.env.text("VAULT_PROXY_ADDR").or(c.env.text("VAULT_HTTP_PROXY")); proxy.value != "" {
		u, err := url.Parse(proxy.value)
		if err != nil {
			return fmt.Errorf("%s is not a URL; correct it, or unset it", proxy.at)
		}
		for i := range c.Vaults {
			c.Vaults[i].Proxy = u
		}
	}
	for _, name := range vaultBypasses {
		if c.env.get(name) != "" {
			c.warn("%s would lead Nomad past the Vault relay, so Nomad and its tasks do not get it; set it in the env block of a task that needs it", name)
		}
	}

	value := c.env.get(vaultTimeoutVariable)
	if value == "" {
		return nil
	}
	if _, err := strconv.ParseUint(value, 10, 64); err == nil {
		value += "s"
	}
	timeout, err := time.ParseDuration(value)
	if err != nil {
		return errors.New(vaultTimeoutVariable + " is not a duration; write seconds, or a value such as 90s")
	}
	if timeout > 0 { // Vault's client keeps its default for zero
		c.VaultClientTimeout = timeout
	}
	c.warn("%s is applied by the Vault relay, so tasks do not inherit it; set it in the env block of a task that needs it", vaultTimeoutVariable)
	return nil
}

func parseVaultAddress(address string) (Endpoint, bool) {
	if path, ok := strings.CutPrefix(address, "unix://"); ok {
		return socketEndpoint(path), path != ""
	}
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return Endpoint{}, false
	}
	return Endpoint{URL: baseURL(u)}, true
}

// resolveTLS lays the block over the environment. The CA and the client's key
// pair are each replaced whole.
func (b vaultBlock) resolveTLS(env environment) *TLS {
	t := &TLS{
		CAFile:     b.caFile.value,
		CAPath:     b.caPath.value,
		CertFile:   b.certFile.value,
		KeyFile:    b.keyFile.value,
		ServerName: cmp.Or(b.serverName.value, env.get("VAULT_TLS_SERVER_NAME")),
		SkipVerify: valueOr(b.skipVerify, false) || env.isTrue("VAULT_SKIP_VERIFY"),
	}
	if t.CAFile == "" && t.CAPath == "" {
		t.CAFile, t.CAPEM, t.CAPath = env.get("VAULT_CACERT"), env.get("VAULT_CACERT_BYTES"), env.get("VAULT_CAPATH")
	}
	if t.CertFile == "" && t.KeyFile == "" {
		t.CertFile, t.KeyFile = env.get("VAULT_CLIENT_CERT"), env.get("VAULT_CLIENT_KEY")
	}
	return t
}
