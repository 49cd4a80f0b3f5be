package vault

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// upkeep is the tokens.Vault: the requests for a task that Nomad sees nothing of.
type upkeep struct{ *Relay }

// Renew renews a token at its turn, and those of its leases that might not last until
// their template's next renewal.
func (u upkeep) Renew(ctx context.Context, t tokens.Token) (tokens.Outcome, time.Duration) {
	result, granted := u.renewOwn(ctx, t)
	if result != tokens.Granted || t.Phase == tokens.Dead {
		return result, granted
	}
	for _, entry := range u.leases(t.Owner) {
		s, _ := parse(&httplink.Reply{Body: entry.Body})
		if left := entry.Expires.Sub(u.Clock.Now()); s.Renewable && left > 0 && left < tokens.LeaseMargin {
			u.extend(entry, u.put(ctx, t, "sys/leases/renew", jsonReply(0, leaseRenewal{entry.Lease}).Body))
		}
	}
	return result, granted
}

func (r *Relay) renewOwn(ctx context.Context, t tokens.Token) (tokens.Outcome, time.Duration) {
	return outcome(r.put(ctx, t, "auth/token/renew-self", fullTTL(t)))
}

// Revoke is tried once. A token that stays ends with its TTL.
func (u upkeep) Revoke(ctx context.Context, t tokens.Token) {
	u.put(ctx, t, "auth/token/revoke-self", nil)
}

func (r *Relay) put(ctx context.Context, t tokens.Token, path string, body []byte) *httplink.Reply {
	return r.forward(ctx, r.asTask(t.Value, t.RenewedIn, http.MethodPut, path, body))
}

// LogIn logs in as Nomad would, with the task's role and a valid identity.
func (u upkeep) LogIn(ctx context.Context, t tokens.Token) tokens.LoginEnded {
	from := t.Login
	if task := u.Tasks.Alloc(t.Owner.AllocID).Task(t.Owner.Task); from == (tokens.Login{}) && task != nil && task.Vault != nil {
		from = tokens.Login{Namespace: cmp.Or(task.Vault.Namespace, u.Login.Namespace), Path: u.Login.Path, Role: cmp.Or(task.Vault.Role, u.Login.Role)}
	}
	jwt := u.Identities.ForLogin(ctx, t.Owner, u.Link.Name)
	if jwt == "" {
		return tokens.LoginEnded{Cause: "its token has ended, and a new login needs the Nomad servers"}
	}
	request := u.asTask("", from.Namespace, http.MethodPut, from.Path, jsonReply(0, loginRequest{jwt, from.Role}).Body)
	request.Header.Del("X-Vault-Token")
	request.Once = true
	reply, err := u.send(ctx, request)
	// A 400 may also be for keys that Vault cannot fetch, and has more to say than its status.
	if cause := failed(reply, err); cause != "" && (err != nil || reply.Status != http.StatusBadRequest) {
		return tokens.LoginEnded{Cause: "a new login fails: " + cause}
	}
	if grant, ok := grantOf(reply); ok {
		return tokens.LoginEnded{Outcome: tokens.Granted, Grant: grant}
	}
	outcome, reason := loginRefusal(reply)
	return tokens.LoginEnded{Outcome: outcome, Cause: "a new login fails: " + reason}
}

// loginRefusal gives Vault's reason in our own words, since its text can quote the
// identity. What is wrong with the identity or its keys is no verdict on the task.
func loginRefusal(reply *httplink.Reply) (_ tokens.Outcome, reason string) {
	switch s, fromVault := parse(reply); {
	case !fromVault:
		return tokens.Other, httplink.Cause(reply, nil)
	case s.says("could not be found", "missing role"):
		return tokens.Refused, "its role does not exist"
	case s.says("fetching keys", "jwks", "keyset", "get keys", "dial tcp"):
		return tokens.Other, "Vault cannot fetch the keys that check its identity"
	case s.says("expired", "not yet valid", "in the future"):
		return tokens.Other, "Vault takes its identity for expired, or not yet valid"
	case s.says("signature"):
		return tokens.Other, "Vault cannot verify its identity's signature"
	case s.says("claim", "audience"):
		return tokens.Refused, "its role does not accept its identity's claims"
	case reply.Status == http.StatusForbidden:
		return tokens.Refused, "permission denied, or there is no such auth method"
	}
	return tokens.Refused, httplink.Cause(reply, nil)
}
