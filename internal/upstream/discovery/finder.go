// Package discovery finds Nomad servers in every way that a stock client does.
// The client behind the relay cannot: it would dial what it found.
//
// It keeps no state and does not retry. Entries of retry_join can hold cloud
// credentials, so none is ever logged or quoted in full.
package discovery

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
)

// Finder looks for servers. It is safe for concurrent use.
type Finder struct {
	Join   nomadconfig.Join
	Consul *ConsulSource // nil unless client_auto_join is on
	Log    hclog.Logger

	lookupHost func(ctx context.Context, host string) ([]string, error) // nil: DNS
}

// Check refuses a configuration that could never find a server on this node.
func (f *Finder) Check() error {
	if i := slices.IndexFunc(f.Join.RetryJoin, isProvider); i >= 0 {
		_, err := findDiscover(f.Join.RetryJoin[i])
		return err
	}
	return nil
}

// Static returns the servers that the configuration names outright, as
// host:port, with no look-up. It leaves out bad entries, which Find reports.
func (f *Finder) Static() []string {
	var servers []string
	for _, entry := range slices.Concat(f.Join.Servers, f.Join.RetryJoin) {
		addresses, _ := parseEntry(entry)
		servers = append(servers, addresses...)
	}
	return unique(servers)
}

// Find asks every source at once, each for a bounded time, and returns ip:port
// addresses in the order of the configuration, with Consul's last. If some
// sources fail, what the others found comes with the error.
func (f *Finder) Find(ctx context.Context) ([]string, error) {
	sources := f.sources()
	found, errs := make([][]string, len(sources)), make([]error, len(sources))
	var wg sync.WaitGroup
	for i, ask := range sources {
		wg.Go(func() {
			addresses, askErr := ask(ctx)
			resolved, resolveErr := f.resolve(ctx, addresses)
			found[i], errs[i] = resolved, errors.Join(askErr, resolveErr)
		})
	}
	wg.Wait()

	servers := unique(slices.Concat(found...))
	if f.Log != nil {
		f.Log.Debug("looked for Nomad servers", "found", servers)
	}
	if len(sources) == 0 {
		return nil, errors.New("no way to find a Nomad server; set client.servers, client.server_join or consul.client_auto_join")
	}
	return servers, errors.Join(errs...)
}

// A source returns host:port addresses, whose hosts may be names.
type source func(context.Context) ([]string, error)

func (f *Finder) sources() []source {
	var sources []source
	for _, entry := range f.Join.Servers { // Nomad runs no programs for these
		sources = append(sources, func(context.Context) ([]string, error) { return parseEntry(entry) })
	}
	for _, entry := range f.Join.RetryJoin {
		sources = append(sources, func(ctx context.Context) ([]string, error) {
			switch {
			case strings.HasPrefix(entry, execPrefix):
				return askExec(ctx, entry)
			case isProvider(entry):
				return askProvider(ctx, entry)
			}
			return parseEntry(entry)
		})
	}
	if f.Consul != nil {
		sources = append(sources, f.Consul.servers)
	}
	return sources
}

// resolve replaces each name by all of its addresses. Stock Nomad takes only the
// first, but the remembered list must still serve when DNS is gone too.
func (f *Finder) resolve(ctx context.Context, addresses []string) ([]string, error) {
	lookup := f.lookupHost
	if lookup == nil {
		lookup = net.DefaultResolver.LookupHost
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()

	var resolved []string
	var errs []error
	for _, address := range addresses {
		host, port, _ := net.SplitHostPort(address) // sources return nothing else
		if isIP(host) {
			resolved = append(resolved, address)
			continue
		}
		ips, err := lookup(ctx, host)
		errs = append(errs, err)
		for _, ip := range ips {
			resolved = append(resolved, net.JoinHostPort(ip, port))
		}
	}
	return resolved, errors.Join(errs...)
}

func unique(addresses []string) []string {
	seen := make(map[string]bool, len(addresses))
	return slices.DeleteFunc(addresses, func(address string) bool {
		repeated := seen[address]
		seen[address] = true
		return repeated
	})
}
