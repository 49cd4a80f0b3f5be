package identity

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/claims"
	"github.com/nomad-holdover/holdover/internal/rpcwire"
)

// vaultPrefix and a cluster's name make the name of a task's Vault identity.
const vaultPrefix = "vault_"

// loginMargin is the life that a JWT needs left to be counted on for a login,
// or a third of its lifetime if that is less.
const loginMargin = 30 * time.Second

// Given reports whether the client was given this very JWT, and whether it has
// expired since. Equality needs neither the servers' keys nor a right clock.
func (s *Signer) Given(jwt string) (given, expired bool) {
	c, hash := claims.Read(jwt), servicecache.Sum(jwt)
	r, _ := s.table.Get(c.AllocID)
	for _, g := range r.Given {
		if g.Hash == hash {
			return true, g.Ends != 0 && g.Ends <= s.link.Clock.Now()
		}
	}
	return false, c.Expired()
}

// Adopted reports whether an allocation got its first identities before
// Holdover ran, so that Given may not know them.
func (s *Signer) Adopted(allocID string) bool {
	r, _ := s.table.Get(allocID)
	return r.Adopted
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
	reply, _ := s.link.CallAsNode(ctx, method, rpcwire.Map{"Identities": rpcwire.Array(want.Value())}.Value())
	if signed := slices.Collect(reply.Get("SignedIdentities").Items()); len(signed) == 1 {
		return signed[0].Get("JWT").Text()
	}
	return ""
}

func (s *Signer) live(task servicecache.Owner, cluster string) string {
	r, _ := s.table.Get(task.AllocID)
	latest := r.Latest[handle(workloadTask, task.Task, vaultPrefix+cluster)]
	if latest.Ends != 0 && latest.Ends.Sub(s.link.Clock.Now()) < min(loginMargin, claims.Read(latest.JWT).Lifetime()/3) {
		return ""
	}
	return latest.JWT
}
