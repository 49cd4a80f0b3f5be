package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

func (r *Relay) renewToken(ctx context.Context, c call) *httplink.Reply {
	var last atomic.Pointer[httplink.Reply] // Send can outlast Renew
	nomad := r.Keeper.Habits()
	var asked struct{ Increment int64 }
	_ = json.Unmarshal(c.Body, &asked) // Vault will say what is wrong with it
	tell := r.Keeper.Renew(ctx, tokens.Renewal{
		Owner: c.owner, Value: c.token, Namespace: c.Header.Get("X-Vault-Namespace"), Increment: time.Duration(asked.Increment) * time.Second,
		Send: func(ctx context.Context, t tokens.Token) (tokens.Outcome, time.Duration) {
			request := c.Request
			if t.Owner != (servicecache.Owner{}) && !nomad.Kills {
				request.Body = fullTTL(t)
			}
			reply := r.forward(ctx, request)
			last.Store(reply)
			return outcome(reply)
		},
	})
	switch {
	case tell.Refuse:
		r.Gate.ExpectRestart(c.owner)
		return ownError(http.StatusForbidden, "permission denied") // the words on which Nomad logs in again
	case tell.Grant.Value == "":
		return cmp.Or(last.Load(), failure(nil))
	case nomad.Touchy:
		return ownError(statusFinal, "holdover: this token is renewed by Holdover, since Nomad 2.0.5 would restart its task")
	}
	return tokenReply(tell.Grant)
}

// fullTTL replaces Nomad's increment, which is whatever it was last granted: a
// local renewal would otherwise shorten the token for good. Zero, for a token
// whose login we did not see, asks for Vault's default.
func fullTTL(t tokens.Token) []byte {
	return fmt.Appendf(nil, `{"increment":%d}`, seconds(t.TTL))
}

func tokenReply(g tokens.Grant) *httplink.Reply {
	return jsonReply(http.StatusOK, secret{Auth: &auth{ClientToken: g.Value, LeaseDuration: seconds(g.Granted), Renewable: g.Renewable}})
}

func outcome(reply *httplink.Reply) (tokens.Outcome, time.Duration) {
	switch s, fromVault := parse(reply); {
	case !fromVault || busy(reply) || reply.Status == statusFinal:
		return tokens.NoAnswer, 0
	case reply.Status == http.StatusOK && s.Auth != nil:
		return tokens.Granted, time.Duration(s.Auth.LeaseDuration) * time.Second
	// A 400 is for a token that ends between Vault's check of the caller and the renewal.
	case reply.Status == http.StatusForbidden || s.says("lease expired", "lease not found", "token not found", "invalid lease id"):
		return tokens.Refused, 0
	case s.says("not renewable", "cannot be renewed"):
		return tokens.NotRenewable, 0
	}
	return tokens.Other, 0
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
		return r.forward(ctx, r.withTokenInUse(c).Request)
	}

	if r.Keeper.Use(c.owner).Use == query.SendAll {
		reply := r.try(ctx, r.withTokenInUse(c).Request)
		if r.extend(entry, reply) {
			return reply
		}
		if r.Link.Confirm(ctx); r.Keeper.Use(c.owner).Use == query.SendAll {
			// Its client tries again, and failing that the template reads again.
			// Since the answer is then stale, that read keeps the lease; see keepAlive.
			if failed(reply, nil) != "" || reply.Status == statusFinal {
				r.Gate.Renewed(entry.Key, query.Renewed{Healthy: r.Link.View().Healthy})
			}
			return reply
		}
	}
	// On an error the template reads again, and the gate decides on that read.
	if r.showsLease(c.owner) || !r.Gate.Servable(entry.Key) {
		return failure(nil)
	}
	r.Gate.Renewed(entry.Key, query.Renewed{Healthy: r.Keeper.Use(c.owner).Since})
	return jsonReply(http.StatusOK, secret{LeaseID: asked.LeaseID, Renewable: true, LeaseDuration: seconds(tokens.LocalLease)})
}

// leases returns a task's leased answers from this cluster, by lease.
func (r *Relay) leases(owner servicecache.Owner) map[string]servicecache.Entry {
	leases, cluster := map[string]servicecache.Entry{}, r.Link.String()
	r.Cache.Each(owner, func(e servicecache.Entry) {
		if e.Lease != "" && e.Key.Upstream == cluster {
			leases[e.Lease] = e
		}
	})
	return leases
}

func (r *Relay) extend(entry servicecache.Entry, reply *httplink.Reply) (renewed bool) {
	s, fromVault := parse(reply)
	if renewed = fromVault && reply.Status == http.StatusOK; renewed {
		r.Gate.Renewed(entry.Key, query.Renewed{Expires: r.Clock.Now().Add(s.lease())})
	}
	return renewed
}
