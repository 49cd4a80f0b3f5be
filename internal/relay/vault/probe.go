package vault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// probe asks sys/health, which unlike seal-status fails when Vault is sealed.
func (r *Relay) probe(ctx context.Context, send httplink.Sender) error {
	// For an active node that was fine last time, the status alone will do.
	if r.plain.Swap(false) && r.Link.View().Up() {
		reply, err := send(ctx, r.Link.Request(http.MethodHead, "/v1/sys/health", ""))
		if err != nil {
			return err
		}
		if reply.Status == http.StatusOK && isJSON(reply) {
			r.plain.Store(true)
			return nil
		}
	}
	reply, err := send(ctx, r.Link.Request(http.MethodGet, "/v1/sys/health", "standbyok=true&perfstandbyok=true"))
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
	case health.Initialized == nil && reply.Status == http.StatusTooManyRequests:
		return nil // it only wants fewer requests, and each query fares by itself
	case health.Initialized == nil && reply.Status/100 == 4:
		// A gateway may hide sys/health and let all else through.
		return r.probeActive(ctx, send)
	case health.Initialized == nil:
		return fmt.Errorf("HTTP %d, and not from Vault", reply.Status)
	case health.Sealed || !*health.Initialized:
		return errors.New("sealed")
	case reply.Status != http.StatusOK && reply.Status != http.StatusTooManyRequests:
		return fmt.Errorf("sys/health answers %d", reply.Status)
	case health.Standby:
		// A standby calls itself healthy while it has no leader, or a dead one.
		return r.probeActive(ctx, send)
	}
	r.orphaned.Store(false)
	r.plain.Store(true)
	return nil
}

// probeActive succeeds if an active Vault answers, if only to refuse. An OpenBao
// standby answers by itself what needs no token, but leaves a refusal to the
// active node.
func (r *Relay) probeActive(ctx context.Context, send httplink.Sender) (err error) {
	defer func() { r.orphaned.Store(err != nil) }()
	reply, err := r.follow(ctx, r.Link.Request(http.MethodGet, "/v1/auth/token/lookup-self", ""), send)
	if err != nil {
		return err
	}
	if _, ok := parse(reply); !ok || reply.Status >= http.StatusInternalServerError {
		return fmt.Errorf("no active node answers (HTTP %d)", reply.Status)
	}
	return nil
}

// vouches picks the replies that only an active node gives. Any node answers
// what needs no token, and an OpenBao standby goes on reading without a leader.
func (r *Relay) vouches(request httplink.Request, reply *httplink.Reply) bool {
	return !r.orphaned.Load() && reply.Status == http.StatusOK && isJSON(reply) && (request.Header.Get("X-Vault-Token") != "" || len(request.Body) > 0)
}

func isJSON(reply *httplink.Reply) bool {
	return strings.HasPrefix(reply.Header.Get("Content-Type"), "application/json")
}
