package vault

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

const (
	// pollWait is how long a poll waits here, as a blocking query does at its upstream.
	// Vault has none. But a template that polls has its answer already, so it loses
	// nothing by waiting, and then gets a change the moment that there is one.
	pollWait = 5 * time.Minute
	// earlyLease brings a template that reads KV straight back, where its own lease could
	// be weeks. An override can then reach it, and we learn when it has stopped asking.
	// Vault is asked no sooner for that.
	earlyLease = 2 * time.Second
)

// request is a template's, and a gate.Request.
type request struct {
	*Relay
	call
	spec gate.Spec
	// engine is what its preflight said is mounted there, if there was one.
	engine  string
	pkiCert bool // it is from that function, and not from secret
}

// resolved is a reply on its way back from the gate.
type resolved struct {
	*httplink.Reply
	replayed bool
}

// templateQuery sends a template's request through the gate.
func (r *Relay) templateQuery(ctx context.Context, c call, send func(*httplink.Reply)) {
	r.Keeper.Saw(c.owner, c.token)
	q := r.describe(c)
	if q.pkiCert {
		r.claimCertificate(q)
	}
	gate.Park(ctx, r.Gate, q, func(got resolved) { send(q.finish(ctx, got)) })
}

// finish makes what the gate has given into the template's reply.
func (q *request) finish(ctx context.Context, got resolved) *httplink.Reply {
	if q.preflight() {
		return q.markSecretsWrite(q.call, got.Reply)
	}
	q.replays.pace(ctx, q.spec.Key, got.replayed)
	if s, _ := parse(got.Reply); q.spec.Shape.Early && got.Status == http.StatusOK && !s.perishable() && q.Tasks.Protects(q.owner) {
		return withLease(got.Reply, min(earlyLease, q.leaseOf(s)), false)
	}
	return got.Reply
}

// describe parses a request, once.
func (r *Relay) describe(c call) *request {
	q := &request{Relay: r}
	var twin bool
	c, q.pkiCert, twin = r.issuer(c)
	method := c.Method
	if q.pkiCert && twin {
		method += " pkiCert"
	}
	q.spec = gate.Spec{Key: r.key(c, method, c.path, c.URL.RawQuery, c.Body), Shape: query.Shape{Polls: true, Wait: pollWait}}
	switch shape := &q.spec.Shape; {
	case c.preflight():
		// After a failed preflight a template reads the wrong path for good. So even a
		// first render is held, for as long as its retries would last.
		shape.Prelude, q.spec.Label, q.spec.Patience = true, templates.Label("", strings.TrimPrefix(c.path, preflightPrefix)), r.preflightPatience()
	case c.list():
		q.spec.Label = templates.Label("secrets", c.path)
	default:
		q.spec.Label = templates.Label("secret", c.path)
		if !q.pkiCert {
			q.spec.After, q.engine = r.preflightOf(c)
		}
		last, _ := r.Cache.Get(q.spec.Key)
		// A GET of any engine but KV may mint a credential.
		shape.Effect = c.Method != http.MethodGet || q.engine != "" && q.engine != "kv" || last.Lease != "" || c.Header.Get("X-Vault-Wrap-Ttl") != ""
		if !r.showsLease(c.owner) {
			if shape.Lease, shape.Early = tokens.LocalLease, q.engine == "kv" && !shape.Effect; shape.Early {
				shape.Lease = earlyLease
			}
		}
	}
	t, _ := r.Keeper.Token(c.owner)
	q.spec.Delicate = r.Keeper.Habits().Hasty && t.New && t.Heard && t.Serial > 1
	c.Once = q.spec.Shape.Effect
	q.call = c
	return q
}

func (c call) list() bool { return c.Method == "LIST" || strings.Contains(c.URL.RawQuery, "list=true") }

func (r *Relay) key(c call, method, path, query string, body []byte) servicecache.Key {
	digest := servicecache.Sum(c.Header.Get("X-Vault-Namespace"), c.Header.Get("X-Vault-Wrap-Ttl"), method, path, query, string(body))
	return servicecache.Key{Owner: c.owner, Upstream: r.Link.String(), Query: digest}
}

// Describe implements gate.Request.
func (q *request) Describe() gate.Spec { return q.spec }

// Unavailable implements gate.Request.
func (q *request) Unavailable() resolved {
	if t := q.Tasks.Alloc(q.owner.AllocID).Task(q.owner.Task); t != nil && t.Started && !t.Policy.Exit {
		return resolved{Reply: ownError(statusFinal, unreachable)} // a roll call, which Vault's client must not repeat
	}
	return resolved{Reply: failure(nil)}
}

// Fetch implements gate.Request.
func (q *request) Fetch(ctx context.Context, try gate.Try) (resolved, gate.Result) {
	if try.Direct {
		return resolved{Reply: q.forward(ctx, q.Request)}, gate.Result{}
	}
	c := q.withTokenInUse(q.call)
	if q.spec.Shape.Effect {
		if reply, result, kept := q.keepAlive(ctx, c, try); kept {
			return resolved{Reply: reply}, result
		}
	}
	reply, err := q.send(ctx, c.Request)
	result := q.judge(reply, err)
	if err != nil {
		reply = failure(err)
	}
	switch {
	case result.Verdict == query.Denied && reply.Status == http.StatusForbidden && !q.tokenIsFine(ctx, c, reply, try):
		result = gate.Result{Verdict: query.Failed} // no verdict on what its next token may read
	case result.Verdict == query.Denied && c.preflight():
		result = q.refusedPreflight(ctx, reply, try)
	case result.Verdict == query.Answered && !c.preflight():
		q.purged.restore(q.Gate, c.owner)
	}
	return resolved{Reply: reply}, result
}

// withTokenInUse moves a request from a token that has been replaced to the new one.
// Nomad gives a task's templates their new token only once they have rendered, which
// they otherwise never would.
func (r *Relay) withTokenInUse(c call) call {
	if token := r.Keeper.InUse(c.owner, c.token); token != c.token {
		c.token, c.Header = token, c.Header.Clone()
		c.Header.Set("X-Vault-Token", token)
	}
	return c
}

// tokenIsFine tells a 403 for the path from one for the token. Only Vault's newer
// versions say which, so a running task's first denial is always checked.
func (q *request) tokenIsFine(ctx context.Context, c call, reply *httplink.Reply, try gate.Try) bool {
	if s, _ := parse(reply); !s.says("invalid token") && (try.Denied || !q.Tasks.Standing(c.owner, q.spec.Label).Started) {
		return true
	}
	return q.Keeper.Check(ctx, c.owner, c.token, q.renewOwn)
}
