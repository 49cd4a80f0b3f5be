package gate

import (
	"context"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/upstream"
)

// Query is one request from a template, as its relay names it.
type Query struct {
	Upstream *upstream.Monitor
	Owner    servicecache.Owner
	Digest   servicecache.Digest
	Label    servicecache.Label

	// A blocking query asks for an index above MinIndex, for up to Wait.
	MinIndex uint64
	Wait     time.Duration

	// Fetch asks the upstream. The relay keeps the last reply, to send it on.
	Fetch func(context.Context, Mode) Result

	// HasLeader says that Fetch knows FromLeader.
	HasLeader bool
	// Once forbids a second Fetch, since the first may have had an effect.
	Once bool
	// Patience holds a first render for that long before errors reach it.
	Patience time.Duration
	// Usable, if set, can rule out a cached answer.
	Usable func(servicecache.Answer) bool
	// Deferred, if set, can keep the query from an upstream that is not down.
	// It returns when the upstream was last healthy for this asker, or zero to
	// let the query go, and a channel that is closed when that may change.
	Deferred func() (since clock.Instant, changed <-chan struct{})
}

// Key is where the query's answer is cached.
func (q *Query) Key() servicecache.Key {
	return servicecache.Key{Owner: q.Owner, Upstream: q.Upstream.String(), Query: q.Digest}
}

// Mode is how Fetch should ask.
type Mode int

// The modes.
const (
	AsAsked    Mode = iota
	Immediate       // without blocking
	FromLeader      // without blocking, and not from a follower
)

// Verdict is a relay's reading of a reply.
type Verdict int

// The verdicts.
const (
	Unreachable Verdict = iota // no reply, or none from the upstream with a leader
	Failed                     // an error that may be the upstream's or this query's
	Denied                     // forbidden or deleted
	Answered
	Unstorable // a good reply that must never be sent twice
)

// Result is what Fetch got. Answer is set when the Verdict is Answered.
type Result struct {
	Verdict Verdict
	Answer  servicecache.Answer
}

// Source says what the relay should send to Nomad.
type Source int

// The sources.
const (
	Nothing  Source = iota // an error of the relay's own
	Upstream               // the last reply that Fetch got, good or bad
	Cache
)
