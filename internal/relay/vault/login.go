package vault

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/claims"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// loginTries bounds the tries on a Vault that fails logins without being down.
const loginTries = 20

type loginRequest struct {
	JWT  string `json:"jwt"`
	Role string `json:"role"`
}

// login handles Nomad's login for a task. Nomad fails the task on any error, so
// in an outage the login is replayed or held.
func (r *Relay) login(ctx context.Context, c call) *httplink.Reply {
	var asked loginRequest
	_ = json.Unmarshal(c.Body, &asked) // Vault will say what is wrong with it
	claimed := claims.Read(asked.JWT)
	c.owner = servicecache.Owner{AllocID: claimed.AllocID, Task: claimed.Task}
	from := c.Header.Get("X-Vault-Namespace") + "\n" + c.path + "\n" + asked.Role

	// Where a task's first identities were never seen, the claims must do: only
	// Nomad's own user can reach this socket.
	given, _ := r.Identities.Given(asked.JWT)
	if !given && !r.Identities.Adopted(c.owner.AllocID) || claimed.Task == "" || !r.Tasks.Protects(c.owner) {
		reply := r.forward(ctx, c.Request)
		r.keep(c, from, reply)
		return reply
	}

	for range loginTries {
		var reply *httplink.Reply
		if view := r.Link.View(); !view.Down() {
			var hopeless bool
			if reply, hopeless = r.tryLogin(ctx, view, c, asked); r.keep(c, from, reply) {
				return reply
			}
			if _, fromVault := parse(reply); !hopeless && fromVault && r.verdict(ctx, reply) {
				return reply
			}
			if hopeless {
				// Vault's refusal of an expired JWT is no verdict on the task.
				if token, ok := r.Keeper.Replay(c.owner, from); ok {
					return tokenReply(token, tokens.LocalLease)
				}
			}
		}
		if !r.Link.Confirm(ctx).Down() {
			if !wait.For(ctx, time.Second) || r.Keeper.Stopping.Err() != nil {
				break
			}
			continue
		}
		if token, ok := r.Keeper.Replay(c.owner, from); ok {
			return tokenReply(token, tokens.LocalLease)
		}
		if !r.Keeper.MayHoldLogin(c.owner) || !r.Keeper.AwaitVault(ctx, c.owner) {
			break
		}
	}
	// A held login keeps the agent from exiting, and an error would kill the task.
	if t, ok := r.Keeper.Token(c.owner); ok && t.IsDead() {
		return tokenReply(t.Value, tokens.LocalLease)
	}
	return ownError(statusFinal, unreachable)
}

// tryLogin sends a login, with a newer JWT if Nomad's is spent: it picks one
// before it waits its turn. hopeless says that there was none to be had.
func (r *Relay) tryLogin(ctx context.Context, view upstream.View, c call, asked loginRequest) (_ *httplink.Reply, hopeless bool) {
	ctx, cancel := view.Bind(ctx)
	defer cancel()
	if _, spent := r.Identities.Given(asked.JWT); spent {
		asked.JWT = r.Identities.ForLogin(ctx, c.owner, r.Link.Name)
		if hopeless = asked.JWT == ""; !hopeless {
			c.Body = jsonReply(0, asked).Body
		}
	}
	return r.forward(ctx, c.Request), hopeless
}

// verdict reports whether a failed login would fail on a healthy Vault too.
func (r *Relay) verdict(ctx context.Context, reply *httplink.Reply) bool {
	return reply.Status == http.StatusBadRequest || r.Link.Confirm(ctx).Up()
}

// keep records the token of a login that Vault has granted, having checked the
// claims that name its task.
func (r *Relay) keep(c call, from string, reply *httplink.Reply) (granted bool) {
	s, _ := parse(reply)
	if reply.Status != http.StatusOK || s.Auth == nil {
		return false
	}
	r.Keeper.LoggedIn(tokens.Token{
		Owner: c.owner, Value: s.Auth.ClientToken, Login: from, Namespace: c.Header.Get("X-Vault-Namespace"),
		TTL: time.Duration(s.Auth.LeaseDuration) * time.Second, Renewable: s.Auth.Renewable,
	})
	return true
}
