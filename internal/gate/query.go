package gate

import (
	"context"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/upstream"
)

// Query is one request from a template, as its relay names it. R is the
// relay's type of reply.
type Query[R any] struct {
	Upstream *upstream.Monitor
	Owner    servicecache.Owner
	Digest   servicecache.Digest
	Label    servicecache.Label

	// Wait is set if the asker has an answer already, with index MinIndex, and
	// is content to wait that long for a newer one.
	Wait     time.Duration
	MinIndex uint64

	// Fetch asks the upstream, and judges the reply. It runs in a goroutine of
	// its own, which can outlast Resolve.
	Fetch func(context.Context, Mode) (R, Result)
	// Replay turns a cached answer into a reply, unless it would be of no use.
	Replay func(servicecache.Answer) (_ R, usable bool)
	// Failure makes the reply for when the upstream has given none.
	Failure func() R

	// HasLeader says that Fetch knows FromLeader.
	HasLeader bool
	// Harmless says that asking has no effect, so that a slow Fetch may have
	// another beside it, or be stood in for.
	Harmless bool
}

// Key is where the query's answer is cached.
func (q *Query[R]) Key() servicecache.Key {
	return servicecache.Key{Owner: q.Owner, Upstream: q.Upstream.String(), Query: q.Digest}
}

// Mode is how Fetch should ask.
type Mode int

// The modes.
const (
	AsAsked    Mode = iota
	Immediate       // without blocking
	Beside          // the same, while another Fetch is under way
	FromLeader      // without blocking, and not from a follower
)

// Verdict is a relay's reading of a reply.
type Verdict int

// The verdicts. The first two are an outage of the query.
const (
	Failed     Verdict = iota // no reply, a server's error, or "try again later"
	Withheld                  // the relay did not ask, and says when it might
	Rejected                  // the request is at fault, which says nothing of the data
	Denied                    // forbidden or deleted
	Leaderless                // an answer, but from a server that may be far behind
	Answered
	Unstorable // a good reply that must never be sent twice
	Moot       // a reply of the relay's own, which says nothing of the data
)

// Result is what Fetch got. It is kept small, since the stack of every parked
// Fetch has room for several.
type Result struct {
	Verdict Verdict
	Answer  *servicecache.Answer // if Answered or Leaderless

	// Cause says in a few words, with no secret, why it Failed. RetryAfter is
	// the pause that the upstream asked for.
	Cause      string
	RetryAfter time.Duration

	// A query that is Withheld had a healthy upstream until Since, and is worth
	// fetching again when Changed is closed.
	Since   clock.Instant
	Changed <-chan struct{}
}
