package identity

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/claims"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// keptExpired is how many expired JWTs of an allocation are still recognised. A
// login can wait in Nomad's queue until its JWT is no longer the latest.
const keptExpired = 16

// record is what is known of one allocation's identities.
type record struct {
	Latest map[string]signed // by handle
	// Given are the identities that the client was given. It stores one
	// only when it starts an allocation, so after a reboot it logs in with an
	// older JWT than the latest.
	Given []given
	// Whole is set once every identity has been signed in our sight. Adopted is
	// set if the client had some before that.
	Whole, Adopted bool
}

type signed struct {
	JWT        string
	Expiration int64         // Unix seconds, as the servers said; zero for never
	Ends       clock.Instant // the same, safe from this machine's wall clock
}

func (s signed) expiration() rpcwire.Value {
	if s.Expiration == 0 {
		return rpcwire.Time(time.Time{})
	}
	return rpcwire.Time(time.Unix(s.Expiration, 0))
}

type given struct {
	Hash servicecache.Digest
	Ends clock.Instant
}

func handle(workloadType uint64, workload, identity string) string {
	return fmt.Sprintf("%d %q %q", workloadType, workload, identity)
}

func handleOf(v rpcwire.Value) string {
	return handle(v.Get("WorkloadType").Uint(), v.Get("WorkloadIdentifier").Text(), v.Get("IdentityName").Text())
}

// handOver says where a reply came from and where it goes.
type handOver struct {
	fresh    bool // from the servers, not from our store
	toClient bool
	first    bool // the allocation's very first
}

// remember makes a reply durable, before the client can act on it.
func (s *Signer) remember(id string, reply rpcwire.Value, how handOver) {
	if !s.tasks.Alloc(id).Protected() {
		return
	}
	defer s.table.Sync()
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.link.Clock.Now()
	old, known := s.table.Get(id)
	r := record{Latest: map[string]signed{}, Whole: old.Whole || how.first || !how.toClient, Adopted: old.Adopted || !known && !how.first}
	maps.Copy(r.Latest, old.Latest)

	for identity := range reply.Get("SignedIdentities").Items() {
		latest := r.Latest[handleOf(identity)]
		if how.fresh {
			latest = signed{JWT: identity.Get("JWT").Text()}
			if expiration := identity.Get("Expiration").Time(); !expiration.IsZero() {
				latest.Expiration, latest.Ends = expiration.Unix(), now.Add(claims.Read(latest.JWT).Lifetime())
			}
			r.Latest[handleOf(identity)] = latest
		}
		if how.toClient {
			r.Given = append(r.Given, given{servicecache.Sum(latest.JWT), latest.Ends})
		}
	}
	spare := keptExpired
	for _, g := range old.Given {
		if g.Ends != 0 && g.Ends < now {
			spare--
		}
		if (g.Ends == 0 || g.Ends >= now || spare >= 0) && !slices.Contains(r.Given, g) {
			r.Given = append(r.Given, g)
		}
	}
	s.table.Set(id, r)
}
