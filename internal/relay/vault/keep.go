package vault

import (
	"context"
	"encoding/json"
	"net/http"
	"regexp"
	"time"

	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// keepAlive answers a request for a credential with the one that its task has,
// if Vault confirms that it is alive. ok is false if the request is to go to Vault.
//
// A template asks again when it is restored after an agent restart, and when a
// renewal has failed. Vault would mint a new credential each time, and the task
// would be restarted for nothing.
func (q *request) keepAlive(ctx context.Context, c call, try gate.Try) (_ *httplink.Reply, _ gate.Result, ok bool) {
	last := try.Last
	token, _ := q.Keeper.Token(c.owner)
	kept := &httplink.Reply{Status: last.Status, Header: jsonHeader, Body: last.Body}
	had, _ := parse(kept)
	// After a new login the process is new too, and the lease would die with the old token.
	restored := !try.Given && !token.New
	if last.Private || !restored && (!try.Stale || !had.Renewable) || !q.Tasks.Standing(c.owner, last.Label).Started {
		return nil, gate.Result{}, false
	}

	checks, left := q.checksOf(c, had), time.Duration(0)
	for _, check := range checks {
		reply, err := q.send(ctx, check.request)
		if cause := failed(reply, err); cause != "" {
			return failure(err), gate.Result{Verdict: query.Failed, Cause: cause}, true
		}
		now, _ := parse(reply)
		granted, alive := check.confirms(now)
		if reply.Status != http.StatusOK || !alive {
			return nil, gate.Result{}, false
		}
		left = max(left, granted)
	}
	if left > 0 {
		if last.Expires = q.Clock.Now().Add(left); q.spec.Shape.Lease > 0 {
			kept = withLease(kept, left, false)
		}
	}
	return kept, gate.Result{Verdict: query.Answered, Answer: &last.Answer}, len(checks) > 0
}

// pkiMount is what comes before the path that issues a certificate.
var pkiMount = regexp.MustCompile(`^(.+?)/(issuer/[^/]+/)?(issue|sign)/[^/]+$`)

// check asks after a credential. Only a reply that names that very credential confirms it.
type check struct {
	request  httplink.Request
	confirms func(secret) (left time.Duration, alive bool)
}

// checksOf returns what must all be confirmed for a credential to be kept, or nothing if
// it cannot be. A certificate can be revoked while its lease lives on, so it may need two.
func (r *Relay) checksOf(c call, had secret) (checks []check) {
	namespace, lease := c.Header.Get("X-Vault-Namespace"), jsonReply(0, leaseRenewal{had.LeaseID}).Body
	if cert := had.issued(); cert != nil {
		var issued struct {
			Serial string `json:"serial_number"`
		}
		mount := pkiMount.FindStringSubmatch(c.path)
		if json.Unmarshal(had.Data, &issued) != nil || issued.Serial == "" || mount == nil || !c.write() || used(cert) >= nearlyDue {
			return nil
		}
		checks = append(checks, check{r.asTask(c.token, namespace, http.MethodGet, mount[1]+"/cert/"+issued.Serial, nil), func(now secret) (time.Duration, bool) {
			var stored struct {
				Certificate string
				Revoked     *int64 `json:"revocation_time"`
			}
			err := json.Unmarshal(now.Data, &stored)
			return 0, err == nil && stored.Revoked != nil && *stored.Revoked == 0 && cert.Equal(firstCertificate(stored.Certificate))
		}})
	}
	switch {
	case had.Renewable:
		checks = append(checks, check{r.asTask(c.token, namespace, http.MethodPut, "sys/leases/renew", lease), func(now secret) (time.Duration, bool) {
			return now.lease(), now.LeaseID == had.LeaseID && now.lease() >= min(had.lease(), tokens.LeaseMargin)
		}})
	case had.LeaseID != "":
		checks = append(checks, check{r.asTask(c.token, namespace, http.MethodPut, "sys/leases/lookup", lease), func(now secret) (time.Duration, bool) {
			var found struct {
				ID  string
				TTL int64
			}
			err := json.Unmarshal(now.Data, &found)
			return time.Duration(found.TTL) * time.Second, err == nil && found.ID == had.LeaseID && float64(found.TTL) > (1-nearlyDue)*float64(had.LeaseDuration)
		}})
	}
	return checks
}

// asTask returns a request of our own, under a task's token.
func (r *Relay) asTask(token, namespace, method, path string, body []byte) httplink.Request {
	request := r.Link.Request(method, "/v1/"+path, "")
	request.Body = body
	request.Header.Set("X-Vault-Token", token)
	if namespace != "" {
		request.Header.Set("X-Vault-Namespace", namespace)
	}
	return request
}
