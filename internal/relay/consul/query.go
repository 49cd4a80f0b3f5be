package consul

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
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

const localTimeout = 2 * time.Second

// keptHeaders are replayed as recorded. An index of our own invention would be
// sent to Consul later, and hide real changes.
var keptHeaders = []string{"Content-Type", "X-Consul-Index", "X-Consul-Knownleader", "X-Consul-Lastcontact"}

func (r *Relay) query(w http.ResponseWriter, in *http.Request, label servicecache.Label, owner servicecache.Owner) {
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
		fail(w, err)
		return
	}
	if reply := r.askLocalAgent(in, request); reply != nil {
		reply.Write(w)
		return
	}
	params := in.URL.Query()
	credential := ""
	if owner == shared {
		// The same query under another token, or under none, is another query.
		credential = in.Header.Get("X-Consul-Token") + "\n" + in.Header.Get("Authorization")
	}

	var reply *httplink.Reply
	q := &gate.Query{
		Upstream: r.Link.Monitor,
		Owner:    owner,
		Label:    label,
		Digest: servicecache.Sum(credential, in.URL.Path, without(params, "index", "wait", "stale"),
			in.Header.Get("X-Consul-Namespace"), in.Header.Get("X-Consul-Partition")),
		Wait:      defaultWait,
		HasLeader: true,
		Fetch: func(ctx context.Context, mode gate.Mode) gate.Result {
			reply, err = inMode(request, params, mode).Send(ctx, r.Link.Traffic)
			return judge(in.URL.Path, reply, err)
		},
	}
	q.MinIndex, _ = strconv.ParseUint(params.Get("index"), 10, 64)
	if wait, err := time.ParseDuration(params.Get("wait")); err == nil && wait > 0 {
		q.Wait = min(wait, maxWait)
	}

	switch source, cached := r.Gate.Resolve(in.Context(), q); {
	case source == gate.Cache:
		replay := httplink.Reply{Status: cached.Status, Header: http.Header{}, Body: cached.Body}
		for i := 0; i+1 < len(cached.Header); i += 2 {
			replay.Header.Set(cached.Header[i], cached.Header[i+1])
		}
		replay.Write(w)
	case source == gate.Upstream && reply != nil:
		reply.Write(w)
	default:
		fail(w, err)
	}
}

func cleanPath(p string) string {
	if strings.HasSuffix(p, "/") {
		return path.Clean(p) + "/"
	}
	return path.Clean(p)
}

// askLocalAgent gets agent/self from an agent that has only lost its servers.
// Nomad's own fingerprint is the same request, and must not be held.
func (r *Relay) askLocalAgent(in *http.Request, request httplink.Request) *httplink.Reply {
	if in.URL.Path != "/v1/agent/self" || r.Link.View().Up() {
		return nil
	}
	ctx, cancel := context.WithTimeout(in.Context(), localTimeout)
	defer cancel()
	if reply, err := request.Send(ctx, r.Link.Traffic); judge(in.URL.Path, reply, err).Verdict == gate.Answered {
		return reply
	}
	return nil
}

func inMode(request httplink.Request, params url.Values, mode gate.Mode) httplink.Request {
	target := *request.URL
	switch mode {
	case gate.Immediate:
		target.RawQuery = without(params, "index")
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

func judge(path string, reply *httplink.Reply, err error) gate.Result {
	if errors.Is(err, httplink.ErrTooLarge) {
		return gate.Result{Verdict: gate.Unstorable}
	}
	if err != nil || reply.Status/100 != 3 && strings.HasPrefix(reply.Header.Get("Content-Type"), "text/html") {
		return gate.Result{Verdict: gate.Unreachable} // Consul's API sends no pages; balancers do
	}
	index, _ := strconv.ParseUint(reply.Header.Get("X-Consul-Index"), 10, 64)
	noSuchKey := reply.Status == http.StatusNotFound && index > 0 && strings.HasPrefix(path, "/v1/kv/")
	switch {
	case reply.Status == http.StatusForbidden:
		return gate.Result{Verdict: gate.Denied}
	case reply.Status != http.StatusOK && !noSuchKey:
		return gate.Result{Verdict: gate.Failed}
	case !noSuchKey && !json.Valid(reply.Body):
		return gate.Result{Verdict: gate.Unreachable}
	case reply.Header.Get("X-Consul-Knownleader") == "false" && namesLeader(path):
		return gate.Result{Verdict: gate.Unreachable}
	}

	answer := servicecache.Answer{Status: reply.Status, Body: reply.Body, Index: index, Content: content(path, reply.Body)}
	switch string(bytes.TrimSpace(reply.Body)) {
	case "", "[]", "{}", "null":
		answer.Empty = true
	}
	for _, name := range keptHeaders {
		if value := reply.Header.Get(name); value != "" {
			answer.Header = append(answer.Header, name, value)
		}
	}
	return gate.Result{Verdict: gate.Answered, Answer: answer}
}

// namesLeader reports whether a path's replies say truly that there is no leader.
// The agent's own never have one, nor do health queries since Consul 1.10 streams them.
func namesLeader(path string) bool {
	return strings.HasPrefix(path, "/v1/kv/") || strings.HasPrefix(path, "/v1/catalog/")
}

// content leaves out the agent's statistics, which change at every request.
func content(path string, body []byte) servicecache.Digest {
	var self struct{ Config json.RawMessage }
	if path == "/v1/agent/self" && json.Unmarshal(body, &self) == nil {
		body = self.Config
	}
	return servicecache.Sum(body)
}
