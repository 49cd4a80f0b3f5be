package upstream

import (
	"context"
	"fmt"
	"time"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// ID names an upstream.
type ID struct {
	Kind structs.Kind
	Name string
}

// Servers is the ID of the Nomad servers.
var Servers = ID{structs.KindNomad, "default"}

// Title is the upstream's name in a sentence.
func (id ID) Title() string {
	title := "Nomad servers"
	switch id.Kind {
	case structs.KindNomad:
		return title
	case structs.KindConsul:
		title = "Consul"
	case structs.KindVault:
		title = "Vault"
	}
	if id.Name != "default" {
		title += fmt.Sprintf(" %q", id.Name)
	}
	return title
}

func (id ID) String() string { return string(id.Kind) + "/" + id.Name }

// health is what outlives a restart.
type health struct {
	State     structs.UpstreamState
	Since     clock.Instant
	Healthy   clock.Instant // the last moment that it gave a good answer
	Cause     string
	Seen      bool          // it has given one at least once
	RoundTrip time.Duration // zero until measured
}

// View is a Monitor's state at one moment.
type View struct {
	health
	Probed     bool // there has been a verdict since the agent started
	DrillUntil clock.Instant
	// Epoch rises when the upstream answers again after an outage, or only on a
	// new connection. A call from an earlier epoch may never be answered.
	Epoch int64
	// Changed is closed at the next change of State, Probed, DrillUntil or Epoch.
	Changed <-chan struct{}

	leaderless clock.Instant // when an election was first seen, while it lasts
	interval   time.Duration
	uncut      context.Context // ends when a drill begins, or the Monitor stops
	clock      *clock.Clock
}

// Up reports whether the upstream's answers are taken as they come. They are
// not in an election, though it is too soon to call that an outage.
func (v View) Up() bool { return v.State == structs.UpstreamUp && v.leaderless == 0 }

// Down reports whether the cache may answer. Calls are tried all the same.
func (v View) Down() bool { return v.State == structs.UpstreamDown }

// Recovering reports whether the upstream is back but not yet trusted.
func (v View) Recovering() bool { return v.State == structs.UpstreamRecovering }

// Age is how long the upstream has been in its state.
func (v View) Age() time.Duration { return v.clock.Since(v.Since) }

// Drilling reports whether the upstream is cut on purpose.
func (v View) Drilling() bool { return v.DrillUntil != 0 }

// Uncut is a context that ends when a drill cuts the upstream.
func (v View) Uncut() context.Context { return v.uncut }

// Patience is how long a silence after a question counts as normal. A short
// probe interval asks for a quick verdict, and lowers the floor.
func (v View) Patience() time.Duration {
	if !v.Seen {
		return firstPatience
	}
	floor := min(max(v.interval/2, leastPatience/3), leastPatience)
	return min(max(4*v.RoundTrip, floor), linger)
}

// Grace is how long a call to an upstream that is down gets to prove that wrong.
func (v View) Grace() time.Duration { return min(250*time.Millisecond+2*v.RoundTrip, v.Patience()) }
