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
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// Consul's own bounds on a blocking query.
const (
	defaultWait = 5 * time.Minute
	maxWait     = 10 * time.Minute
)

// noToken is what Nomad's templates send, from 2.0.4, where they sent none.
const noToken = "invalid-token"

// templateQuery sends a template's query through the gate.
func (r *Relay) templateQuery(w http.ResponseWriter, in *http.Request, label servicecache.Label, owner servicecache.Owner) {
	if !r.Tasks.Protects(owner) && !r.Tasks.Replaying() {
		r.proxy.ServeHTTP(w, in)
		return
	}
	// Consul would do the same, but not in an outage.
	if clean := cleanPath(in.URL.Path); clean != in.URL.Path {
		http.Redirect(w, in, (&url.URL{Path: clean, RawQuery: in.URL.RawQuery}).String(), http.StatusMovedPermanently)
		return
	}
	request, err := r.Link.Read(in)
	if err != nil {
		failure(err).Write(w)
		return
	}
	q := r.query(owner, label, in.URL.Path, request)
	if label.Func == "datacenters" && label.Arg != "" {
		r.checkDatacenter(in.Context(), q).Write(w)
		return
	}
	gate.Resolve(in.Context(), r.Gate, q).Write(w)
}

func (r *Relay) query(owner servicecache.Owner, label servicecache.Label, path string, request httplink.Request) *gate.Query[*httplink.Reply] {
	params, header := request.URL.Query(), request.Header
	name := func(credential string) servicecache.Digest {
		return servicecache.Sum(credential, path, without(params, "index", "wait", "stale"), header.Get("X-Consul-Namespace"), header.Get("X-Consul-Partition"))
	}
	// The same query under another token, or under none, is another query. A
	// task's own are found under the task, whichever token it has by now.
	withToken := name(header.Get("X-Consul-Token") + "\n" + header.Get("Authorization"))
	q := &gate.Query[*httplink.Reply]{
		Upstream:  r.Link.Monitor,
		Owner:     owner,
		Digest:    withToken,
		Label:     label,
		HasLeader: true,
		Harmless:  true,
		Replay:    replay,
		Failure:   func() *httplink.Reply { return failure(nil) },
	}
	if owner != shared {
		q.Digest = name("")
	} else if header.Get("X-Consul-Token") == noToken {
		q.Digest = name("\n" + header.Get("Authorization"))
	}
	if q.Digest != withToken {
		// An earlier Holdover may have kept it under the token alone.
		r.Gate.Inherit(q.Key(), servicecache.Key{Upstream: r.Link.String(), Query: withToken}, r.Link.Monitor)
	}
	if q.MinIndex, _ = strconv.ParseUint(params.Get("index"), 10, 64); q.MinIndex > 0 {
		wait, _ := time.ParseDuration(params.Get("wait"))
		q.Wait = min(cmp.Or(max(wait, 0), defaultWait), maxWait)
	}
	q.Fetch = func(ctx context.Context, mode gate.Mode) (reply *httplink.Reply, _ gate.Result) {
		var err error
		if request := inMode(request, mode); q.MinIndex > 0 {
			reply, err = r.watches.send(ctx, withToken, request, q.Wait)
		} else {
			reply, err = r.Link.Send(ctx, request) // a first render shares nothing
		}
		result := judge(path, reply, err)
		if err != nil {
			reply = failure(err)
		}
		return reply, result
	}
	return q
}

func cleanPath(p string) string {
	if strings.HasSuffix(p, "/") {
		return path.Clean(p) + "/"
	}
	return path.Clean(p)
}

func inMode(request httplink.Request, mode gate.Mode) httplink.Request {
	target, params := *request.URL, request.URL.Query()
	switch mode {
	case gate.AsAsked:
		request.Blocks = params.Has("index")
	case gate.Immediate, gate.Beside:
		target.RawQuery, request.Aside = without(params, "index"), mode == gate.Beside
	case gate.FromLeader:
		target.RawQuery = without(params, "index", "stale")
	}
	request.URL = &target
	return request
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
