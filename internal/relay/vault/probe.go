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
		return r.probeRequest(ctx, send, "/v1/auth/token/lookup-self")
	case health.Initialized == nil:
		return fmt.Errorf("HTTP %d, and not from Vault", reply.Status)
	case health.Sealed || !*health.Initialized:
		return errors.New("sealed")
	case reply.Status != http.StatusOK && reply.Status != http.StatusTooManyRequests:
		return fmt.Errorf("sys/health answers %d", reply.Status)
	case health.Standby:
		// A standby calls itself healthy while it still points at a dead leader.
		return r.probeRequest(ctx, send, "/v1/sys/internal/ui/mounts")
	}
	r.plain.Store(true)
	return nil
}

// probeRequest succeeds if an active Vault answers, if only to refuse.
func (r *Relay) probeRequest(ctx context.Context, send httplink.Sender, path string) error {
	reply, err := r.follow(ctx, r.Link.Request(http.MethodGet, path, ""), send)
	if err != nil {
		return err
	}
	if _, ok := parse(reply); !ok || reply.Status >= http.StatusInternalServerError {
		return fmt.Errorf("no active node answers (HTTP %d)", reply.Status)
	}
	return nil
}

// vouches picks the replies that only an active node gives. Any node answers
// what needs no token.
func vouches(request httplink.Request, reply *httplink.Reply) bool {
	return reply.Status == http.StatusOK && isJSON(reply) && (request.Header.Get("X-Vault-Token") != "" || len(request.Body) > 0)
}

func isJSON(reply *httplink.Reply) bool {
	return strings.HasPrefix(reply.Header.Get("Content-Type"), "application/json")
}
