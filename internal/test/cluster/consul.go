package cluster

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"

	"github.com/nomad-holdover/holdover/internal/test/programs"
)

// ConsulTaskRules are the rules that Consul's [TaskPolicy] starts with.
const ConsulTaskRules = `
key_prefix ""        { policy = "read" }
key_prefix "denied/" { policy = "deny" }
agent_prefix ""      { policy = "read" }
node_prefix ""       { policy = "read" }
service_prefix ""    { policy = "write" }
`

// Consul is a single Consul server, which clients use as their local agent.
type Consul struct {
	*Agent
	*Endpoint
	Link *Link
	// NodeToken is what clients and their templates send, if there are ACLs.
	NodeToken string

	cluster       *Cluster
	program, addr string
	policyID      string
}

func (c *Cluster) newConsul(ctx context.Context) (k *Consul, err error) {
	k = &Consul{cluster: c}
	if k.program, err = programs.Find(ctx, programs.Consul); err != nil {
		return nil, err
	}
	if k.Agent, err = c.newAgent("consul"); err != nil {
		return nil, err
	}
	var apiPort, serverPort, serfPort int
	if err := c.reservePorts(&apiPort, &serverPort, &serfPort); err != nil {
		return nil, err
	}
	files, err := c.ca.issue(k.Dir, "server.dc1.consul")
	if err != nil {
		return nil, err
	}
	if k.Link, err = c.newHTTPLink(apiPort, files); err != nil {
		return nil, err
	}
	k.addr = address(agentHost, apiPort)
	k.Endpoint = c.newEndpoint(apiPort, "X-Consul-Token", "")

	httpPort, httpsPort, extra := apiPort, -1, ""
	if c.options.TLS {
		httpPort, httpsPort = httpsPort, httpPort
		extra += "verify_incoming = true\nverify_outgoing = true\n" + files.hcl()
	}
	if !c.options.ConsulLimitsClients {
		extra += "limits { http_max_conns_per_client = 10000 }\n"
	}
	if c.options.ACLs {
		k.Token, k.NodeToken = newUUID(), newUUID()
		extra += fmt.Sprintf(`acl {
  enabled        = true
  default_policy = "deny"
  tokens {
    master = %[1]q
    agent  = %[1]q
  }
}
`, k.Token)
	}
	config := fmt.Sprintf(`node_name            = "consul"
data_dir             = %q
server               = true
bootstrap            = true
bind_addr            = %[2]q
client_addr          = %[2]q
disable_update_check = true
performance { raft_multiplier = 1 }
connect { enabled = true }
ports {
  http     = %d
  https    = %d
  server   = %d
  serf_lan = %d
  serf_wan = -1
  dns      = -1
  grpc     = -1
}
%s`, k.DataDir(), agentHost, httpPort, httpsPort, serverPort, serfPort, extra)
	return k, os.WriteFile(k.configPath(), []byte(config), 0o600)
}

func (k *Consul) configPath() string { return filepath.Join(k.Dir, "consul.hcl") }

// Start starts a stopped Consul and waits until it leads.
func (k *Consul) Start(ctx context.Context) error {
	if err := k.launch(nil, k.program, "agent", "-config-file="+k.configPath()); err != nil {
		return err
	}
	return k.await(ctx, "lead", k.leads)
}

// leads passes once the leader has entered itself in the catalog.
func (k *Consul) leads(ctx context.Context) error {
	var nodes []struct{ Node string }
	if err := k.Call(ctx, http.MethodGet, "/v1/catalog/nodes?consistent", nil, &nodes); err != nil {
		return err
	}
	if len(nodes) == 0 {
		return fmt.Errorf("%s has an empty catalog", k.Name)
	}
	return nil
}

// Put sets a key.
func (k *Consul) Put(ctx context.Context, key, value string) error {
	return k.Call(ctx, http.MethodPut, "/v1/kv/"+key, value, nil)
}

// Delete deletes a key.
func (k *Consul) Delete(ctx context.Context, key string) error {
	return k.Call(ctx, http.MethodDelete, "/v1/kv/"+key, nil, nil)
}

// Register adds a healthy instance of a service. Nothing listens on its port.
func (k *Consul) Register(ctx context.Context, service string, port int, tags ...string) error {
	return k.Call(ctx, http.MethodPut, "/v1/agent/service/register", struct {
		ID, Name, Address string
		Port              int
		Tags              []string
	}{instanceID(service, port), service, agentHost, port, tags}, nil)
}

// Deregister undoes Register.
func (k *Consul) Deregister(ctx context.Context, service string, port int) error {
	return k.Call(ctx, http.MethodPut, "/v1/agent/service/deregister/"+instanceID(service, port), nil, nil)
}

func instanceID(service string, port int) string { return fmt.Sprintf("%s-%d", service, port) }

type consulPolicy struct {
	ID          string `json:",omitempty"`
	Name, Rules string `json:",omitempty"`
}

// SetTaskRules replaces the rules of [TaskPolicy]. It needs ACLs.
func (k *Consul) SetTaskRules(ctx context.Context, rules string) error {
	return k.Call(ctx, http.MethodPut, "/v1/acl/policy/"+k.policyID, consulPolicy{Name: TaskPolicy, Rules: rules}, nil)
}

func (k *Consul) bootstrap(ctx context.Context) error {
	if err := k.Start(ctx); err != nil || !k.cluster.options.ACLs {
		return err
	}
	// For a moment after the election the ACL system is in its legacy mode.
	policy := consulPolicy{Name: TaskPolicy, Rules: ConsulTaskRules}
	if err := k.await(ctx, "accept a policy", func(ctx context.Context) error {
		return k.Call(ctx, http.MethodPut, "/v1/acl/policy", policy, &policy)
	}); err != nil {
		return err
	}
	k.policyID = policy.ID
	return k.Call(ctx, http.MethodPut, "/v1/acl/token", struct {
		SecretID string
		Policies []consulPolicy
	}{k.NodeToken, []consulPolicy{{ID: policy.ID}}}, nil)
}

func (k *Consul) awaitServers(ctx context.Context) error {
	return k.await(ctx, "list the Nomad servers", func(ctx context.Context) error {
		var instances []struct{ ServiceID string }
		if err := k.Call(ctx, http.MethodGet, "/v1/catalog/service/nomad?tag=rpc", nil, &instances); err != nil {
			return err
		}
		if len(instances) < len(k.cluster.Servers) {
			return fmt.Errorf("it lists %d", len(instances))
		}
		return nil
	})
}
