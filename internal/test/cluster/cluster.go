package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nomad-holdover/holdover/internal/test/programs"
)

// TaskPolicy names the Vault policy and the Consul policy that tasks have.
const TaskPolicy = "task"

// Options describe a cluster. The zero value is one Nomad server and nothing
// else, which is also the cheapest to start.
type Options struct {
	Servers int    // how many Nomad servers: 1 (the default) or 3
	Nomad   string // programs.Nomad (the default) or programs.Nomad19
	Vault   bool
	Consul  bool

	ACLs bool // in Nomad and Consul; Vault always has them
	TLS  bool // mutual, on every port, under a CA of the cluster's own

	// Race runs the agents of BuildHoldover's binary under the race detector,
	// and makes Close fail if it reported a race. $TESTCLUSTER_HOLDOVER_RACE may
	// name that build.
	Race bool

	// ShortHeartbeats makes the servers miss a node after about 6 s, not 25 s.
	ShortHeartbeats bool
	// NodeIdentityTTL is the life of a node's JWT (Nomad 1.11 and later).
	NodeIdentityTTL time.Duration
	// ServerHCL is merged over each server's configuration.
	ServerHCL string

	// ConsulAutoJoin registers the servers' links in Consul, and makes clients
	// look for them there. It implies Consul.
	ConsulAutoJoin bool

	// ConsulLimitsClients keeps Consul's default of 200 connections for each
	// address. It is lifted otherwise, since all clients have the same one.
	ConsulLimitsClients bool

	// VaultHA adds Cluster.VaultStandby, and points clients at it. It answers
	// with a 307 to the active node's link. It implies Vault, and Consul, which
	// holds the pair's storage.
	VaultHA bool
	// VaultRedacts sets redact_addresses on Vault's listeners.
	VaultRedacts bool
	// VaultTokenPeriod is the period of tasks' tokens; by default an hour. See
	// Vault.PutRole for tokens of other kinds.
	VaultTokenPeriod time.Duration
	// VaultIdentityTTL is the life of the JWTs that tasks log in with, which
	// have no leeway; by default an hour.
	VaultIdentityTTL time.Duration
	// VaultLeaseTTL is the life of a lease between renewals; by default 20 s.
	VaultLeaseTTL time.Duration
}

// A Cluster is the upstreams, and the clients that were added to them.
type Cluster struct {
	Dir          string
	Servers      []*Server
	Vault        *Vault  // nil unless asked for
	VaultStandby *Vault  // nil unless asked for
	Consul       *Consul // nil unless asked for

	// TLS is an operator's certificate, good for every agent's HTTP API.
	TLS TLSFiles

	options    Options
	workspace  *workspace
	ca         *authority
	http       *http.Client
	nomadPath  string
	race       raceBuild
	nomadToken string
	deadPort   int // reserved, and never listened on

	mu      sync.Mutex
	agents  []*Agent
	clients int
	closers []io.Closer

	closeOnce sync.Once
	closeErr  error
}

// Start returns a cluster whose upstreams are ready for clients and jobs. The
// context bounds only the start; the cluster runs until Close.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	options.Servers = cmp.Or(options.Servers, 1)
	options.Nomad = cmp.Or(options.Nomad, programs.Nomad)
	options.Vault = options.Vault || options.VaultHA
	options.Consul = options.Consul || options.VaultHA || options.ConsulAutoJoin
	options.VaultTokenPeriod = cmp.Or(options.VaultTokenPeriod, time.Hour)
	options.VaultIdentityTTL = cmp.Or(options.VaultIdentityTTL, time.Hour)
	options.VaultLeaseTTL = cmp.Or(options.VaultLeaseTTL, 20*time.Second)

	space, err := newWorkspace()
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: space.dir, options: options, workspace: space, http: &http.Client{Timeout: waitLimit}}
	if err = c.prepare(ctx); err == nil {
		err = c.start(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// prepare settles every address and writes every file, so that the agents can
// then start in any order.
func (c *Cluster) prepare(ctx context.Context) (err error) {
	if c.nomadPath, err = programs.Find(ctx, c.options.Nomad); err != nil {
		return err
	}
	if c.options.Race {
		if c.race, err = newRaceBuild(ctx); err != nil {
			return err
		}
	}
	if err := errors.Join(c.prepareTLS(), c.reservePorts(&c.deadPort), c.prepareTasks()); err != nil {
		return err
	}
	if c.options.ACLs {
		c.nomadToken = newUUID()
	}
	if c.options.Consul {
		if c.Consul, err = c.newConsul(ctx); err != nil {
			return err
		}
	}
	if c.options.Vault {
		if c.Vault, err = c.newVault(ctx, "vault"); err != nil {
			return err
		}
	}
	if c.options.VaultHA {
		if c.VaultStandby, err = c.newVault(ctx, "standby"); err != nil {
			return err
		}
	}
	for i := range c.options.Servers {
		server, err := c.newServer(fmt.Sprintf("s%d", i+1))
		if err != nil {
			return err
		}
		c.Servers = append(c.Servers, server)
	}
	return nil
}

func (c *Cluster) prepareTLS() (err error) {
	if c.options.TLS {
		if c.ca, err = newAuthority(c.Dir); err != nil {
			return err
		}
	}
	if c.TLS, err = c.ca.issue(c.Dir, "cli.global.nomad"); err != nil {
		return err
	}
	config, err := c.TLS.Config()
	c.http.Transport = &http.Transport{TLSClientConfig: config}
	return err
}

func (c *Cluster) start(ctx context.Context) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.startServers(groupCtx) })
	if c.Consul != nil {
		group.Go(func() error { return c.Consul.bootstrap(groupCtx) })
	}
	if c.Vault != nil {
		group.Go(func() error { return c.Vault.bootstrap(groupCtx) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if c.options.ConsulAutoJoin {
		if err := c.Consul.awaitServers(ctx); err != nil {
			return err
		}
	}
	if c.Vault != nil {
		return c.Vault.trustNomad(ctx)
	}
	return nil
}

// Close ends all of the cluster's processes and removes its files, logs
// included. It may be called more than once.
func (c *Cluster) Close() error {
	c.closeOnce.Do(func() {
		var errs []error
		if c.options.Race {
			errs = append(errs, racesOf(c.Agents())) // while the logs exist
		}
		errs = append(errs, c.workspace.close())
		for _, agent := range c.Agents() {
			_, err := agent.Wait(context.Background())
			errs = append(errs, err)
		}
		c.http.CloseIdleConnections()
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, closer := range slices.Backward(c.closers) {
			errs = append(errs, closer.Close())
		}
		c.closeErr = errors.Join(errs...)
	})
	return c.closeErr
}

// Agents returns every agent, clients included, running or not.
func (c *Cluster) Agents() []*Agent {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.agents)
}

// ServerLinks returns the links to the Nomad servers.
func (c *Cluster) ServerLinks() Links {
	var links Links
	for _, server := range c.Servers {
		links = append(links, server.Link)
	}
	return links
}

// Links returns the links to all upstreams: the whole WAN. All of the
// cluster's clients share them.
func (c *Cluster) Links() Links {
	links := c.ServerLinks()
	if c.Consul != nil {
		links = append(links, c.Consul.Link)
	}
	for _, vault := range []*Vault{c.Vault, c.VaultStandby} {
		if vault != nil {
			links = append(links, vault.Link)
		}
	}
	return links
}

// newHTTPLink makes a link to an HTTP port of an agent that has these files.
func (c *Cluster) newHTTPLink(target int, files TLSFiles) (*Link, error) {
	port, err := c.ReservePort()
	if err != nil {
		return nil, err
	}
	config, err := files.Config()
	if err != nil {
		return nil, err
	}
	link, err := newLink(address(agentHost, port), address(agentHost, target), config)
	if err == nil {
		c.onClose(link)
	}
	return link, err
}

func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // never fails
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
