package discovery

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
)

const (
	// As in the stock client.
	maxDatacenters = 9
	consulTimeout  = 5 * time.Second

	maxCatalogBytes = 8 << 20
)

// ConsulSource finds servers in Consul's catalog.
type ConsulSource struct {
	Config  nomadconfig.Consul // for the token, auth, namespace and service name
	Client  *http.Client       // reaches the real Consul agent, not our relay
	BaseURL *url.URL           // what precedes /v1
}

// servers returns those of the first datacenter that has any, nearest first.
func (c *ConsulSource) servers(ctx context.Context) ([]string, error) {
	var datacenters []string
	if err := c.get(ctx, url.Values{}, &datacenters, "datacenters"); err != nil {
		return nil, fmt.Errorf("listing Consul datacenters to find Nomad servers: %w", err)
	}
	if len(datacenters) > 0 {
		// Consul lists its own first. Repeated calls reach all the others.
		others := datacenters[1:]
		rand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	}
	datacenters = datacenters[:min(len(datacenters), maxDatacenters)]

	service := cmp.Or(c.Config.ServerServiceName, "nomad")
	var errs []error
	for _, datacenter := range datacenters {
		addresses, err := c.serversIn(ctx, datacenter, service)
		if len(addresses) > 0 {
			return addresses, nil
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("looking for Nomad servers in Consul datacenter %q: %w", datacenter, err))
		}
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return nil, fmt.Errorf(`no service %q with tag "rpc" in Consul datacenters %q; `+
		"check consul.server_service_name, and that consul.token may read that service and its nodes", service, datacenters)
}

func (c *ConsulSource) serversIn(ctx context.Context, datacenter, service string) ([]string, error) {
	var instances []struct {
		Address        string
		ServiceAddress string
		ServicePort    int
	}
	query := url.Values{"dc": {datacenter}, "tag": {"rpc"}, "near": {"_agent"}, "stale": {""}}
	if err := c.get(ctx, query, &instances, "service", url.PathEscape(service)); err != nil {
		return nil, err
	}
	var addresses []string
	for _, i := range instances {
		if host := cmp.Or(i.ServiceAddress, i.Address); host != "" && i.ServicePort > 0 {
			if address, ok := withPort(net.JoinHostPort(host, strconv.Itoa(i.ServicePort))); ok {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses, nil
}

// get decodes the answer to /v1/catalog/<path>.
func (c *ConsulSource) get(ctx context.Context, query url.Values, into any, path ...string) error {
	ctx, cancel := context.WithTimeout(ctx, consulTimeout)
	defer cancel()

	if c.Config.Namespace != "" {
		query.Set("ns", c.Config.Namespace)
	}
	target := c.BaseURL.JoinPath("v1", "catalog").JoinPath(path...)
	target.RawQuery = query.Encode()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return err
	}
	if c.Config.Token != "" {
		req.Header.Set("X-Consul-Token", c.Config.Token)
	}
	if c.Config.Auth != "" {
		user, password, _ := strings.Cut(c.Config.Auth, ":")
		req.SetBasicAuth(user, password)
	}

	resp, err := c.Client.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	// An error's body is not quoted: a proxy's page may repeat our headers.
	switch resp.StatusCode {
	case http.StatusOK:
		return json.NewDecoder(io.LimitReader(resp.Body, maxCatalogBytes)).Decode(into)
	case http.StatusUnauthorized, http.StatusForbidden:
		return fmt.Errorf("the answer was %s; check consul.token and consul.auth", resp.Status)
	}
	return fmt.Errorf("the answer was %s", resp.Status)
}
