package vault

import (
	"context"
	"net/http"
	"strings"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

func (c call) preflight() bool { return strings.HasPrefix(c.path, preflightPrefix) }

func (c call) list() bool { return c.Method == "LIST" || strings.Contains(c.URL.RawQuery, "list=true") }

func (r *Relay) key(c call, method, path, query string, body []byte) servicecache.Key {
	digest := servicecache.Sum(c.Header.Get("X-Vault-Namespace"), c.Header.Get("X-Vault-Wrap-Ttl"), method, path, query, string(body))
	return servicecache.Key{Owner: c.owner, Upstream: r.Link.String(), Query: digest}
}

// resolved is a reply on its way back from the gate.
type resolved struct {
	*httplink.Reply
	replayed bool
	failed   bool // it is an error, and no verdict on the query
}

// templateQuery sends a template's request through the gate.
func (r *Relay) templateQuery(ctx context.Context, c call) *httplink.Reply {
	if c.preflight() {
		defer r.expectWrite(ctx, c)
		return r.preflight(ctx, c)
	}
	c.pkiCert, c.twin = r.issuer(c)
	q := r.query(c)
	key := q.Key()
	if c.pkiCert {
		r.claimCertificate(c, key, q.Label)
	}
	got := gate.Resolve(ctx, r.Gate, q)
	if c.write() && !c.pkiCert && busy(got.Reply) {
		r.announceWrite(c.owner, c.path) // its client sends it again, with no preflight
	}
	r.replays.pace(ctx, key, got.replayed)
	if q.Harmless && !got.failed {
		r.polls.expect(key, c.list(), got.Reply)
	}
	return got.Reply
}

func (r *Relay) query(c call) *gate.Query[resolved] {
	method := c.Method
	if c.pkiCert && c.twin {
		method += " pkiCert"
	}
	key := r.key(c, method, c.path, c.URL.RawQuery, c.Body)
	q := &gate.Query[resolved]{
		Upstream: r.Link.Monitor,
		Owner:    c.owner,
		Digest:   key.Query,
		Harmless: r.harmless(c, key),
		Replay: func(a servicecache.Answer) (resolved, bool) {
			return resolved{Reply: r.replay(c, a), replayed: true}, r.usable(c, a)
		},
		Failure: func() resolved { return resolved{Reply: failure(nil), failed: true} },
	}
	switch {
	case c.preflight():
	case c.list():
		q.Label = templates.Label("secrets", c.path)
	default:
		q.Label = templates.Label("secret", c.path)
	}
	if r.polls.due(key) {
		q.Wait = pollWait
	}
	c.Once = !q.Harmless
	q.Fetch = func(ctx context.Context, _ gate.Mode) (resolved, gate.Result) {
		if t, ok := r.Keeper.Token(c.owner); ok && t.Value != c.token && q.Wait > 0 {
			return q.Failure(), gate.Result{Verdict: gate.Moot} // its runner has been replaced
		}
		c := r.underLiveToken(c, key)
		if since, changed := r.withheld(c, key, q.Harmless); since != 0 {
			return q.Failure(), gate.Result{Verdict: gate.Withheld, Since: since, Changed: changed}
		}
		if !q.Harmless {
			if reply, result, kept := r.keepAlive(ctx, c, key); kept {
				return resolved{Reply: reply, failed: result.Verdict == gate.Failed}, result
			}
		}
		reply, err := r.send(ctx, c.Request)
		result := r.judge(c, reply, err)
		if err != nil {
			reply = failure(err)
		}
		if result.Verdict == gate.Answered {
			r.purged.restore(r.Cache, c.owner)
		}
		return resolved{Reply: reply, failed: result.Verdict == gate.Failed}, result
	}
	return q
}

// harmless reports whether a request only reads. A GET of any engine but KV may
// mint a credential. KV version 2 has no preflight under the path that is read.
func (r *Relay) harmless(c call, key servicecache.Key) bool {
	if c.preflight() || c.list() {
		return true
	}
	entry, _ := r.Cache.Get(key)
	engine := r.mountType(c)
	return c.Method == http.MethodGet && (engine == "" || engine == "kv") && entry.Lease == "" && c.Header.Get("X-Vault-Wrap-Ttl") == ""
}

// underLiveToken moves a request from a token that has died and been replaced to
// the new one, unless the cache can answer it. Nomad gives a task's templates
// their new token only once they have rendered, which they otherwise never would.
func (r *Relay) underLiveToken(c call, key servicecache.Key) call {
	t, _ := r.Keeper.Token(c.owner)
	if !t.ReplacedDead || t.Value == c.token {
		return c
	}
	if entry, _ := r.Cache.Get(key); r.usable(c, entry.Answer) && r.Gate.StandsBy(key, r.Clock.Now()) {
		return c
	}
	c.token, c.Header = t.Value, c.Header.Clone()
	c.Header.Set("X-Vault-Token", t.Value)
	return c
}

// withheld returns since when a request has been kept from Vault, or zero to let
// it go. Two kinds are: those under a token that is dead, whose 403 would evict,
// and while a token waits for its turn, those that would replace a credential
// which may well be alive.
func (r *Relay) withheld(c call, key servicecache.Key, harmless bool) (since clock.Instant, changed <-chan struct{}) {
	t, _ := r.Keeper.Token(c.owner)
	_, cached := r.Cache.Get(key)
	if cached && t.ReplacedDead && t.Value != c.token {
		return r.Clock.Now(), nil // for a moment, the task's templates still run on the old one
	}
	since, changed = r.Keeper.Deferred(c.owner, c.token)
	if since != 0 && (harmless || !cached) && !r.Keeper.Lapsed(c.owner) {
		return 0, nil
	}
	return since, changed
}
