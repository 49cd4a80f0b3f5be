package cluster

import (
	"context"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

const (
	vaultAudience    = "vault.io"
	vaultDefaultRole = "nomad-workloads"
)

// VaultTaskRules are the rules that Vault's [TaskPolicy] starts with.
const VaultTaskRules = `
path "kv1/*"             { capabilities = ["read", "list"] }
path "kv2/*"             { capabilities = ["read", "list"] }
path "kv1/denied/*"      { capabilities = ["deny"] }
path "kv2/data/denied/*" { capabilities = ["deny"] }
path "pki/issue/*"       { capabilities = ["update"] }
path "dynamic/creds/*"   { capabilities = ["read"] }
`

// A VaultRole is a kind of token that tasks can ask for with Job.VaultRole.
type VaultRole struct {
	Name        string
	Period      time.Duration // for a periodic token
	TTL, MaxTTL time.Duration // for any other
	Batch       bool          // a token that cannot be renewed
	Policies    []string      // besides TaskPolicy
}

// PutRole creates or replaces a role of the jwt-nomad mount.
func (v *Vault) PutRole(ctx context.Context, role VaultRole) error {
	kind := "service"
	if role.Batch {
		kind = "batch"
	}
	const noLeeway = "-1" // 0 means Vault's default of minutes
	return v.Write(ctx, "auth/jwt-nomad/role/"+role.Name, map[string]string{
		"role_type":         "jwt",
		"bound_audiences":   vaultAudience,
		"user_claim":        "nomad_job_id",
		"clock_skew_leeway": noLeeway,
		"expiration_leeway": noLeeway,
		"not_before_leeway": noLeeway,
		"token_type":        kind,
		"token_policies":    strings.Join(append([]string{TaskPolicy}, role.Policies...), ","),
		"token_period":      role.Period.String(),
		"token_ttl":         role.TTL.String(),
		"token_max_ttl":     role.MaxTTL.String(),
	})
}

// bootstrap takes Vault from nothing to all that needs no Nomad server.
func (v *Vault) bootstrap(ctx context.Context) error {
	standby := v.cluster.VaultStandby
	if standby != nil {
		if err := poll(ctx, "Vault's storage", v.cluster.Consul.leads); err != nil {
			return err
		}
	}
	if err := v.startSealed(ctx); err != nil {
		return err
	}
	var secrets struct {
		Keys      []string
		RootToken string `json:"root_token"`
	}
	if err := v.Call(ctx, http.MethodPut, "/v1/sys/init", `{"secret_shares": 1, "secret_threshold": 1}`, &secrets); err != nil {
		return err
	}
	v.unsealKey, v.Token = secrets.Keys[0], secrets.RootToken
	if err := v.Unseal(ctx); err != nil {
		return err
	}
	if err := v.awaitHealth(ctx, ""); err != nil {
		return err
	}
	if err := v.mount(ctx); err != nil || standby == nil {
		return err
	}
	standby.unsealKey, standby.Token = v.unsealKey, v.Token
	return standby.Start(ctx)
}

func (v *Vault) mount(ctx context.Context) (err error) {
	if v.accounts, err = newAccountService(); err != nil {
		return err
	}
	v.cluster.onClose(v.accounts)

	options := v.cluster.options
	for _, write := range [][2]string{
		{"sys/mounts/kv2", `{"type": "kv", "options": {"version": "2"}}`},
		{"sys/mounts/kv1", `{"type": "kv", "options": {"version": "1"}}`},
		{"sys/mounts/pki", `{"type": "pki"}`},
		{"pki/root/generate/internal", `{"common_name": "Test root", "key_type": "ec", "ttl": "720h"}`},
		{"pki/roles/app", `{"allow_any_name": true, "key_type": "ec", "ttl": "1h", "not_before_duration": "1s"}`},
		{"sys/mounts/dynamic", `{"type": "rabbitmq"}`},
		{"dynamic/config/connection", fmt.Sprintf(
			`{"connection_uri": %q, "username": "vault", "password": "vault", "verify_connection": false}`, v.accounts.url)},
		{"dynamic/config/lease", fmt.Sprintf(`{"ttl": %q, "max_ttl": "24h"}`, options.VaultLeaseTTL)},
		{"dynamic/roles/app", `{"tags": "app"}`},
		{"sys/auth/jwt-nomad", `{"type": "jwt"}`},
	} {
		if err := v.Write(ctx, write[0], write[1]); err != nil {
			return err
		}
	}
	return errors.Join(
		v.SetTaskRules(ctx, VaultTaskRules),
		v.PutRole(ctx, VaultRole{Name: vaultDefaultRole, Period: options.VaultTokenPeriod}),
		// A new KV v2 mount refuses requests while it upgrades its empty storage.
		v.await(ctx, "serve kv2", func(ctx context.Context) error {
			return v.Call(ctx, http.MethodGet, "/v1/kv2/config", nil, nil)
		}),
	)
}

// trustNomad gives Vault the servers' keys rather than their JWKS address, so
// logins work with servers killed, and under mTLS, which Vault cannot do there.
func (v *Vault) trustNomad(ctx context.Context) error {
	keys, err := v.cluster.server().signingKeys(ctx)
	if err != nil {
		return err
	}
	config := struct {
		Keys        []string `json:"jwt_validation_pubkeys"`
		DefaultRole string   `json:"default_role"`
	}{DefaultRole: vaultDefaultRole}
	for _, key := range keys {
		encoded, err := key.pem()
		if err != nil {
			return fmt.Errorf("reading Nomad's signing key: %w", err)
		}
		config.Keys = append(config.Keys, encoded)
	}
	return v.Write(ctx, "auth/jwt-nomad/config", config)
}

func (k rsaKey) pem() (string, error) {
	n, errN := base64.RawURLEncoding.DecodeString(k.N)
	e, errE := base64.RawURLEncoding.DecodeString(k.E)
	if err := errors.Join(errN, errE); err != nil {
		return "", err
	}
	der, err := x509.MarshalPKIXPublicKey(&rsa.PublicKey{N: new(big.Int).SetBytes(n), E: int(new(big.Int).SetBytes(e).Int64())})
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})), err
}

// An accountService stands in for the broker behind Vault's RabbitMQ engine.
// That engine asks only to create and delete users, which makes it the
// cheapest source of real, renewable leases.
type accountService struct {
	url     string
	users   sync.Map
	server  http.Server
	serving sync.WaitGroup
}

func newAccountService() (*accountService, error) {
	listener, err := net.Listen("tcp", address(agentHost, 0))
	if err != nil {
		return nil, err
	}
	s := &accountService{url: "http://" + listener.Addr().String()}
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /api/users/{name}", func(w http.ResponseWriter, r *http.Request) {
		s.users.Store(r.PathValue("name"), true)
		w.WriteHeader(http.StatusCreated)
	})
	mux.HandleFunc("DELETE /api/users/{name}", func(w http.ResponseWriter, r *http.Request) {
		s.users.Delete(r.PathValue("name"))
		w.WriteHeader(http.StatusNoContent)
	})
	s.server.Handler = mux
	s.serving.Go(func() { _ = s.server.Serve(listener) }) // until Close
	return s, nil
}

func (s *accountService) Close() error {
	defer s.serving.Wait()
	return s.server.Close()
}
