// Package api is both ends of the agent's socket: JSON over HTTP, under /v1/.
//
// Whoever can open the socket may do everything, so its mode is the only
// access control. No route returns a cached value or a task's token. The routes are a
// contract, written down in website/api.md.
package api

import (
	"context"
	"fmt"
	"time"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Node is the agent, as the socket sees it. Calls may be concurrent, and what
// they return is not modified.
type Node interface {
	// Look brings the upstreams' health up to date, for an operator who asks.
	Look(context.Context)
	Status() structs.Status
	// Allocations returns those whose ID starts with prefix.
	Allocations(prefix string) []structs.Allocation
	// Forecast says what an outage would cost. It fails if the node uses no such upstream.
	Forecast(ForecastRequest) (structs.Forecast, error)
	// History returns the journal, oldest first.
	History() []structs.Outage
	// Purge drops the answers of the allocation with this full ID, or with ""
	// all answers. It reports whether the disk has forgotten them too.
	Purge(allocID string) (dropped int, durable bool)
	// Drill cuts upstreams for d, or with zero ends the cut. An empty kind
	// means every upstream, and an empty name every cluster of the kind.
	Drill(kind structs.Kind, name string, d time.Duration) error
	// DrillWithRestart is Drill, and restarts the agent within the cut, once ctx
	// has ended. It cuts nothing if the agent would not start again.
	DrillWithRestart(ctx context.Context, kind structs.Kind, name string, d time.Duration) error
	DrillFindings() DrillFindings
	// Revive has the failed allocation with this full ID started again, or says why not.
	Revive(allocID string) error
	// Issue makes a local token, and Tokens returns the journal of those, oldest first.
	Issue(ttl time.Duration) Token
	Tokens() []structs.LocalToken
}

// The bounds of a local token's life. Nomad refuses one 2 s before its end.
const (
	MinTokenTTL = 5 * time.Second
	MaxTokenTTL = 24 * time.Hour
)

// Token is a local token as it is issued.
type Token struct {
	structs.LocalToken
	SecretID string
}

// The bounds of a drill. One that is forgotten must not become a real outage.
const (
	minDrill = time.Second
	maxDrill = time.Hour
)

// CheckDrillLength refuses a length that the agent would refuse.
func CheckDrillLength(d time.Duration) error {
	if d < minDrill || d > maxDrill {
		return fmt.Errorf("a drill lasts from 1s to 1h, not %s", d)
	}
	return nil
}

// PurgeRequest has exactly one field set, so that an ID left empty by mistake
// cannot drop everything.
type PurgeRequest struct {
	AllocID string `json:",omitempty"` // or a unique prefix
	All     bool   `json:",omitempty"`
}

// PurgeResult says what a purge dropped.
type PurgeResult struct {
	AllocID string `json:",omitempty"` // in full
	Dropped int
	Durable bool // false: the answers may still be on disk
	// Overrides counts those that it has left in force.
	Overrides int `json:",omitempty"`
}

// allKinds stands for every upstream in a drill's path.
const allKinds = "all"

type lengthRequest struct {
	Seconds float64
}

// Error is the body of every refusal.
type Error struct {
	Code       string // stable, for programs
	Message    string
	Candidates []Candidate `json:",omitempty"`
}

func (e *Error) Error() string { return e.Message }

// The values of Error.Code.
const (
	codeBadRequest    = "bad_request"
	codeUnknownRoute  = "unknown_route"
	codeUnknownAlloc  = "unknown_allocation"
	codeAmbiguous     = "ambiguous_prefix"
	codeDrillRefused  = "drill_refused"
	codeReviveRefused = "revive_refused"
)

// Candidate is an allocation that the caller may have meant.
type Candidate struct {
	ID        string
	Namespace string
	JobID     string
	Group     string
}
