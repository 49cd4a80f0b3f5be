package agent

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/nomad-holdover/holdover/internal/control"
	"github.com/nomad-holdover/holdover/internal/gate/adopt"
	"github.com/nomad-holdover/holdover/internal/gate/fingerprint"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/relay/consul"
	"github.com/nomad-holdover/holdover/internal/relay/nomad"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/allocs"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/identity"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/localtoken"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/services"
	"github.com/nomad-holdover/holdover/internal/relay/vault"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/discovery"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func (n *node) relayNomad() error {
	u := &relayed{Monitor: n.monitor(upstream.Servers)}
	finder, err := n.finder()
	if err != nil {
		return err
	}
	if u.tls, err = nodeTLS(u.ID, n.config.RPCTLS); err != nil {
		return err
	}
	listener, err := n.listenLoopback(u.ID)
	if err != nil {
		return err
	}
	var serverTLS *tls.Config
	if u.tls != nil {
		serverTLS = n.authority.ServerConfig(u.tls)
	}

	link := nomadlink.New(nomadlink.Config{
		Monitor: u.Monitor, Finder: finder, FindEvery: max(n.config.Join.RetryInterval, time.Second), TLS: u.tls,
		RPC: n.config.RPC, Region: n.config.Region, StateDir: n.config.StateDir, File: n.disk.cache, Clock: n.clock, Log: n.log,
	})
	n.host = &allocs.Host{Tasks: n.tasks}
	replay := allocs.NewReplay(allocs.ReplayConfig{
		Enabled: n.config.Settings.StaleReboot, Policy: n.reader.Node, StateDir: n.config.StateDir, AllocDir: n.config.AllocDir,
		Tasks: n.tasks, Host: n.host, File: n.disk.cache, Clock: n.clock, Log: n.log,
	})
	n.adopter = adopt.New(n.tasks, u.Monitor, n.config.AllocDir)
	n.updates = allocs.NewUpdates(link, n.tasks)
	watch := allocs.NewWatch(n.updates, replay, n.adopter)
	n.host.Workloads = watch.Workload
	n.fingerprints = fingerprint.New(fingerprint.Config{
		Gate: n.gate, Tasks: n.tasks, Workloads: watch.Workload, File: n.disk.cache, FirstContact: link.Node.FirstContact,
	})
	n.signer = identity.New(n.stopping, link, n.tasks, watch, n.gate)
	n.openSite(link, replay)
	queue := services.New(link, n.tasks, n.disk.queue, n.site)
	local := allocs.NewOffline(link, watch, n.updates)
	n.issuer = localtoken.New(local)

	n.rpc = nomad.New(nomad.Config{
		Listener: listener, TLS: serverTLS, Link: link, Gate: n.gate, Tasks: n.tasks, Adopter: n.adopter, Registers: n.host.Registers,
		Local: n.issuer.Answer, Site: n.site, Cache: n.cache,
	})
	n.rpc.HandleNode("Node.GetClientAllocs", n.afterRestore(watch.List))
	n.rpc.HandleNode("Alloc.GetAllocs", watch.Fetch)
	n.rpc.HandleNode("Node.UpdateAlloc", n.updates.FromClient)
	n.rpc.HandleNode("Alloc.SignIdentities", n.signer.Sign)
	n.rpc.HandleNode(services.MethodUpsert, n.afterRestore(queue.Upsert))
	n.rpc.HandleNode(services.MethodDelete, queue.Delete)
	n.rpc.Handle("Alloc.GetAlloc", local.Get)
	n.rpc.Handle("Alloc.List", local.List)
	n.run(link.Run, n.rpc.Run, replay.Run, n.updates.Run, queue.Run, local.Run, watch.Reviver.Run)
	n.run(func(ctx context.Context) { n.adopter.Run(ctx, watch.Describe, n.signer.SignOnce, link.Node.Changed) })

	n.replay, n.watch = replay, watch
	n.gate.Before, n.reader.LateDriver = replay.AwaitDriver, replay.LateDriver
	n.overriders[u.String()] = control.Relay{Override: n.rpc.Override}
	watch.Reviver.Lacks = n.reader.Lacks
	n.reader.Workloads, n.reader.Signed, n.reader.Attribute = watch.Workload, n.signer.Signed, n.host.Attribute
	n.reader.LacksTokenCheck = n.lacksTokenCheck
	n.reader.WouldWithhold = func() string { return replay.Objection(link.View()) }
	n.reader.Outlook, n.reader.Merged = watch.Reviver.Outlook, n.rpc.Merged
	n.addresses.RPC = listener.Addr().String()
	u.listen, u.address, u.reconnect = n.addresses.RPC, link.Address, link.Reconnect
	n.upstreams = append(n.upstreams, u)
	return nil
}

// finder reaches Consul directly, since stale_consul may have left it no relay.
func (n *node) finder() (*discovery.Finder, error) {
	finder := &discovery.Finder{Join: n.config.Join, Log: n.log}
	first := n.config.Consuls[0]
	if !first.AutoJoin {
		return finder, nil
	}
	node, err := nodeTLS(upstream.ID{Kind: structs.KindConsul, Name: first.Name}, first.TLS)
	if err != nil {
		return nil, err
	}
	transport := httplink.NewTransport(first.Endpoint, node)
	transport.DisableKeepAlives = true
	finder.Consul = &discovery.ConsulSource{Config: first, BaseURL: first.URL, Client: &http.Client{Transport: transport}}
	n.finderTLS = node
	return finder, nil
}

func (n *node) relayConsul() error {
	n.addresses.Consul, n.addresses.GRPCPorts = map[string]string{}, map[string]int{}
	if !n.config.Settings.StaleConsul {
		return nil
	}
	for _, cluster := range n.config.Consuls {
		u := &relayed{Monitor: n.monitor(upstream.ID{Kind: structs.KindConsul, Name: cluster.Name})}
		// Nomad assumes a Consul here whether or not there is one.
		u.Optional = cluster.URL.Host == "127.0.0.1:8500"
		link, err := n.link(u, cluster.Endpoint, nil)
		if err != nil {
			return err
		}

		// Workloads inherit this address, so it stays the kind that it was.
		var listener net.Listener
		if cluster.Socket != "" {
			listener, err = n.listenSocket(u.ID)
		} else {
			listener, err = n.listenLoopback(u.ID)
		}
		if err != nil {
			return err
		}
		n.addresses.Consul[cluster.Name] = listener.Addr().String()
		u.listen = listenURL(listener, cluster.URL.Scheme)
		if u.tls != nil {
			listener = tls.NewListener(listener, n.authority.ServerConfig(u.tls))
		}
		relay := consul.New(consul.Config{
			Link: link, Auth: cluster.Auth, Gate: n.gate, Tasks: n.tasks, Identities: n.signer, File: n.disk.cache,
			Adopter: n.adopter, Fingerprints: n.fingerprints, FromNomad: n.fromNomad,
		})
		n.onReload = append(n.onReload, relay.Refresh)
		if cluster.NeedsGRPCAddress() {
			n.addresses.GRPCPorts[cluster.Name] = relay.GRPCPort(n.stopping, cluster.Token)
		}
		n.run(relay.Run, serve(listener, relay))
		n.overriders[u.String()] = control.Relay{Override: consul.Override}
		n.signer.Admissions = append(n.signer.Admissions, relay.Admit)
	}
	return nil
}

func (n *node) relayVault() error {
	n.addresses.Vault = map[string]string{}
	if !n.config.Settings.StaleVault {
		return nil
	}
	for _, cluster := range n.config.Vaults {
		u := &relayed{Monitor: n.monitor(upstream.ID{Kind: structs.KindVault, Name: cluster.Name})}
		link, err := n.link(u, cluster.Endpoint, cluster.Proxy)
		if err != nil {
			return err
		}
		listener, err := n.listenSocket(u.ID)
		if err != nil {
			return err
		}
		n.addresses.Vault[cluster.Name] = listener.Addr().String()
		u.listen = listenURL(listener, "")

		keeper := tokens.New(tokens.Config{
			Monitor: u.Monitor, Gate: n.gate, Tasks: n.tasks, Cache: n.cache, Identities: n.signer,
			Patience: n.config.VaultRetryWindow, Stopping: n.stopping, File: n.disk.cache, Clock: n.clock,
		})
		relay := vault.New(vault.Config{
			Link: link, Gate: n.gate, Tasks: n.tasks, Cache: n.cache, Clock: n.clock, Keeper: keeper,
			Identities: n.signer, Workloads: n.watch.Workload, AllocDir: n.config.AllocDir,
			Login:        tokens.Login{Namespace: cluster.Namespace, Path: "auth/" + cluster.LoginMount + "/login", Role: cluster.Role},
			DefaultLease: n.config.VaultDefaultLease,
			Timeout:      n.config.VaultClientTimeout, Adopter: n.adopter, Fingerprints: n.fingerprints,
		})
		n.run(relay.Run, serve(listener, relay))
		n.reader.Keepers[cluster.Name] = keeper
		n.overriders[u.String()] = control.Relay{Override: relay.Override, PollsLate: relay.PollsLate}
		n.signer.Admissions = append(n.signer.Admissions, keeper.Admit)
	}
	return nil
}

func (n *node) link(u *relayed, endpoint nomadconfig.Endpoint, proxy *url.URL) (_ *httplink.Link, err error) {
	if u.tls, err = nodeTLS(u.ID, endpoint.TLS); err != nil {
		return nil, err
	}
	link := httplink.New(u.Monitor, endpoint, u.tls, proxy)
	u.address, u.reconnect = link.Address, link.Reconnect
	n.upstreams = append(n.upstreams, u)
	return link, nil
}
