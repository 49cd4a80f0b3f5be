package identity

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/claims"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/allocs"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// vaultPrefix and a cluster's name make the name of a task's Vault identity.
const vaultPrefix = "vault_"

// loginMargin is the life that a JWT needs left to be counted on for a login,
// or a third of its lifetime if that is less. Its expiry is rounded down, it
// took time to get here, and whoever checks it has a clock of their own.
const loginMargin = 30 * time.Second

// Given reports whether the client was given this very JWT, and whether it is
// spent: expired, or too nearly so to be counted on for a login. Equality needs
// neither the servers' keys nor a right clock.
func (s *Signer) Given(jwt string) (given, spent bool) {
	c, hash := claims.Read(jwt), servicecache.Sum(jwt)
	r, _ := s.table.Get(c.AllocID)
	for _, g := range r.Given {
		if g.Hash == hash {
			return true, s.spent(c, g.Ends)
		}
	}
	return false, c.Expires != 0 && time.Until(time.Unix(c.Expires, 0)) < margin(c)
}

func (s *Signer) spent(c claims.Claims, ends clock.Instant) bool {
	return ends != 0 && ends.Sub(s.link.Clock.Now()) < margin(c)
}

func margin(c claims.Claims) time.Duration { return min(loginMargin, c.Lifetime()/3) }

// Adopted reports whether an allocation got its first identities before
// Holdover ran, so that Given may not know them.
func (s *Signer) Adopted(allocID string) bool {
	r, _ := s.table.Get(allocID)
	return r.Adopted
}

// Signed reports whether an allocation's identities are there to be replayed.
func (s *Signer) Signed(allocID string) bool {
	r, _ := s.table.Get(allocID)
	return r.Whole
}

// CanLogIn reports whether a task could log in to a Vault cluster now.
func (s *Signer) CanLogIn(task servicecache.Owner, cluster string) bool {
	return s.link.Node.Joined() || s.live(task, cluster) != ""
}

// ForLogin returns a JWT with which the task can log in, signed now if need be,
// or "" if there is none to be had.
func (s *Signer) ForLogin(ctx context.Context, task servicecache.Owner, cluster string) string {
	if jwt := s.live(task, cluster); jwt != "" {
		return jwt
	}
	want := rpcwire.Map{
		"AllocID":            rpcwire.Text(task.AllocID),
		"WorkloadIdentifier": rpcwire.Text(task.Task),
		"IdentityName":       rpcwire.Text(vaultPrefix + cluster),
	}
	reply, _ := s.link.Try(ctx, func(ctx context.Context) (rpcwire.Value, error) {
		return s.link.CallAsNode(ctx, method, rpcwire.Map{"Identities": rpcwire.Array(want.Value())}.Value())
	})
	if signed := slices.Collect(reply.Get("SignedIdentities").Items()); len(signed) == 1 {
		return signed[0].Get("JWT").Text()
	}
	return ""
}

func (s *Signer) live(task servicecache.Owner, cluster string) string {
	r, _ := s.table.Get(task.AllocID)
	latest := r.Latest[handle(allocs.WorkloadTask, task.Task, vaultPrefix+cluster)]
	if s.spent(claims.Read(latest.JWT), latest.Ends) {
		return ""
	}
	return latest.JWT
}
