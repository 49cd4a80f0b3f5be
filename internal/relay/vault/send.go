package vault

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

var errRedirect = errors.New("holdover: Vault redirected to an address that is not its active node")

// send sends one of Nomad's requests, within Nomad's own time limit.
func (r *Relay) send(ctx context.Context, request httplink.Request) (*httplink.Reply, error) {
	if r.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.Timeout)
		defer cancel()
	}
	return r.follow(ctx, request, r.Link.Send)
}

// follow follows a standby's redirect. Nomad would follow it past the relay.
func (r *Relay) follow(ctx context.Context, request httplink.Request, send httplink.Sender) (*httplink.Reply, error) {
	for range 2 {
		reply, err := send(ctx, request)
		if err != nil || reply.Status/100 != 3 {
			return reply, err
		}
		target, err := request.URL.Parse(reply.Header.Get("Location"))
		if err != nil || !r.trusts(ctx, request.URL, target) {
			break
		}
		request.URL = target
	}
	return nil, errRedirect
}

// trusts reports whether the token may go along. A balancer or a captive portal
// can redirect too, so the configured Vault must name the target as its leader.
func (r *Relay) trusts(ctx context.Context, from, to *url.URL) bool {
	if from.Scheme == "https" && to.Scheme != "https" {
		return false
	}
	if sameOrigin(from, to) || sameOrigin(r.active.Load(), to) {
		return true
	}
	var leader struct {
		Address string `json:"leader_address"`
		HA      bool   `json:"ha_enabled"`
	}
	if !r.get(ctx, r.Link.Request(http.MethodGet, "/v1/sys/leader", ""), &leader) {
		return false
	}
	active, _ := url.Parse(leader.Address)
	if leader.HA && leader.Address == "" && r.leadsOurCluster(ctx, to) {
		active = &url.URL{Scheme: to.Scheme, Host: to.Host}
	}
	r.active.Store(active)
	return sameOrigin(active, to)
}

// leadsOurCluster is for a Vault with redact_addresses, which names no leader. It
// asks both nodes, with no token, which cluster they are of.
func (r *Relay) leadsOurCluster(ctx context.Context, node *url.URL) bool {
	var ours, theirs struct {
		Cluster string `json:"cluster_id"`
	}
	ofActive := r.Link.Request(http.MethodGet, "/v1/sys/health", "") // a standby answers 429
	ofActive.URL = &url.URL{Scheme: node.Scheme, Host: node.Host, Path: "/v1/sys/health"}
	return r.get(ctx, r.Link.Request(http.MethodGet, "/v1/sys/health", "standbyok=true&perfstandbyok=true"), &ours) &&
		ours.Cluster != "" && r.get(ctx, ofActive, &theirs) && theirs == ours
}

func (r *Relay) get(ctx context.Context, request httplink.Request, into any) (ok bool) {
	reply, err := r.Link.Send(ctx, request)
	return err == nil && reply.Status == http.StatusOK && json.Unmarshal(reply.Body, into) == nil
}

func sameOrigin(a, b *url.URL) bool {
	return a != nil && a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host)
}
