package sim

import (
	"fmt"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/query"
)

const (
	watchWait = 5 * time.Minute
	lease     = time.Minute
	// preflight is the key that a template reads before its first read of a secret.
	preflight = "preflight"
)

// upstream is Consul, Nomad or Vault, as it really is.
type upstream struct {
	link      link
	linkSince time.Duration
	calls     []*call
	keys      []*key
	index     uint64
	minted    int

	tokens                []*vaultToken
	roleLost, serversAway bool
}

func newUpstream() upstream { return upstream{link: linkOK, index: 1} }

type key struct {
	name string
	answer
	// While the link is lagging, followers have what was the previous answer when that began.
	previous, onFollower answer
	failing, denied      bool
}

// answer is a value, with all that the invariants need to know of it.
type answer struct {
	version int // it rises with each change
	index   uint64
	empty   bool
	// serial tells apart the credentials, or the overrides, of one version.
	serial   int
	override bool
	// made is when the upstream gave it, and deleted when it does or did delete it.
	made, deleted time.Duration
}

func (a answer) content() servicecache.Digest {
	return servicecache.Digest{1, byte(a.version), byte(a.version >> 8), byte(a.serial), byte(a.serial >> 8)}
}

func (a answer) String() string {
	switch {
	case a.override:
		return "override"
	case a.empty:
		return "nothing"
	case a.serial != 0:
		return fmt.Sprintf("v%d#%d", a.version, a.serial)
	}
	return fmt.Sprintf("v%d", a.version)
}

func (u *upstream) key(name string) *key {
	for _, k := range u.keys {
		if k.name == name {
			return k
		}
	}
	first := answer{version: 1, index: 1}
	u.keys = append(u.keys, &key{name: name, answer: first, previous: first, onFollower: first})
	return u.keys[len(u.keys)-1]
}

func (s *sim) alter(command, name string) {
	u := &s.upstream
	k := u.key(name)
	switch u.index++; {
	case command == "change", command == "delete" && s.Kind == Watch:
		k.previous, k.answer = k.answer, answer{version: k.version + 1, index: u.index, empty: command == "delete"}
	case command == "touch":
		k.index = u.index
	case command == "delete":
		k.deleted = s.now + 1
	case command == "delete-soon":
		if s.Kind == Early && k.deleted == 0 {
			k.deleted = s.now + 2*lease
		}
	default:
		k.failing, k.denied = command == "fail", command == "deny"
	}
	s.serveBlocked()
}

func (s *sim) heal() {
	s.upstream.roleLost, s.upstream.serversAway = false, false
	for _, k := range s.upstream.keys {
		if k.failing, k.denied = false, false; k.deleted != 0 {
			s.alter("change", k.name)
		}
	}
	s.setLink(linkOK)
}

// faulty reports whether anything keeps a key from being read as usual.
func (s *sim) faulty(name string) bool {
	u, k := &s.upstream, s.upstream.key(name)
	return u.link != linkOK || u.roleLost || u.serversAway || k.failing || k.denied || k.deleted != 0
}

// read is a template's query, as the upstream gets it.
type read struct {
	key   string
	mode  query.Mode
	index uint64
	token *vaultToken // nil if none is needed
}

// response is the end of a read.
type response struct {
	answer
	verdict  query.Verdict
	badToken bool
}

func (s *sim) sendRead(r read, done func(response)) *call {
	deadline := s.now + watchWait
	if r.mode == query.Block {
		s.after(watchWait, s.serveBlocked)
	}
	return s.send(&call{
		fail: func() { done(response{verdict: query.Failed}) },
		serve: func() func() {
			got := s.respond(r)
			if got.verdict == query.Answered && r.mode == query.Block && got.index <= r.index && s.now < deadline {
				return nil
			}
			return func() { done(got) }
		},
	})
}

func (s *sim) respond(r read) response {
	k := s.upstream.key(r.key)
	switch {
	case r.token != nil && !s.alive(r.token):
		return response{verdict: query.Denied, badToken: true}
	case k.failing:
		return response{verdict: query.Failed}
	case k.denied || k.deleted != 0 && s.now >= k.deleted:
		return response{verdict: query.Denied}
	}
	a := k.answer
	switch {
	case s.Kind == Credential && r.key != preflight:
		s.upstream.minted++
		a.index, a.serial, a.deleted = 0, s.upstream.minted, 0
	case s.Kind != Watch:
		a.index = 0
	case s.upstream.link == lagging && r.mode != query.FromLeader:
		a = k.onFollower
	}
	a.made = s.now
	return response{answer: a, verdict: query.Answered}
}
