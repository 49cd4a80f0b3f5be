package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

func (r *Relay) renewToken(ctx context.Context, c call) *httplink.Reply {
	var last atomic.Pointer[httplink.Reply] // Send can outlast Renew
	nomad := c.habits()
	local := r.Keeper.Renew(ctx, tokens.Renewal{
		Owner: c.owner, Value: c.token, Namespace: c.Header.Get("X-Vault-Namespace"), Fatal: nomad.perTask,
		Send: func(ctx context.Context, t tokens.Token) (tokens.Outcome, time.Duration) {
			request := c.Request
			if t.Owner == c.owner && !nomad.perTask {
				request.Body = fullTTL(t)
			}
			reply := r.forward(ctx, request)
			last.Store(reply)
			return outcome(reply)
		},
	})
	switch {
	case local == 0:
		return cmp.Or(last.Load(), failure(nil))
	case nomad.touchy:
		return failure(nil)
	}
	return tokenReply(c.token, local)
}

// fullTTL replaces Nomad's increment, which is whatever it was last granted: a
// local renewal would otherwise shorten the token for good. Zero, for a token
// whose login we did not see, asks for Vault's default.
func fullTTL(t tokens.Token) []byte {
	return fmt.Appendf(nil, `{"increment":%d}`, seconds(t.TTL))
}

func tokenReply(token string, lease time.Duration) *httplink.Reply {
	return jsonReply(http.StatusOK, secret{Auth: &auth{ClientToken: token, LeaseDuration: seconds(lease), Renewable: true}})
}

// tokenGone is what Vault says, with a 400, of a token that ends between its check
// of the caller and the renewal. Nomad gives the token up as it does on a 403.
var tokenGone = regexp.MustCompile(`lease expired|lease not found|token not found|invalid lease ID`)

func outcome(reply *httplink.Reply) (tokens.Outcome, time.Duration) {
	switch s, fromVault := parse(reply); {
	case !fromVault || busy(reply) || reply.Status == statusFinal:
		return tokens.NoAnswer, 0
	case reply.Status == http.StatusOK && s.Auth != nil:
		return tokens.Renewed, time.Duration(s.Auth.LeaseDuration) * time.Second
	case reply.Status == http.StatusForbidden || reply.Status == http.StatusBadRequest && slices.ContainsFunc(s.Errors, tokenGone.MatchString):
		return tokens.Refused, 0
	}
	return tokens.Other, 0
}

// renewInTurn renews a token at its turn in a recovery, and those of its leases
// that might not last until their template's next renewal.
func (r *Relay) renewInTurn(ctx context.Context, t tokens.Token) (tokens.Outcome, time.Duration) {
	put := func(path string, body []byte) *httplink.Reply {
		return r.forward(ctx, r.asTask(t.Value, t.Namespace, http.MethodPut, path, body))
	}
	result, granted := outcome(put("auth/token/renew-self", fullTTL(t)))
	if result != tokens.Renewed {
		return result, granted
	}
	for _, entry := range r.leases(t.Owner) {
		s, _ := parse(&httplink.Reply{Body: entry.Body})
		if left := entry.Expires.Sub(r.Clock.Now()); s.Renewable && left > 0 && left < tokens.LeaseMargin {
			r.extend(t.Owner, entry.Lease, put("sys/leases/renew", jsonReply(0, leaseRenewal{entry.Lease}).Body))
		}
	}
	return result, granted
}

type leaseRenewal struct {
	LeaseID string `json:"lease_id"`
}

func (r *Relay) renewLease(ctx context.Context, c call) *httplink.Reply {
	var asked leaseRenewal
	entry, cached := servicecache.Entry{}, false
	if json.Unmarshal(c.Body, &asked) == nil {
		entry, cached = r.leases(c.owner)[asked.LeaseID]
	}
	if !cached {
		return r.forward(ctx, c.Request)
	}

	healthy, _ := r.withheld(c, entry.Key, false)
	if healthy == 0 {
		reply := r.try(ctx, c.Request)
		if r.extend(c.owner, asked.LeaseID, reply) {
			return reply
		}
		r.Link.Confirm(ctx)
		if healthy, _ = r.withheld(c, entry.Key, false); healthy == 0 {
			// Its client tries again, and failing that the template reads again.
			// The mark lets that read keep the lease; see keepAlive.
			if _, fromVault := parse(reply); busy(reply) || !fromVault || reply.Status == statusFinal {
				r.Gate.StandsBy(entry.Key, r.Link.View().Healthy)
			}
			return reply
		}
	}
	// On an error the template reads again, and the gate decides on that read.
	if r.templatesOf(c).ShowsLease || !r.Gate.StandsBy(entry.Key, healthy) {
		return failure(nil)
	}
	return jsonReply(http.StatusOK, secret{LeaseID: asked.LeaseID, Renewable: true, LeaseDuration: seconds(tokens.LocalLease)})
}

// leases returns a task's leased answers from this cluster, by lease.
func (r *Relay) leases(owner servicecache.Owner) map[string]servicecache.Entry {
	leases, cluster := map[string]servicecache.Entry{}, r.Link.String()
	r.Cache.Each(owner, func(e *servicecache.Entry) {
		if e.Lease != "" && e.Key.Upstream == cluster {
			leases[e.Lease] = *e
		}
	})
	return leases
}

func (r *Relay) extend(owner servicecache.Owner, lease string, reply *httplink.Reply) (renewed bool) {
	s, fromVault := parse(reply)
	if renewed = fromVault && reply.Status == http.StatusOK; renewed {
		r.Cache.Extend(owner, lease, r.Clock.Now().Add(s.lease()))
	}
	return renewed
}
