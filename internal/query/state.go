// Package query holds the rules for one template query: when to ask its
// upstream, what to believe, and what each request that waits is given.
//
// All that is known of a query is in one State, and only Step changes it. The
// package has no lock, clock, channel or goroutine: an Event and the World go in,
// and Actions come out. The gate performs them for real, and the simulator for
// tests.
package query

import (
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
)

// OwnIndex is where the indexes that Holdover makes up begin. A template ignores
// an answer with the index that it has, so one of ours must never be a real one.
// It starts over after a lower one, which brings it back to the upstream's.
const OwnIndex = 1 << 62

// ID names a Waiter or a Try.
type ID uint64

// State is the record of one query. Its zero value is a query that nobody has asked.
type State struct {
	// Answer is the last good answer, and Newer one that a freeze holds back.
	Answer, Newer *Summary
	Override      *Override
	Outage        Outage

	// StaleSince is the last moment at which we would have heard of a change, once
	// that is in the past. Due is that moment if nothing more is asked.
	StaleSince, Due clock.Instant
	SavedAge        clock.Instant // what the last SaveAge stored

	Waiters []Waiter
	Tries   []Try
	LastTry ID
	// Pause is the wait after the last failure. It starts again from the least
	// unless the next failure comes soon after Recovered.
	Pause              time.Duration
	NextTry, Recovered clock.Instant
	// Checked is when a read last went beside a watch that may be stuck.
	Checked clock.Instant

	// Shape is that of the last request, and Asked is set if there has been one
	// since the agent started.
	Shape Shape
	Asked bool
	// Given is the content that a template was last given, and Changed when that
	// replaced another.
	Given   servicecache.Digest
	Changed clock.Instant
	// A read is a poll from PollFrom on. A template that still uses the query asks
	// again by ExpectedBy.
	PollFrom, ExpectedBy clock.Instant
	// Until RestoreUntil, a first read may be that of a template which Nomad
	// restores after an agent restart, or builds again for a new token.
	RestoreUntil clock.Instant
	// ErrorsSpent counts the errors that roll calls have cost since the last answer.
	ErrorsSpent int
}

// Summary is an answer without its body.
type Summary struct {
	Content servicecache.Digest
	Index   uint64
	Empty   bool
	// Private says that it is not in the cache, but off the disk until the next reboot.
	Private bool
	// Perishable says that it ends by itself, as a lease or a certificate does.
	Perishable bool
	// Poll is the lease by which a template times its next read.
	Poll time.Duration
	// Expires is the end of a credential, and Deleted that of a secret whose
	// deletion is scheduled. Either may be zero.
	Expires, Deleted clock.Instant
}

// Summarize describes an entry of the cache.
func Summarize(e servicecache.Entry) *Summary {
	return &Summary{
		Content: e.Content, Index: e.Index, Empty: e.Empty, Private: e.Private, Perishable: e.Perishable || e.Expires != 0,
		Poll: e.Poll, Expires: e.Expires, Deleted: e.Deleted,
	}
}

// Override is an operator's answer. It ends when the upstream's content is no longer Base.
type Override struct {
	Content, Base servicecache.Digest
	Index         uint64
}

// Outage is a time in which the query gets no good answer. Only one ends it.
type Outage struct {
	Since, Last clock.Instant // Since is zero if there is none
	// Cause says in a few words why the query fails. It is empty if its upstream
	// is down, or its token keeps it from being sent.
	Cause  string
	Denied bool
	// Under is what the last try met. A change is a reason to try again at once.
	Under Conditions
}

// Shape is what all requests for a query have in common.
type Shape struct {
	// Effect says that asking may have one, such as a new credential. Such a
	// request is sent only for a waiter, and only that waiter gets the reply.
	Effect bool
	// Prelude marks what a template asks on the way to its data, such as a check of
	// its token. It has no data, and so no limit.
	Prelude bool
	// HasLeader says that the query can be put to its cluster's leader.
	HasLeader bool
	// Common says that all who may ask get the same answer, so that one watch serves them.
	Common bool
	// Wait is how long a watch or a poll is content to wait.
	Wait time.Duration

	// Polls says that the template reads again after a time, and does not watch.
	Polls bool
	// Lease is the longest that it is told to sleep on an answer from the cache, if
	// that is set. With Early it is told so on every answer, and its poll then waits
	// here until it is Due.
	Lease time.Duration
	Early bool
}

// Kind is what a Waiter is after.
type Kind int

// The kinds.
const (
	FirstRead Kind = iota // it has no answer, so its task may be waiting for it
	Watch                 // it has the answer with its Index, and waits for another
	Poll                  // it has the last answer that was given, and asks again
)

// Waiter is a request from a template that has yet to get its reply.
type Waiter struct {
	ID    ID
	Kind  Kind
	Index uint64
	Since clock.Instant
	// Patience delays the error for a first render.
	Patience time.Duration
	// Refuses is the content of an answer that its template would take for an error.
	Refuses servicecache.Digest

	Has      servicecache.Digest // for a Poll
	Try      ID                  // the read that it waits for
	Answered bool                // the event at hand has a reply for it
	Failed   bool                // a try has failed since it came
	Called   bool                // by a roll call
	Counted  bool                // as served from the cache
	Reason   string              // why it waits
}

// Mode is how to ask the upstream.
type Mode int

// The modes.
const (
	Read       Mode = iota // without blocking
	Beside                 // the same, while another try may be stuck
	FromLeader             // the same, and not from a follower
	Block                  // until the index has passed
)

func (m Mode) String() string { return [...]string{"read", "beside", "from-leader", "block"}[m] }

// Try is a request to the upstream that is under way.
type Try struct {
	ID    ID
	Mode  Mode
	Index uint64 // for Block
	Began clock.Instant
	Under Conditions
	// Overdue is set once its silence has been counted as a failure.
	Overdue bool
	// Unwanted is since when nobody has waited for it, or zero.
	Unwanted clock.Instant
}

// restoreTime is by when Nomad has usually restored a task's templates.
const restoreTime = 10 * time.Minute

// Load returns the record of an answer that was stored before the agent started.
// healthy is when its upstream last was.
func Load(e servicecache.Entry, healthy, now clock.Instant) State {
	s := State{
		Answer: Summarize(e), StaleSince: e.StaleSince, SavedAge: e.StaleSince, Due: healthy,
		Shape: Shape{Effect: e.Expires != 0, Prelude: e.Label.Func == ""}, ExpectedBy: now.Add(restoreTime), RestoreUntil: never,
		Outage: Outage{Last: now},
	}
	if e.Denial != "" {
		s.Outage = Outage{Since: min(healthy, e.StaleSince), Last: now, Cause: e.Denial, Denied: true}
	}
	return s
}

// never is later than any Instant.
const never = clock.Instant(1<<63 - 1)
