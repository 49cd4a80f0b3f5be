package vault

import (
	"context"
	"encoding/json"
	"net/http"
	"regexp"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// keepAlive answers a request for a credential with the one that its task has,
// if that is alive. ok is false if the request is to go to Vault.
//
// A template asks again when it is restored after an agent restart, and when a
// renewal has failed. Vault would mint a new credential each time, and the task
// would be restarted for nothing.
func (r *Relay) keepAlive(ctx context.Context, c call, key servicecache.Key) (_ *httplink.Reply, _ gate.Result, ok bool) {
	entry, cached := r.Cache.Get(key)
	token, _ := r.Keeper.Token(c.owner)
	had, _ := parse(&httplink.Reply{Body: entry.Body})
	// After a new login the process is new too, and the lease would die with the old token.
	restored := !entry.Delivered && !token.New
	if !cached || token.Value != c.token || !restored && (!entry.Stale() || !had.Renewable) || !r.Tasks.Standing(c.owner, entry.Label).Started {
		return nil, gate.Result{}, false
	}

	check, alive := r.checkOf(c, had)
	if alive == nil {
		return nil, gate.Result{}, false
	}
	reply, err := r.send(ctx, check)
	if result := r.judge(c, reply, err); result.Verdict == gate.Failed {
		return failure(err), result, true
	}
	now, _ := parse(reply)
	left, ok := alive(now)
	if !ok {
		return nil, gate.Result{}, false
	}
	kept := &httplink.Reply{Status: entry.Status, Header: jsonHeader, Body: entry.Body}
	if had.LeaseID != "" {
		entry.Expires = r.Clock.Now().Add(left)
		if r.Cache.Extend(c.owner, had.LeaseID, entry.Expires); !r.templatesOf(c).ShowsLease {
			kept = withLease(entry.Answer, left, false)
		}
	}
	return kept, gate.Result{Verdict: gate.Answered, Answer: new(entry.Answer)}, true
}

// pkiMount is what comes before the path that issues a certificate.
var pkiMount = regexp.MustCompile(`^(.+?)/(issuer/[^/]+/)?(issue|sign)/[^/]+$`)

// checkOf returns the request that asks after a credential, and how to read its
// reply. alive is nil if the credential is not worth keeping.
func (r *Relay) checkOf(c call, had secret) (check httplink.Request, alive func(secret) (left time.Duration, ok bool)) {
	var data struct {
		TTL     int64
		Serial  string `json:"serial_number"`
		Revoked int64  `json:"revocation_time"`
	}
	namespace, lease := c.Header.Get("X-Vault-Namespace"), jsonReply(0, leaseRenewal{had.LeaseID}).Body
	switch cert, mount := had.issued(), pkiMount.FindStringSubmatch(c.path); {
	case had.Renewable:
		return r.asTask(c.token, namespace, http.MethodPut, "sys/leases/renew", lease), func(now secret) (time.Duration, bool) {
			return now.lease(), now.LeaseID != "" && now.lease() >= min(had.lease(), tokens.LeaseMargin)
		}
	case had.LeaseID != "":
		return r.asTask(c.token, namespace, http.MethodPut, "sys/leases/lookup", lease), func(now secret) (time.Duration, bool) {
			_ = json.Unmarshal(now.Data, &data) // a refusal has no time left
			return time.Duration(data.TTL) * time.Second, float64(data.TTL) > (1-nearlyDue)*float64(had.LeaseDuration)
		}
	case cert != nil && c.write() && used(cert) < nearlyDue && mount != nil:
		_ = json.Unmarshal(had.Data, &data) // issued has read it
		return r.asTask(c.token, namespace, http.MethodGet, mount[1]+"/cert/"+data.Serial, nil), func(now secret) (time.Duration, bool) {
			_ = json.Unmarshal(now.Data, &data) // a role with no_store has no record, and so no revocation
			return 0, data.Revoked == 0
		}
	}
	return check, nil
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
