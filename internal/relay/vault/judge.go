package vault

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// singleUse are the engines whose reads give something new each time, or
// something that is not ours to keep.
var singleUse = []string{"transit", "totp", "transform"}

// judge reads Vault's reply.
func (q *request) judge(reply *httplink.Reply, err error) gate.Result {
	if cause := failed(reply, err); cause != "" {
		return gate.Result{Verdict: query.Failed, Cause: cause}
	}
	s, _ := parse(reply)
	emptyList := q.list() && reply.Status == http.StatusNotFound && len(s.Errors) == 0
	deleted, scheduled := s.deletion()
	switch _, due := s.rotation(); {
	case reply.Status == http.StatusNotFound && !emptyList || reply.Status == http.StatusOK && scheduled && time.Until(deleted) <= 0:
		return gate.Result{Verdict: query.Denied, Cause: "deleted or missing"}
	case reply.Status == http.StatusForbidden && s.says("invalid token"):
		return gate.Result{Verdict: query.Denied, Cause: "its token has ended"}
	case reply.Status == http.StatusForbidden:
		return gate.Result{Verdict: query.Denied, Cause: "permission denied"}
	case reply.Status == http.StatusBadRequest:
		return gate.Result{Verdict: query.Denied, Cause: "HTTP 400"}
	case reply.Status != http.StatusOK && reply.Status != http.StatusNoContent && !emptyList:
		return gate.Result{Verdict: query.Failed, Cause: httplink.Cause(reply, nil)}
	case due:
		return gate.Result{Verdict: query.Failed, Cause: "its rotation is overdue"} // which a template takes for an error
	}

	now := q.Clock.Now()
	answer := &servicecache.Answer{
		Status: reply.Status, Body: reply.Body, Empty: emptyList, Lease: s.LeaseID, Poll: q.leaseOf(s), Perishable: s.perishable(),
		Content: servicecache.Sum([]byte(s.LeaseID), s.Data),
	}
	if s.Auth != nil || s.WrapInfo != nil {
		answer.Content = servicecache.Sum(reply.Body)
	}
	if cert := s.issued(); cert != nil {
		answer.Poll, answer.Expires = time.Until(cert.NotAfter), now.Add(time.Until(cert.NotAfter))
		answer.Certificate = true
	} else if s.LeaseID != "" {
		answer.Expires = now.Add(s.lease())
	}
	if scheduled {
		answer.Deleted = now.Add(time.Until(deleted))
	}
	return gate.Result{Verdict: query.Answered, Answer: answer, Private: !q.cacheable(reply, s)}
}

// failed returns why Vault has not judged a request, or nothing if it has.
func failed(reply *httplink.Reply, err error) (cause string) {
	switch {
	case errors.Is(err, httplink.ErrTooLarge):
		return "the reply is too large"
	case errors.Is(err, errRedirect):
		return "a redirect to an address that is not the active node's"
	case err != nil:
		return httplink.Cause(reply, err)
	}
	// With a 400, an engine says that its own backend is down.
	if s, fromVault := parse(reply); !fromVault || busy(reply) || reply.Status == http.StatusBadRequest && s.says("dial tcp") {
		return httplink.Cause(reply, nil)
	}
	return ""
}

// leaseOf is the time by which a template plans its next read.
func (r *Relay) leaseOf(s secret) time.Duration {
	return cmp.Or(s.rotatesIn(), s.lease(), r.DefaultLease)
}

// cacheable is the allow-list for the disk: preflights, reads, lists, and certificates.
func (q *request) cacheable(reply *httplink.Reply, s secret) bool {
	if reply.Status == http.StatusNoContent || s.Auth != nil || s.WrapInfo != nil ||
		q.Header.Get("X-Vault-Wrap-Ttl") != "" || strings.HasPrefix(q.path, "sys/wrapping/") {
		return false
	}
	if q.preflight() || q.list() {
		return true
	}
	engine := cmp.Or(s.MountType, q.engine) // older versions of Vault do not say
	if q.Method == http.MethodGet {
		mount, _, _ := strings.Cut(q.path, "/")
		return !slices.Contains(singleUse, cmp.Or(engine, mount))
	}
	issues := strings.Contains(q.path, "/issue/") || strings.Contains(q.path, "/sign/")
	return q.write() && issues && (engine == "pki" || engine == "") && s.issued() != nil
}

// busy adds Vault's own ways to say "later": a replica that is behind, and a
// standby that cannot serve.
func busy(reply *httplink.Reply) bool {
	return reply.Busy() || reply.Status == http.StatusPreconditionFailed || reply.Status >= 472
}
