package vault

import (
	"context"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	// pkiCertDue is the part of its life after which pkiCert rejects a
	// certificate, with an error that uses up the template's retries.
	pkiCertDue = 0.899
	// nearlyDue is just before a template would replace a credential anyway.
	nearlyDue = 0.8
	// standInLease makes a template go by lease_duration, not by the dates in data.
	standInLease = `"holdover"`
)

// showsLease reports whether a task may print a lease's duration, so that changing it
// in a reply would change the rendered file.
func (r *Relay) showsLease(owner servicecache.Owner) bool {
	task, files := r.Workloads(owner.AllocID).Task(owner.Task), r.filesOf(owner)
	return task.Templates.ShowsLease || slices.ContainsFunc(task.Sources, func(source string) bool { return templates.ShowsLease(files.Text(source)) })
}

// FromCache implements gate.Request. It rules out the answers that a template would take for an error.
func (q *request) FromCache(a servicecache.Answer) (_ resolved, usable bool) {
	reply := &httplink.Reply{Status: a.Status, Header: jsonHeader, Body: a.Body}
	s, _ := parse(reply)
	if cert := s.issued(); cert != nil && q.pkiCert && used(cert) >= pkiCertDue {
		return resolved{}, false
	}
	// The task has this version, and a template fails on one whose time has passed.
	if at, scheduled := s.deletion(); scheduled && time.Until(at) < time.Second {
		reply.Body = deletionTime.ReplaceAll(a.Body, []byte(`"deletion_time":""`))
	}
	if q.spec.Shape.Lease > 0 && a.Status == http.StatusOK {
		reply = q.withReplayLease(reply, s, q.Clock.Left(a.Expires.Add(-a.Poll), a.Expires))
	}
	return resolved{reply, true}, true
}

var deletionTime = regexp.MustCompile(`"deletion_time":\s*"\d{4}-[^"]*"`)

// withReplayLease gives a cached answer the lease that makes the template ask again at
// the right time. Its data is not touched.
func (q *request) withReplayLease(reply *httplink.Reply, s secret, left time.Duration) *httplink.Reply {
	// A short lease gets the real answer soon after recovery. A renewable one
	// must equal what local renewals grant, or the template spins.
	lease, standIn := tokens.LocalLease, false
	cert := s.issued()
	switch rotates, _ := s.rotation(); {
	case s.Renewable:
	case s.LeaseID != "" && float64(left) > (1-nearlyDue)*float64(s.lease()):
		lease = max(left, lease) // asking sooner would mint a new credential for nothing
	case s.LeaseID != "":
	case cert != nil && q.write() && used(cert) < nearlyDue:
		return reply
	case cert != nil || rotates:
		standIn = true
	case s.LeaseDuration > 0:
		lease = min(lease, s.lease())
	}
	return withLease(reply, lease, standIn)
}

// withLease returns a reply with another lease_duration.
func withLease(reply *httplink.Reply, lease time.Duration, standIn bool) *httplink.Reply {
	var fields map[string]json.RawMessage
	if json.Unmarshal(reply.Body, &fields) != nil || fields == nil {
		return reply
	}
	if standIn {
		fields["lease_id"] = json.RawMessage(standInLease)
	}
	fields["lease_duration"] = strconv.AppendInt(nil, seconds(lease), 10)
	return jsonReply(reply.Status, fields)
}

// lastSecond remembers the keys that were replayed in this second. A template
// drops the second of two results within one second of the wall clock, and so
// could miss the fresh credential that follows a replayed one.
type lastSecond struct {
	mu     sync.Mutex
	second int64
	keys   map[servicecache.Key]bool
}

func (l *lastSecond) pace(ctx context.Context, key servicecache.Key, replayed bool) {
	// The template reads its clock a little after we read ours.
	const lag = 100 * time.Millisecond
	now, pause := time.Now(), time.Duration(0)
	l.mu.Lock()
	switch {
	case replayed:
		if now.Unix() > l.second || now.Unix() < l.second-1 {
			l.keys = map[servicecache.Key]bool{}
		}
		l.second, l.keys[key] = now.Add(lag).Unix(), true
	case l.keys[key]:
		pause = time.Unix(l.second+1, 0).Sub(now)
	}
	l.mu.Unlock()
	if pause > 0 {
		wait.For(ctx, min(pause, time.Second+lag))
	}
}
