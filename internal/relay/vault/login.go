package vault

import (
	"cmp"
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
		return r.passLogin(ctx, c, from)
	}

	asker := r.Tasks.Standing(c.owner, servicecache.Label{})
	if grant, ok := r.Keeper.HandOver(c.owner); ok {
		return tokenReply(grant)
	}
	// Our new token has ended since we refused the old. The task goes on as before.
	if grant, ok := r.Keeper.DeadInUse(c.owner); ok && !asker.Exit {
		return tokenReply(grant)
	}

	// A task that has run before waits for as long as it takes, where that harms no other.
	patient := asker.Started && !asker.Exit && (r.Keeper.Habits().Kills || r.Keeper.CanStepAside(c.owner))
	next := tokens.TryAgain
	if r.Keeper.Stopped(c.owner) && r.Keeper.CanStepAside(c.owner) {
		next = tokens.StepAside
	}
	for try := 0; next == tokens.TryAgain && (patient || try < loginTries); try++ {
		reply, hopeless := r.tryLogin(ctx, c, asked, from)
		if r.keep(c, from, reply) {
			return reply
		}
		// Vault's refusal of an expired JWT is no verdict on the task.
		refused := !hopeless && r.verdict(ctx, c, reply)
		if refused && (!asker.Started || asker.Exit) {
			return reply
		}
		switch grant, decision := r.Keeper.Replay(c.owner, from); {
		case decision == query.Serve:
			return tokenReply(grant)
		case refused && !patient:
			return reply
		case decision == query.Pass && asker.Started:
			next = tokens.GiveUp
		case r.Link.Confirm(ctx).Down():
			next = r.Keeper.HoldLogin(ctx, c.owner, from)
		default:
			next = r.pauseLogin(ctx, c, reply, try, patient)
		}
	}
	if next == tokens.StepAside {
		return placeholderReply()
	}
	// A held login keeps the agent from exiting, and an error would kill the task.
	if grant, ok := r.Keeper.DeadInUse(c.owner); ok {
		return tokenReply(grant)
	}
	return ownError(statusFinal, unreachable)
}

// passLogin is for a task that is not protected. It waits for a silent Vault as on stock
// Nomad, but not in front of a task that could start without it.
func (r *Relay) passLogin(ctx context.Context, c call, from tokens.Login) *httplink.Reply {
	reply := r.sendLogin(ctx, c, from, nil, func() bool { return r.inTheWay(c.owner) })
	switch {
	case reply != nil:
		r.keep(c, from, reply)
		return reply
	case r.Keeper.CanStepAside(c.owner):
		return placeholderReply()
	}
	return failure(nil)
}

// pauseLogin follows a login that Vault has failed without being down. Other tasks then
// have real renewals to send, so a login that may fail for hours steps aside after each try.
func (r *Relay) pauseLogin(ctx context.Context, c call, reply *httplink.Reply, try int, patient bool) tokens.Next {
	pause, next := min(time.Second<<min(try, 4), maxLoginPause), tokens.TryAgain
	if patient {
		_, cause := loginRefusal(reply)
		r.Keeper.NoteLogin(c.owner, cause)
		if r.Keeper.CanStepAside(c.owner) {
			pause, next = maxLoginPause, tokens.StepAside
		}
	}
	ctx, cancel := wait.Within(ctx, r.Keeper.Stopping)
	defer cancel()
	if !wait.For(ctx, max(pause, min(reply.RetryAfter(), time.Minute))) {
		return tokens.GiveUp
	}
	return next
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
	reply := r.sendLogin(ctx, c, from, r.Keeper.Stopping.Done(), func() bool { return r.cannotWait(c.owner, from) })
	return cmp.Or(reply, failure(nil)), hopeless
}

// sendLogin returns nil if it stops waiting for a Vault that is down, because of cannotWait,
// which is asked again after wake. The login may yet be granted, and its token is then given back.
func (r *Relay) sendLogin(ctx context.Context, c call, from tokens.Login, wake <-chan struct{}, cannotWait func() bool) *httplink.Reply {
	var left atomic.Bool
	call := upstream.Start(r.Link.Monitor, func(ctx context.Context) *httplink.Reply {
		reply := r.forward(ctx, c.Request)
		if grant, ok := grantOf(reply); left.Swap(true) && ok {
			r.Keeper.Discard(grant.Value, from.Namespace)
		}
		return reply
	})
	// With nothing else to do, the reply is worth waiting for whatever Vault's health.
	for !call.Await(ctx) {
		changed, tasksChanged := r.Link.Changed(), r.Tasks.Changed()
		if (cannotWait() || r.Link.Doubts(call.Epoch) ||
			!wait.For(ctx, wait.Forever, call.Done, changed, tasksChanged, wake)) && !left.Swap(true) {
			call.Leave()
			return nil
		}
	}
	return call.Result
}

// cannotWait reports whether there is more to do for a login than to wait for a Vault that is down.
func (r *Relay) cannotWait(owner servicecache.Owner, from tokens.Login) bool {
	k := r.Keeper
	return k.DecideReplay(owner, from) == query.Serve || k.Stopping.Err() != nil || k.Stopped(owner) || r.inTheWay(owner)
}

func (r *Relay) inTheWay(owner servicecache.Owner) bool {
	return r.Keeper.CanStepAside(owner) && r.Keeper.HoldsUpOthers(owner)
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
