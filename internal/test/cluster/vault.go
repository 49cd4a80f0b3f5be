package cluster

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"

	"github.com/nomad-holdover/holdover/internal/test/programs"
)

// Vault is one Vault server, with these mounts:
//
//	kv1/                KV version 1
//	kv2/                KV version 2, which templates re-read only every 5 minutes
//	pki/issue/app       certificates for any common_name and ttl
//	dynamic/creds/app   a username and password under a renewable lease
//	auth/jwt-nomad      tasks' logins
type Vault struct {
	*Agent
	*Endpoint
	Link *Link

	cluster   *Cluster
	program   string
	unsealKey string
	accounts  *accountService
}

func (c *Cluster) newVault(ctx context.Context, name string) (v *Vault, err error) {
	v = &Vault{cluster: c}
	if v.program, err = programs.Find(ctx, programs.Vault); err != nil {
		return nil, err
	}
	if v.Agent, err = c.newAgent(name); err != nil {
		return nil, err
	}
	port, err := c.ReservePort()
	if err != nil {
		return nil, err
	}
	files, err := c.ca.issue(v.Dir, "vault.service.consul")
	if err != nil {
		return nil, err
	}
	if v.Link, err = c.newHTTPLink(port, files); err != nil {
		return nil, err
	}
	v.Endpoint = c.newEndpoint(port, "X-Vault-Token", "")

	listenerTLS, consulTLS := "  tls_disable = true\n", ""
	if c.options.TLS {
		pair := fmt.Sprintf("  tls_cert_file = %q\n  tls_key_file = %q\n", files.Cert, files.Key)
		listenerTLS = pair + fmt.Sprintf("  tls_client_ca_file = %q\n  tls_require_and_verify_client_cert = true\n", files.CA)
		consulTLS = pair + fmt.Sprintf("  tls_ca_file = %q\n  scheme = \"https\"\n", files.CA)
	}
	storage := fmt.Sprintf("storage \"file\" {\n  path = %q\n}", v.DataDir())
	if c.options.VaultHA {
		// Not Raft, whose standbys forward requests and so never redirect.
		storage = fmt.Sprintf("storage \"consul\" {\n  address = %q\n  token = %q\n  disable_registration = \"true\"\n%s}",
			c.Consul.addr, c.Consul.Token, consulTLS)
	}
	config := fmt.Sprintf(`disable_mlock      = true
disable_clustering = true
api_addr           = %q
listener "tcp" {
  address = %q
  redact_addresses = %t
%s}
%s
`, v.LinkURL(), address(agentHost, port), c.options.VaultRedacts, listenerTLS, storage)
	return v, os.WriteFile(v.configPath(), []byte(config), 0o600)
}

func (v *Vault) configPath() string { return filepath.Join(v.Dir, "vault.hcl") }

// LinkURL returns the address by which clients know this server.
func (v *Vault) LinkURL() string { return v.cluster.url(v.Link.Addr()) }

// Start starts a stopped Vault, and unseals it.
func (v *Vault) Start(ctx context.Context) error {
	if err := v.startSealed(ctx); err != nil {
		return err
	}
	return v.Unseal(ctx)
}

func (v *Vault) startSealed(ctx context.Context) error {
	if err := v.launch(nil, v.program, "server", "-config="+v.configPath()); err != nil {
		return err
	}
	return v.await(ctx, "answer", func(ctx context.Context) error {
		return v.Call(ctx, http.MethodGet, "/v1/sys/seal-status", nil, nil)
	})
}

// Seal seals Vault. A standby cannot be sealed.
func (v *Vault) Seal(ctx context.Context) error {
	return v.Call(ctx, http.MethodPut, "/v1/sys/seal", nil, nil)
}

// Unseal unseals Vault, and waits until it is active or a standby.
func (v *Vault) Unseal(ctx context.Context) error {
	if err := v.Write(ctx, "sys/unseal", map[string]string{"key": v.unsealKey}); err != nil {
		return err
	}
	return v.awaitHealth(ctx, "?standbyok=true")
}

func (v *Vault) awaitHealth(ctx context.Context, query string) error {
	return v.await(ctx, "be healthy", func(ctx context.Context) error {
		return v.Call(ctx, http.MethodGet, "/v1/sys/health"+query, nil, nil)
	})
}

// Write is `vault write`, with a body as for [Endpoint.Call].
func (v *Vault) Write(ctx context.Context, path string, body any) error {
	return v.Call(ctx, http.MethodPut, "/v1/"+path, body, nil)
}

// Delete is `vault delete`, of a path such as "kv1/app" or "kv2/data/app".
func (v *Vault) Delete(ctx context.Context, path string) error {
	return v.Call(ctx, http.MethodDelete, "/v1/"+path, nil, nil)
}

// PutKV1 writes the secret kv1/<path>. Unless data has a "ttl" it gets one of
// 5 s, which is how often templates then re-read it.
func (v *Vault) PutKV1(ctx context.Context, path string, data map[string]string) error {
	withTTL := map[string]string{"ttl": "5s"}
	maps.Copy(withTTL, data)
	return v.Write(ctx, "kv1/"+path, withTTL)
}

// PutKV2 writes a new version of the secret kv2/<path>.
func (v *Vault) PutKV2(ctx context.Context, path string, data map[string]string) error {
	return v.Write(ctx, "kv2/data/"+path, map[string]map[string]string{"data": data})
}

// SetTaskRules replaces the rules of [TaskPolicy].
func (v *Vault) SetTaskRules(ctx context.Context, rules string) error {
	return v.Write(ctx, "sys/policies/acl/"+TaskPolicy, map[string]string{"policy": rules})
}

// CheckToken returns nil if Vault accepts the token, such as the VAULT_TOKEN
// in a task's environment.
func (v *Vault) CheckToken(ctx context.Context, token string) error {
	return v.Write(ctx, "auth/token/lookup", map[string]string{"token": token})
}

// RevokeToken revokes a token and its leases.
func (v *Vault) RevokeToken(ctx context.Context, token string) error {
	return v.Write(ctx, "auth/token/revoke", map[string]string{"token": token})
}

// AccountExists reports whether a username from dynamic/creds/app still works:
// Vault has made it, and has not revoked its lease.
func (v *Vault) AccountExists(username string) bool {
	_, ok := v.cluster.Vault.accounts.users.Load(username)
	return ok
}
