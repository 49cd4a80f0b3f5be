package vault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

var errRedirect = errors.New("holdover: Vault redirected to an address that is not its active node")

// send sends one of Nomad's requests, within Nomad's own time limit.
func (r *Relay) send(ctx context.Context, request httplink.Request) (*httplink.Reply, error) {
	return r.sendVia(ctx, request, r.Link.Traffic)
}

func (r *Relay) sendVia(ctx context.Context, request httplink.Request, via http.RoundTripper) (*httplink.Reply, error) {
	if r.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.Timeout)
		defer cancel()
	}
	return r.follow(ctx, request, via)
}

// noRepeat keeps Go from sending a GET again when its connection breaks, which
// it does unless the request has a body that it cannot rewind.
type noRepeat struct{ next http.RoundTripper }

func (n noRepeat) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Body == nil {
		request = request.Clone(request.Context())
		request.Body = io.NopCloser(strings.NewReader(""))
	}
	return n.next.RoundTrip(request)
}

// follow follows a standby's redirect. Nomad would follow it past the relay.
func (r *Relay) follow(ctx context.Context, request httplink.Request, via http.RoundTripper) (*httplink.Reply, error) {
	for range 2 {
		reply, err := request.Send(ctx, via)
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
	}
	reply, err := r.Link.Request(http.MethodGet, "/v1/sys/leader", "").Send(ctx, r.Link.Probes)
	if err != nil || reply.Status != http.StatusOK || json.Unmarshal(reply.Body, &leader) != nil {
		return false
	}
	active, _ := url.Parse(leader.Address)
	r.active.Store(active)
	return sameOrigin(active, to)
}

func sameOrigin(a, b *url.URL) bool {
	return a != nil && a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host)
}

// probe asks sys/health, which unlike seal-status fails when Vault is sealed.
func (r *Relay) probe(ctx context.Context) error {
	reply, err := r.Link.Request(http.MethodGet, "/v1/sys/health", "standbyok=true&perfstandbyok=true").Send(ctx, r.Link.Probes)
	if err != nil {
		return err
	}
	var health struct {
		Initialized     *bool
		Sealed, Standby bool
	}
	_ = json.Unmarshal(reply.Body, &health) // what is not Vault's leaves Initialized nil
	switch {
	case reply.Status == http.StatusBadRequest && strings.Contains(string(reply.Body), "HTTPS server"):
		return errors.New("TLS failure: Vault expects https; correct vault.address")
	case health.Initialized == nil && reply.Status/100 == 4:
		// A gateway may hide sys/health and let all else through.
		return r.probeRequest(ctx, "/v1/auth/token/lookup-self")
	case health.Initialized == nil:
		return fmt.Errorf("HTTP %d, and not from Vault", reply.Status)
	case health.Sealed || !*health.Initialized:
		return errors.New("sealed")
	case reply.Status != http.StatusOK && reply.Status != http.StatusTooManyRequests:
		return fmt.Errorf("sys/health answers %d", reply.Status)
	case health.Standby:
		// A standby calls itself healthy while it still points at a dead leader.
		return r.probeRequest(ctx, "/v1/sys/internal/ui/mounts")
	}
	return nil
}

// probeRequest succeeds if an active Vault answers, if only to refuse.
func (r *Relay) probeRequest(ctx context.Context, path string) error {
	reply, err := r.follow(ctx, r.Link.Request(http.MethodGet, path, ""), r.Link.Probes)
	if err != nil {
		return err
	}
	if _, ok := parse(reply); !ok || reply.Status >= http.StatusInternalServerError {
		return fmt.Errorf("no active node answers (HTTP %d)", reply.Status)
	}
	return nil
}
