// Package upstream decides whether an upstream is up, down or recovering.
//
// Only a probe changes the state. A failed request may be that request's own
// fault, and a parked blocking query proves nothing, so a request can only ask
// for a probe.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// ErrNoLeader is a probe's word for servers that answer but have no leader.
var ErrNoLeader = errors.New("no leader")

var errDrill = errors.New("cut by a drill")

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
	State   structs.UpstreamState
	Since   clock.Instant
	Healthy clock.Instant // the last moment that a probe succeeded
	Cause   string
	Seen    bool // it has answered at least once
}

// View is a Monitor's state at one moment.
type View struct {
	health
	Probed     bool // a probe has finished since the agent started
	DrillUntil clock.Instant
	leaderless clock.Instant // when an election was first seen, while it lasts
	// Changed is closed at the next change of State, Probed or DrillUntil.
	Changed   <-chan struct{}
	reachable context.Context
	clock     *clock.Clock
}

// Up reports whether the upstream's answers are taken as they come. They are
// not in an election, though it is too soon to call that an outage.
func (v View) Up() bool { return v.State == structs.UpstreamUp && v.leaderless == 0 }

// Down reports whether asking is pointless.
func (v View) Down() bool { return v.State == structs.UpstreamDown }

// Recovering reports whether the upstream is back but not yet trusted.
func (v View) Recovering() bool { return v.State == structs.UpstreamRecovering }

// Age is how long the upstream has been in its state.
func (v View) Age() time.Duration { return v.clock.Since(v.Since) }

// Drilling reports whether the upstream is cut on purpose.
func (v View) Drilling() bool { return v.DrillUntil != 0 }

// Bind returns a context that also ends when the upstream goes down. A request
// left on its old connection can hang for minutes after the link is back.
func (v View) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	return wait.Within(ctx, v.reachable)
}

// Monitor holds one upstream's state. Run keeps it current.
type Monitor struct {
	ID
	// Busy, if set before Run, prolongs recovery while it returns true.
	Busy func() bool
	// Optional, if set before Run, marks an upstream that the node may not have.
	Optional bool

	clock *clock.Clock
	table *durable.Table[health]
	log   hclog.Logger
	poke  chan struct{}

	mu      sync.Mutex
	view    View
	changed chan struct{}
	cancel  context.CancelFunc
	verdict chan struct{} // closed when the next probe to start has finished
}

// New returns a Monitor that goes on from the state it last saved.
func New(id ID, file *durable.File, clk *clock.Clock, log hclog.Logger) *Monitor {
	m := &Monitor{
		ID:      id,
		clock:   clk,
		table:   durable.NewTable[health](file, durable.Upstreams),
		log:     log.With("upstream", id.String()),
		poke:    make(chan struct{}, 1),
		changed: make(chan struct{}),
	}
	saved, ok := m.table.Get(id.String())
	if !ok {
		saved.Healthy = m.clock.Now()
	}
	// Until the first probe, requests are tried. If the last run ended in an
	// outage, they are tried with the caution of a recovery.
	m.view = View{health: saved, Changed: m.changed, clock: clk}
	m.view.State = structs.UpstreamRecovering
	if !ok || saved.State == structs.UpstreamUp {
		m.view.State = structs.UpstreamUp
	}
	if saved.State != structs.UpstreamDown {
		m.view.Since = m.clock.Now()
	}
	m.view.reachable, m.cancel = context.WithCancel(context.Background())
	return m
}

// View returns the present state.
func (m *Monitor) View() View {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.view
}

// Changed returns a channel that is closed at the next change of the View.
func (m *Monitor) Changed() <-chan struct{} { return m.View().Changed }

// Absent reports whether the node seems not to have this upstream at all.
func (m *Monitor) Absent() bool { return m.Optional && !m.View().Seen }

// Settled waits for the first probe, and returns the state.
func (m *Monitor) Settled(ctx context.Context) View {
	for {
		view := m.View()
		if view.Probed {
			return view
		}
		select {
		case <-view.Changed:
		case <-ctx.Done():
			return view
		}
	}
}

// Confirm returns the state after a fresh probe, or at once if it is down.
func (m *Monitor) Confirm(ctx context.Context) View {
	m.mu.Lock()
	view := m.view
	if m.verdict == nil {
		m.verdict = make(chan struct{})
	}
	verdict := m.verdict
	m.mu.Unlock()
	if !view.Down() {
		m.Poke()
		select {
		case <-verdict:
		case <-view.reachable.Done():
		case <-ctx.Done():
		}
	}
	return m.View()
}

// Poke asks for a probe soon.
func (m *Monitor) Poke() {
	select {
	case m.poke <- struct{}{}:
	default:
	}
}

// Drill cuts the upstream for d. Zero ends a drill.
func (m *Monitor) Drill(d time.Duration) {
	defer m.Poke()
	m.mu.Lock()
	defer m.mu.Unlock()
	if d == 0 {
		m.view.DrillUntil = min(m.view.DrillUntil, m.clock.Now())
		return
	}
	m.view.DrillUntil = m.clock.Now().Add(d)
	m.failLocked(errDrill)
	m.announceLocked()
}

func (m *Monitor) failLocked(cause error) {
	m.view.Cause = cause.Error()
	if m.view.Down() {
		return
	}
	since := m.clock.Now()
	if saved, _ := m.table.Get(m.String()); saved.State == structs.UpstreamDown {
		since = saved.Since // the last run's outage goes on
	}
	m.enterLocked(structs.UpstreamDown, since)
	m.cancel()
	if m.Optional && !m.view.Seen {
		return
	}
	m.log.Warn("upstream is down; running tasks are served from the cache where policy allows", "cause", cause)
}

func (m *Monitor) enterLocked(state structs.UpstreamState, since clock.Instant) {
	m.view.State, m.view.Since, m.view.Probed = state, since, true
	m.table.Set(m.String(), m.view.health)
	m.announceLocked()
}

func (m *Monitor) announceLocked() {
	close(m.changed)
	m.changed = make(chan struct{})
	m.view.Changed = m.changed
}
