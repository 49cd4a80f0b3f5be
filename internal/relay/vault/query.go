package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// preflightPrefix is where a template asks what is mounted at a path.
const preflightPrefix = "sys/internal/ui/mounts/"

// singleUse are the engines whose reads give something new each time, or
// something that is not ours to keep.
var singleUse = []string{"transit", "totp", "transform"}

func (c call) preflight() bool { return strings.HasPrefix(c.path, preflightPrefix) }

func (c call) list() bool { return c.Method == "LIST" || strings.Contains(c.URL.RawQuery, "list=true") }

func (r *Relay) key(c call, method, path, query string, body []byte) servicecache.Key {
	digest := servicecache.Sum(c.Header.Get("X-Vault-Namespace"), c.Header.Get("X-Vault-Wrap-Ttl"), method, path, query, string(body))
	return servicecache.Key{Owner: c.owner, Upstream: r.Link.String(), Query: digest}
}

func (r *Relay) query(ctx context.Context, c call) *httplink.Reply {
	var reply *httplink.Reply
	var err error
	key := r.key(c, c.Method, c.path, c.URL.RawQuery, c.Body)
	q := &gate.Query{
		Upstream: r.Link.Monitor,
		Owner:    c.owner,
		Digest:   key.Query,
		// Even a GET can mint credentials. If Nomad asks again, that is held.
		Once:     !c.preflight(),
		Usable:   func(a servicecache.Answer) bool { return r.usable(c, a) },
		Deferred: func() (clock.Instant, <-chan struct{}) { return r.deferred(c, key) },
		Fetch: func(ctx context.Context, _ gate.Mode) gate.Result {
			reply, err = r.sendVia(ctx, c.Request, r.transport(c))
			return r.judge(c, reply, err)
		},
	}
	switch {
	case c.preflight():
		if r.readWithoutPreflight(c, key) {
			return ownError(http.StatusNotFound, unreachable)
		}
		// After a failed preflight a template reads the wrong path for good.
		q.Patience = cmp.Or(r.Keeper.Patience, math.MaxInt64)
	case c.list():
		q.Label = templates.Label("secrets", c.path)
	default:
		q.Label = templates.Label("secret", c.path)
	}

	source, cached := r.Gate.Resolve(ctx, q)
	if !c.preflight() {
		r.replays.pace(ctx, key, source == gate.Cache)
	}
	switch {
	case source == gate.Cache:
		return r.replay(c, cached)
	case source == gate.Upstream && reply != nil:
		return reply
	}
	return failure(err)
}

// transport picks the way for a query. A read of any engine but KV may mint a
// credential. KV version 2 has no preflight under the path that is read.
func (r *Relay) transport(c call) http.RoundTripper {
	if c.Method != http.MethodGet || c.preflight() || c.list() {
		return r.Link.Traffic
	}
	if engine := r.mountType(c); (engine == "" || engine == "kv") && c.Header.Get("X-Vault-Wrap-Ttl") == "" {
		return r.Link.Traffic
	}
	return noRepeat{r.Link.Traffic}
}

// deferred adds one case to the Keeper's: for a moment after a dead token is
// replaced, the task's templates still run on it.
func (r *Relay) deferred(c call, key servicecache.Key) (clock.Instant, <-chan struct{}) {
	if t, _ := r.Keeper.Token(c.owner); t.ReplacedDead && t.Value != c.token {
		if _, cached := r.Cache.Get(key); cached {
			return r.Clock.Now(), nil
		}
	}
	return r.Keeper.Deferred(c.owner, c.token)
}

// readWithoutPreflight reports whether Vault is down, and used to refuse this
// preflight yet answer the read behind it. Holding it would block that read.
func (r *Relay) readWithoutPreflight(c call, key servicecache.Key) bool {
	if _, cached := r.Cache.Get(key); cached || !r.Link.View().Down() {
		return false
	}
	_, cached := r.Cache.Get(r.key(c, http.MethodGet, strings.TrimPrefix(c.path, preflightPrefix), "", nil))
	return cached
}

func (r *Relay) judge(c call, reply *httplink.Reply, err error) gate.Result {
	if errors.Is(err, httplink.ErrTooLarge) {
		return gate.Result{Verdict: gate.Unstorable}
	}
	if err != nil {
		return gate.Result{Verdict: gate.Unreachable}
	}
	s, fromVault := parse(reply)
	emptyList := c.list() && reply.Status == http.StatusNotFound && len(s.Errors) == 0
	switch status := reply.Status; {
	case !fromVault:
		return gate.Result{Verdict: gate.Unreachable}
	case status == http.StatusOK || emptyList:
	case status == http.StatusNoContent:
		return gate.Result{Verdict: gate.Unstorable}
	case status == http.StatusBadRequest && strings.Contains(strings.Join(s.Errors, " "), "dial tcp"):
		return gate.Result{Verdict: gate.Failed} // an engine's own backend is down
	case status == http.StatusBadRequest || status == http.StatusForbidden || status == http.StatusNotFound:
		return gate.Result{Verdict: gate.Denied}
	default:
		return gate.Result{Verdict: gate.Failed}
	}
	if !r.replayable(c, s) {
		return gate.Result{Verdict: gate.Unstorable}
	}

	answer := servicecache.Answer{
		Status: reply.Status, Body: reply.Body, Empty: emptyList, Lease: s.LeaseID,
		Content: servicecache.Sum([]byte(s.LeaseID), s.Data),
	}
	if cert := s.issued(); cert != nil {
		answer.Expires = r.Clock.Now().Add(time.Until(cert.NotAfter))
	} else if s.LeaseID != "" {
		answer.Expires = r.Clock.Now().Add(s.lease())
	}
	return gate.Result{Verdict: gate.Answered, Answer: answer}
}

// replayable is the allow-list: preflights, reads, lists, and certificates.
func (r *Relay) replayable(c call, s secret) bool {
	if s.Auth != nil || s.WrapInfo != nil || c.Header.Get("X-Vault-Wrap-Ttl") != "" || strings.HasPrefix(c.path, "sys/wrapping/") {
		return false
	}
	if c.preflight() || c.list() {
		return true
	}
	engine := s.MountType
	if engine == "" {
		engine = r.mountType(c) // older versions of Vault do not say
	}
	if c.Method == http.MethodGet {
		mount, _, _ := strings.Cut(c.path, "/")
		return !slices.Contains(singleUse, cmp.Or(engine, mount))
	}
	issues := strings.Contains(c.path, "/issue/") || strings.Contains(c.path, "/sign/")
	return c.write() && issues && (engine == "pki" || engine == "") && s.issued() != nil
}

// mountType is what the preflight for the call's path said, if there was one.
func (r *Relay) mountType(c call) string {
	entry, _ := r.Cache.Get(r.key(c, http.MethodGet, preflightPrefix+c.path, "", nil))
	var preflight struct{ Data struct{ Type string } }
	_ = json.Unmarshal(entry.Body, &preflight) // with no entry, it is unknown
	return preflight.Data.Type
}
