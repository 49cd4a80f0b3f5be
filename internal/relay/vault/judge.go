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
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// singleUse are the engines whose reads give something new each time, or
// something that is not ours to keep.
var singleUse = []string{"transit", "totp", "transform"}

// judge reads Vault's reply.
func (r *Relay) judge(c call, reply *httplink.Reply, err error) gate.Result {
	if errors.Is(err, httplink.ErrTooLarge) {
		return gate.Result{Verdict: gate.Unstorable}
	}
	if errors.Is(err, errRedirect) {
		return gate.Result{Verdict: gate.Rejected}
	}
	failed := gate.Result{Verdict: gate.Failed, Cause: httplink.Cause(reply, err)}
	if err != nil {
		return failed
	}
	failed.RetryAfter = reply.RetryAfter()
	s, fromVault := parse(reply)
	emptyList := c.list() && reply.Status == http.StatusNotFound && len(s.Errors) == 0
	switch status := reply.Status; {
	case !fromVault || busy(reply):
		return failed
	case status == http.StatusOK || emptyList:
	case status == http.StatusNoContent:
		return gate.Result{Verdict: gate.Unstorable}
	case status == http.StatusBadRequest && strings.Contains(strings.Join(s.Errors, " "), "dial tcp"):
		return failed // an engine's own backend is down
	case status == http.StatusForbidden && r.Keeper.Outlived(c.owner):
		return gate.Result{Verdict: gate.Rejected} // no verdict on what its next token may read
	case status == http.StatusBadRequest || status == http.StatusForbidden || status == http.StatusNotFound:
		return gate.Result{Verdict: gate.Denied}
	default:
		return gate.Result{Verdict: gate.Rejected}
	}
	if !r.replayable(c, s) {
		return gate.Result{Verdict: gate.Unstorable}
	}

	answer := &servicecache.Answer{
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

// busy adds Vault's own ways to say "later": a replica that is behind, and a
// standby that cannot serve.
func busy(reply *httplink.Reply) bool {
	return reply.Busy() || reply.Status == http.StatusPreconditionFailed || reply.Status >= 472
}
