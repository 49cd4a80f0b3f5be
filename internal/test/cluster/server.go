package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/hashicorp/nomad/api"
)

const (
	// A server tells clients its advertised RPC address, but tells its peers
	// that port on its Serf host. With the link on the same port of another
	// loopback host, a cut parts clients from servers and leaves Raft alone.
	serverLinkHost = "127.0.0.2"

	// The built-in pools cannot be changed, so NodeIdentityTTL needs its own.
	shortIdentityPool = "short-identity"

	nomadTokenHeader = "X-Nomad-Token"
)

// A Server is one Nomad server.
type Server struct {
	*Agent
	*Endpoint
	Link    *Link
	RPCAddr string      // its own, around the link
	API     *api.Client // with a management token

	cluster                     *Cluster
	files                       TLSFiles
	httpPort, rpcPort, serfPort int
}

func (c *Cluster) newServer(name string) (s *Server, err error) {
	s = &Server{cluster: c}
	if s.Agent, err = c.newAgent(name); err != nil {
		return nil, err
	}
	if err := c.reservePorts(&s.httpPort, &s.rpcPort, &s.serfPort); err != nil {
		return nil, err
	}
	if s.files, err = c.ca.issue(s.Dir, "server.global.nomad"); err != nil {
		return nil, err
	}
	s.RPCAddr = address(agentHost, s.rpcPort)
	if s.Link, err = NewLink(address(serverLinkHost, s.rpcPort), s.RPCAddr); err != nil {
		return nil, err
	}
	c.onClose(s.Link)
	s.Endpoint = c.newEndpoint(s.httpPort, nomadTokenHeader, c.nomadToken)
	s.API, err = s.nomadAPI()
	return s, err
}

// Start starts a stopped server and waits until it answers. That does not mean
// that there is a leader; see [Cluster.Leader].
func (s *Server) Start(ctx context.Context) error {
	if err := s.launchServer(); err != nil {
		return err
	}
	return s.await(ctx, "answer", func(ctx context.Context) error {
		return s.Call(ctx, http.MethodGet, "/v1/status/leader?stale", nil, nil)
	})
}

// Nomad runs the nomad CLI against this server; see [Cluster.Nomad].
func (s *Server) Nomad(ctx context.Context, args ...string) (Output, error) {
	return s.cluster.run(ctx, s.cluster.nomadEnv(s.Endpoint), s.cluster.nomadPath, args)
}

func (s *Server) launchServer() error {
	if err := s.writeNomadConfig(s.hcl(), s.cluster.options.ServerHCL); err != nil {
		return err
	}
	return s.launch(nil, s.cluster.nomadPath, "agent", "-config="+s.ConfigDir())
}

func (s *Server) hcl() string {
	c := s.cluster
	var peers []string
	for _, peer := range c.Servers {
		if peer != s {
			peers = append(peers, address(agentHost, peer.serfPort))
		}
	}
	var extra string
	if len(peers) > 0 {
		extra += fmt.Sprintf("  server_join {\n    retry_join     = %s\n    retry_interval = \"1s\"\n  }\n", hclList(peers))
	}
	if c.options.ShortHeartbeats {
		extra += "  min_heartbeat_ttl      = \"2s\"\n  heartbeat_grace        = \"3s\"\n  failover_heartbeat_ttl = \"15s\"\n"
	}

	hcl := c.agentHCL(s.Agent, s.files) + fmt.Sprintf(`
ports {
  http = %d
  rpc  = %d
  serf = %d
}

advertise {
  http = %[4]q
  rpc  = %[5]q
  serf = %[4]q
}

server {
  enabled          = true
  bootstrap_expect = %[6]d
  raft_multiplier  = 1
  num_schedulers   = 1
%[7]s}
`, s.httpPort, s.rpcPort, s.serfPort, agentHost, s.Link.Addr(), len(c.Servers), extra)

	if c.options.ConsulAutoJoin {
		hcl += c.consulHCL(c.Consul.addr, c.Consul.Token, s.files, true, false)
	} else {
		hcl += c.consulHCL(address(agentHost, c.deadPort), "", s.files, false, false)
	}
	if c.Vault != nil {
		hcl += vaultHCL(c.Vault.URL, s.files, fmt.Sprintf(
			"  default_identity {\n    aud = [%q]\n    ttl = %q\n  }\n", vaultAudience, c.options.VaultIdentityTTL))
	}
	return hcl
}

func (c *Cluster) startServers(ctx context.Context) error {
	for _, s := range c.Servers {
		if err := s.launchServer(); err != nil {
			return err
		}
	}
	first := c.Servers[0]
	// Variables and identities need the keyring, which follows the election.
	for _, s := range c.Servers {
		if err := s.await(ctx, "have a leader and a keyring", func(ctx context.Context) error {
			_, err := s.signingKeys(ctx)
			return err
		}); err != nil {
			return err
		}
	}
	if c.options.ACLs {
		if _, _, err := first.API.ACLTokens().BootstrapOpts(c.nomadToken, writeOptions(ctx)); err != nil {
			return fmt.Errorf("bootstrapping Nomad's ACLs: %w", err)
		}
	}
	if ttl := c.options.NodeIdentityTTL; ttl != 0 {
		pool := &api.NodePool{Name: shortIdentityPool, NodeIdentityTTL: ttl}
		if _, err := first.API.NodePools().Register(pool, writeOptions(ctx)); err != nil {
			return fmt.Errorf("setting the node identity TTL: %w", err)
		}
	}
	return nil
}

// An rsaKey is a public key of a JWKS, in unpadded base64url.
type rsaKey struct{ N, E string }

func (s *Server) signingKeys(ctx context.Context) ([]rsaKey, error) {
	var set struct{ Keys []rsaKey }
	// Without stale, a server that has no leader yet holds the call for seconds.
	if err := s.Call(ctx, http.MethodGet, "/.well-known/jwks.json?stale", nil, &set); err != nil {
		return nil, err
	}
	if len(set.Keys) == 0 {
		return nil, errors.New("no signing key")
	}
	return set.Keys, nil
}

// Leader waits until a server that is running and not frozen leads, and
// returns it.
func (c *Cluster) Leader(ctx context.Context) (leader *Server, err error) {
	err = poll(ctx, "a leader", func(ctx context.Context) error {
		for _, s := range c.Servers {
			var addr string
			if s.responsive() && s.Call(ctx, http.MethodGet, "/v1/status/leader?stale", nil, &addr) == nil && addr == s.RPCAddr {
				leader = s
				return nil
			}
		}
		return errors.New("no server says that it leads")
	})
	return leader, err
}

// server returns one that is running and not frozen, if there is any.
func (c *Cluster) server() *Server {
	for _, s := range c.Servers {
		if s.responsive() {
			return s
		}
	}
	return c.Servers[0]
}

// API returns the API of a server that is running and not frozen.
func (c *Cluster) API() *api.Client { return c.server().API }

// PutVariable creates or replaces a Nomad variable.
func (c *Cluster) PutVariable(ctx context.Context, path string, items map[string]string) error {
	return c.server().Call(ctx, http.MethodPut, "/v1/var/"+path, &api.Variable{Path: path, Items: items}, nil)
}

// DeleteVariable deletes a Nomad variable.
func (c *Cluster) DeleteVariable(ctx context.Context, path string) error {
	return c.server().Call(ctx, http.MethodDelete, "/v1/var/"+path, nil, nil)
}

func (e *Endpoint) nomadAPI() (*api.Client, error) {
	// No overall timeout, since the API has streams.
	client := &http.Client{Transport: e.client.Transport}
	return api.NewClient(&api.Config{Address: e.URL, SecretID: e.Token, HttpClient: client})
}

func queryOptions(ctx context.Context) *api.QueryOptions {
	return new(api.QueryOptions).WithContext(ctx)
}

func writeOptions(ctx context.Context) *api.WriteOptions {
	return new(api.WriteOptions).WithContext(ctx)
}
