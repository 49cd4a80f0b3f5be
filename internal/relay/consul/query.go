package consul

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// Consul's own bounds on a blocking query.
const (
	defaultWait = 5 * time.Minute
	maxWait     = 10 * time.Minute
)

// NoToken is what Nomad's templates send, from 2.0.4, where they sent none.
const NoToken = "invalid-token"

// request is a template's, and a gate.Request.
type request struct {
	*Relay
	sent httplink.Request
	path string
	spec gate.Spec
}

// templateQuery sends a template's query through the gate.
func (r *Relay) templateQuery(w http.ResponseWriter, in *http.Request, label servicecache.Label, owner servicecache.Owner) {
	// Consul would do the same, but not in an outage.
	if clean := cleanPath(in.URL.Path); clean != in.URL.Path {
		http.Redirect(w, in, (&url.URL{Path: clean, RawQuery: in.URL.RawQuery}).String(), http.StatusMovedPermanently)
		return
	}
	sent, err := r.Link.Read(in)
	if err != nil {
		failure(err).Write(w)
		return
	}
	q := r.describe(owner, label, in.URL.Path, sent)
	if q.checksDatacenter() && r.Link.View().Down() && !r.Gate.Servable(q.spec.Key) {
		failure(nil).Write(w) // it was not last seen to work
		return
	}
	r.parked.Answer(w, in, func(ctx context.Context, send func(*httplink.Reply)) { gate.Park(ctx, r.Gate, q, send) })
}

// describe parses a request, once.
func (r *Relay) describe(owner servicecache.Owner, label servicecache.Label, path string, sent httplink.Request) *request {
	// A task's own queries are found under the task, whichever token it has by now. The
	// same shared query under another token, or under none, is another query.
	params, credential := sent.URL.Query(), ""
	if token := sent.Header.Get("X-Consul-Token"); owner == shared {
		if token == NoToken {
			token = ""
		}
		credential = token + "\n" + sent.Header.Get("Authorization")
	}
	wait, _ := time.ParseDuration(params.Get("wait"))
	spec := gate.Spec{
		Key:   servicecache.Key{Owner: owner, Upstream: r.Link.String(), Query: Digest(credential, path, params, sent.Header)},
		Label: label, Shape: query.Shape{HasLeader: true, Wait: min(cmp.Or(max(wait, 0), defaultWait), maxWait)},
	}
	spec.Index, _ = strconv.ParseUint(params.Get("index"), 10, 64)
	return &request{r, sent, path, spec}
}

// Digest names a query by all that can change its answer.
func Digest(credential, path string, params url.Values, header http.Header) servicecache.Digest {
	return servicecache.Sum(credential, path, without(params, "index", "wait", "stale"), header.Get("X-Consul-Namespace"), header.Get("X-Consul-Partition"))
}

// Describe implements gate.Request.
func (q *request) Describe() gate.Spec { return q.spec }

// Unavailable implements gate.Request.
func (q *request) Unavailable() *httplink.Reply { return failure(nil) }

// Fetch implements gate.Request.
func (q *request) Fetch(ctx context.Context, try gate.Try) (*httplink.Reply, gate.Result) {
	reply, err := q.Link.Send(ctx, q.asTried(try))
	result := judge(q.path, reply, err)
	if err != nil {
		reply = failure(err)
	}
	if q.checksDatacenter() && (result.Verdict == query.Failed || result.Verdict == query.Denied) && q.isOthersFailure(ctx, try) {
		result = gate.Result{Verdict: query.Expected}
	}
	return reply, result
}

func (q *request) asTried(try gate.Try) httplink.Request {
	sent, target, params := q.sent, *q.sent.URL, q.sent.URL.Query()
	params.Del("index")
	switch try.Mode {
	case query.Block:
		params.Set("index", strconv.FormatUint(try.Index, 10))
	case query.FromLeader:
		params.Del("stale")
	}
	target.RawQuery = params.Encode()
	sent.URL, sent.Blocks, sent.Aside = &target, try.Mode == query.Block, try.Mode == query.Beside
	return sent
}

func cleanPath(p string) string {
	if strings.HasSuffix(p, "/") {
		return path.Clean(p) + "/"
	}
	return path.Clean(p)
}

func without(params url.Values, names ...string) string {
	rest := url.Values{}
	for name, values := range params {
		rest[name] = values
	}
	for _, name := range names {
		rest.Del(name)
	}
	return rest.Encode()
}
