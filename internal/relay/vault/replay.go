package vault

import (
	"context"
	"encoding/json"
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

func (r *Relay) templatesOf(c call) (use templates.Use) {
	if t := r.Tasks.Alloc(c.owner.AllocID).Task(c.owner.Task); t != nil {
		use = t.Templates
	}
	return use
}

// usable rules out the answers that a template would take for an error.
func (r *Relay) usable(c call, a servicecache.Answer) bool {
	s, _ := parse(&httplink.Reply{Body: a.Body})
	if _, due := s.rotation(); due {
		return false
	}
	cert := s.issued()
	return cert == nil || !c.pkiCert || used(cert) < pkiCertDue
}

// replay returns a cached answer, with the lease that makes the template ask
// again at the right time. Its data is never touched.
func (r *Relay) replay(c call, a servicecache.Answer) *httplink.Reply {
	reply := &httplink.Reply{Status: a.Status, Header: jsonHeader, Body: a.Body}
	s, _ := parse(reply)
	if c.preflight() || c.list() || r.templatesOf(c).ShowsLease {
		return reply
	}

	// A short lease gets the real answer soon after recovery. A renewable one
	// must equal what local renewals grant, or the template spins.
	lease, standIn := tokens.LocalLease, false
	cert, left := s.issued(), a.Expires.Sub(r.Clock.Now())
	switch rotates, _ := s.rotation(); {
	case s.Renewable:
	case s.LeaseID != "" && float64(left) > (1-nearlyDue)*float64(s.lease()):
		lease = max(left, lease) // asking sooner would mint a new credential for nothing
	case s.LeaseID != "":
	case cert != nil && c.write() && used(cert) < nearlyDue:
		return reply
	case cert != nil || rotates:
		standIn = true
	case s.LeaseDuration > 0:
		lease = min(lease, s.lease())
	}
	return withLease(a, lease, standIn)
}

// withLease returns an answer with another lease_duration.
func withLease(a servicecache.Answer, lease time.Duration, standIn bool) *httplink.Reply {
	var fields map[string]json.RawMessage
	if json.Unmarshal(a.Body, &fields) != nil || fields == nil {
		return &httplink.Reply{Status: a.Status, Header: jsonHeader, Body: a.Body}
	}
	if standIn {
		fields["lease_id"] = json.RawMessage(standInLease)
	}
	fields["lease_duration"] = strconv.AppendInt(nil, seconds(lease), 10)
	return jsonReply(a.Status, fields)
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
