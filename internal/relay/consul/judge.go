package consul

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// keptHeaders are replayed as recorded. An index of our own invention would be
// sent to Consul later, and hide real changes.
var keptHeaders = []string{"Content-Type", "X-Consul-Index", "X-Consul-Knownleader", "X-Consul-Lastcontact"}

// judge reads Consul's reply.
func judge(path string, reply *httplink.Reply, err error) gate.Result {
	failed := gate.Result{Verdict: query.Failed, Cause: httplink.Cause(reply, err)}
	if errors.Is(err, httplink.ErrTooLarge) {
		failed.Cause = "the reply is too large"
	}
	if err != nil {
		return failed
	}
	// Consul's API sends no pages; balancers do.
	page := reply.Status/100 != 3 && strings.HasPrefix(reply.Header.Get("Content-Type"), "text/html")
	index, _ := strconv.ParseUint(reply.Header.Get("X-Consul-Index"), 10, 64)
	noSuchKey := reply.Status == http.StatusNotFound && index > 0 && strings.HasPrefix(path, "/v1/kv/")
	switch {
	case page || reply.Busy():
		return failed
	case reply.Status == http.StatusForbidden:
		return gate.Result{Verdict: query.Denied, Cause: "permission denied"}
	case reply.Status/100 == 3:
		return gate.Result{Verdict: query.Expected} // its client follows it
	case !noSuchKey && (reply.Status != http.StatusOK || !json.Valid(reply.Body)):
		return failed
	}

	answer := &servicecache.Answer{
		Status: reply.Status, Body: reply.Body, Index: index, Content: content(path, reply.Body),
		Filtered:   reply.Header.Get("X-Consul-Results-Filtered-By-Acls") == "true",
		Perishable: strings.HasPrefix(path, "/v1/agent/connect/ca/"),
	}
	if index == 0 {
		answer.Poll = 2 * maxWait // it cannot be watched, and is asked again at least before each watch
	}
	switch string(bytes.TrimSpace(reply.Body)) {
	case "", "[]", "{}", "null":
		answer.Empty = true
	}
	for _, name := range keptHeaders {
		if value := reply.Header.Get(name); value != "" {
			answer.Header = append(answer.Header, name, value)
		}
	}
	if reply.Header.Get("X-Consul-Knownleader") == "false" && namesLeader(path) {
		return gate.Result{Verdict: query.Leaderless, Answer: answer}
	}
	return gate.Result{Verdict: query.Answered, Answer: answer}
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

// FromCache implements gate.Request. It is the reverse of judge.
func (*request) FromCache(a servicecache.Answer) (_ *httplink.Reply, usable bool) {
	reply := &httplink.Reply{Status: a.Status, Header: http.Header{}, Body: a.Body}
	for i := 0; i+1 < len(a.Header); i += 2 {
		reply.Header.Set(a.Header[i], a.Header[i+1])
	}
	if a.Index > 0 {
		reply.Header.Set("X-Consul-Index", strconv.FormatUint(a.Index, 10))
	}
	return reply, true
}
