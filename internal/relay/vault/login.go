package vault

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/claims"
	"github.com/nomad-holdover/holdover/internal/gate"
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
	from := c.Header.Get("X-Vault-Namespace") + "\n" + c.path + "\n" + asked.Role

	// Where a task's first identities were never seen, the claims must do: only
	// Nomad's own user can reach this socket.
	given, _ := r.Identities.Given(asked.JWT)
	if !given && !r.Identities.Adopted(c.owner.AllocID) || claimed.Task == "" || !r.Tasks.Protects(c.owner) {
		reply := r.forward(ctx, c.Request)
		r.keep(c, from, reply)
		return reply
	}

	for try := range loginTries {
		reply, hopeless := r.tryLogin(ctx, c, asked, from)
		if r.keep(c, from, reply) || !hopeless && r.verdict(ctx, c, reply) {
			return reply
		}
		// Vault's refusal of an expired JWT is no verdict on the task either.
		token, act := r.Keeper.Replay(c.owner, from)
		if act == gate.Serve {
			return tokenReply(token, tokens.LocalLease)
		}
		if r.Keeper.Stopping.Err() != nil || act == gate.Pass && r.Tasks.Standing(c.owner, servicecache.Label{}).Started {
			break
		}
		if !r.Link.Confirm(ctx).Down() {
			pause := max(min(time.Second<<try, maxLoginPause), min(reply.RetryAfter(), time.Minute))
			if !wait.For(ctx, pause, r.Keeper.Stopping.Done()) {
				break
			}
		} else if !c.habits().perTask && !r.Keeper.MayHoldLogin(c.owner) || !r.Keeper.AwaitVault(ctx, c.owner) {
			break
		}
	}
	// A held login keeps the agent from exiting, and an error would kill the task.
	if token, ok := r.Keeper.DeadInUse(c.owner); ok {
		return tokenReply(token, tokens.LocalLease)
	}
	return ownError(statusFinal, unreachable)
}

// tryLogin sends a login, with a newer JWT if Nomad's is spent: it picks one
// before it waits its turn. hopeless says that there was none to be had.
func (r *Relay) tryLogin(ctx context.Context, c call, asked loginRequest, from string) (_ *httplink.Reply, hopeless bool) {
	if _, spent := r.Identities.Given(asked.JWT); spent {
		asked.JWT = r.Identities.ForLogin(ctx, c.owner, r.Link.Name)
		if hopeless = asked.JWT == ""; !hopeless {
			c.Body = jsonReply(0, asked).Body
		}
	}
	call := upstream.Start(r.Link.Monitor, func(ctx context.Context) *httplink.Reply { return r.forward(ctx, c.Request) })
	defer call.Cancel()
	// With nothing to replay, the reply is worth waiting for whatever Vault's health.
	for !call.Await(ctx) {
		changed := r.Link.Changed()
		if r.Keeper.CanReplay(c.owner, from) || r.Keeper.Stopping.Err() != nil || r.Link.Doubts(call.Epoch) ||
			!wait.For(ctx, wait.Forever, call.Done, changed, r.Keeper.Stopping.Done()) {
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
func (r *Relay) keep(c call, from string, reply *httplink.Reply) (granted bool) {
	s, _ := parse(reply)
	if reply.Status != http.StatusOK || s.Auth == nil {
		return false
	}
	r.Keeper.LoggedIn(tokens.Token{
		Owner: c.owner, Value: s.Auth.ClientToken, Login: from, Namespace: c.Header.Get("X-Vault-Namespace"),
		TTL: time.Duration(s.Auth.LeaseDuration) * time.Second, Renewable: s.Auth.Renewable, New: true,
	})
	return true
}
