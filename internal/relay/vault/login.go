package vault

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/claims"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// These bound the tries on a Vault that fails logins without being down.
const (
	loginTries    = 20
	maxLoginPause = 4 * time.Second
)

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
	from := tokens.Login{Namespace: c.Header.Get("X-Vault-Namespace"), Path: c.path, Role: asked.Role}

	// Where a task's first identities were never seen, the claims must do: only
	// Nomad's own user can reach this socket.
	given, _ := r.Identities.Given(asked.JWT)
	if !given && !r.Identities.Adopted(c.owner.AllocID) || claimed.Task == "" || !r.Tasks.Protects(c.owner) {
		reply := r.forward(ctx, c.Request)
		r.keep(c, from, reply)
		return reply
	}

	asker := r.Tasks.Standing(c.owner, servicecache.Label{})
	if grant, ok := r.Keeper.HandOver(c.owner); ok {
		return tokenReply(grant)
	}
	// Our new token has ended since we refused the old. The task goes on as before.
	if grant, ok := r.Keeper.DeadInUse(c.owner); ok && !asker.Exit {
		return tokenReply(grant)
	}

	for try := range loginTries {
		reply, hopeless := r.tryLogin(ctx, c, asked, from)
		if r.keep(c, from, reply) {
			return reply
		}
		// Vault's refusal of an expired JWT is no verdict on the task.
		refused := !hopeless && r.verdict(ctx, c, reply)
		if refused && (!asker.Started || asker.Exit) {
			return reply
		}
		grant, decision := r.Keeper.Replay(c.owner, from)
		switch {
		case decision == query.Serve:
			return tokenReply(grant)
		case refused:
			return reply // there is no token to go on with, and a held login stops all renewals
		}
		if r.Keeper.Stopping.Err() != nil || decision == query.Pass && asker.Started {
			break
		}
		if !r.Link.Confirm(ctx).Down() {
			pause := max(min(time.Second<<try, maxLoginPause), min(reply.RetryAfter(), time.Minute))
			if !wait.For(ctx, pause, r.Keeper.Stopping.Done()) {
				break
			}
		} else if !r.Keeper.Habits().Kills && !r.Keeper.MayHoldLogin(c.owner) || !r.Keeper.AwaitVault(ctx, c.owner) {
			break
		}
	}
	// A held login keeps the agent from exiting, and an error would kill the task.
	if grant, ok := r.Keeper.DeadInUse(c.owner); ok {
		return tokenReply(grant)
	}
	return ownError(statusFinal, unreachable)
}

// tryLogin sends a login, with a newer JWT if Nomad's is spent: it picks one
// before it waits its turn. hopeless says that there was none to be had.
func (r *Relay) tryLogin(ctx context.Context, c call, asked loginRequest, from tokens.Login) (_ *httplink.Reply, hopeless bool) {
	if _, spent := r.Identities.Given(asked.JWT); spent {
		asked.JWT = r.Identities.ForLogin(ctx, c.owner, r.Link.Name)
		if hopeless = asked.JWT == ""; !hopeless {
			c.Body = jsonReply(0, asked).Body
		}
	}
	// A login that we stop waiting for may yet be granted, and its token is then given back.
	var left atomic.Bool
	call := upstream.Start(r.Link.Monitor, func(ctx context.Context) *httplink.Reply {
		reply := r.forward(ctx, c.Request)
		if grant, ok := grantOf(reply); left.Swap(true) && ok {
			r.Keeper.Discard(grant.Value, from.Namespace)
		}
		return reply
	})
	// With nothing to replay, the reply is worth waiting for whatever Vault's health.
	for !call.Await(ctx) {
		changed := r.Link.Changed()
		if (r.Keeper.DecideReplay(c.owner, from) == query.Serve || r.Keeper.Stopping.Err() != nil || r.Link.Doubts(call.Epoch) ||
			!wait.For(ctx, wait.Forever, call.Done, changed, r.Keeper.Stopping.Done())) && !left.Swap(true) {
			call.Leave()
			return failure(nil), hopeless
		}
	}
	return call.Result, hopeless
}

// verdict reports whether a failed login is for Nomad to act on. A new task is
// also told of a healthy Vault's errors, as on stock Nomad: until its login ends,
// no other task's token is renewed.
func (r *Relay) verdict(ctx context.Context, c call, reply *httplink.Reply) bool {
	s, fromVault := parse(reply)
	if !fromVault || slices.Contains(s.Errors, unreachable) || busy(reply) && r.Tasks.Standing(c.owner, servicecache.Label{}).Started {
		return false
	}
	return reply.Status == http.StatusBadRequest || r.Link.Confirm(ctx).Up()
}

// keep records the token of a login that Vault has granted, having checked the
// claims that name its task.
func (r *Relay) keep(c call, from tokens.Login, reply *httplink.Reply) (granted bool) {
	grant, granted := grantOf(reply)
	if granted {
		r.Keeper.LoggedIn(c.owner, tokens.LoggedIn{Grant: grant, Login: from})
	}
	return granted
}

func grantOf(reply *httplink.Reply) (_ tokens.Grant, granted bool) {
	s, _ := parse(reply)
	if reply.Status != http.StatusOK || s.Auth == nil {
		return tokens.Grant{}, false
	}
	return tokens.Grant{Value: s.Auth.ClientToken, TTL: time.Duration(s.Auth.LeaseDuration) * time.Second, Renewable: s.Auth.Renewable}, true
}
