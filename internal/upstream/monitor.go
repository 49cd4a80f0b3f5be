// Package upstream decides whether an upstream is up, down or recovering.
//
// Health never stands in the way: "down" says that the cache may answer, and
// nothing else. The Monitor listens before it asks. Good answers keep an
// upstream up and bring it back, any byte buys a slow one more time, and a
// probe is sent only after silence or a failure. Only probes take it down, since
// a failed call may be that call's own fault.
package upstream

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	defaultInterval = 30 * time.Second
	leastPatience   = 3 * time.Second
	// firstPatience is for an upstream that has never answered, and may be slow.
	firstPatience = 8 * time.Second

	// Recovery is how long an upstream must answer before it is up again.
	Recovery    = 10 * time.Second
	maxRecovery = 2 * time.Minute
)

// ErrDrill is the error of every call while a drill cuts its upstream.
var ErrDrill = errors.New("cut by a drill")

// Monitor holds one upstream's state. Run keeps it current.
type Monitor struct {
	ID
	// Busy, if set before Run, prolongs recovery while it returns true.
	Busy func() bool
	// Optional, if set before Run, marks an upstream that the node may not have.
	Optional bool
	// Peers, if set before Run, are the node's upstreams. They tend to share a
	// link, so what happens to one is a reason to probe the others.
	Peers []*Monitor
	// OnData, if set before Run, is called before anything that may be an answer for
	// a task is passed on. It is called often, and must be cheap.
	OnData func()

	clock *clock.Clock
	table *durable.Table[health]
	log   hclog.Logger
	poke  chan struct{} // a probe is wanted
	wake  chan struct{} // the time of the next one may have changed
	born  time.Time

	peerBack wait.Signal // one of the Peers has come back from an outage

	// These belong to listen.go, and change with every read.
	sent, received          atomic.Uint64
	heard                   atomic.Int64 // since born
	generation, silentBelow atomic.Int64

	overdue atomic.Bool // a fresh probe runs beside one that may yet be answered

	mu      sync.Mutex
	view    View
	changed chan struct{}
	cut     context.CancelFunc
	verdict chan struct{} // closed when the next check to start has finished
	probed  time.Time     // when the last probe began
	trips   roundTrips
}

// New returns a Monitor that goes on from the state it last saved.
func New(id ID, file *durable.File, clk *clock.Clock, log hclog.Logger) *Monitor {
	m := &Monitor{
		ID:      id,
		clock:   clk,
		table:   durable.NewTable[health](file, durable.Upstreams),
		log:     log.With("upstream", id.String()),
		poke:    make(chan struct{}, 1),
		wake:    make(chan struct{}, 1),
		born:    time.Now(),
		changed: make(chan struct{}),
	}
	saved, ok := m.table.Get(id.String())
	if !ok {
		saved.Healthy = m.clock.Now()
	}
	// If the last run ended in an outage, this one begins with the caution of a
	// recovery.
	m.view = View{health: saved, Changed: m.changed, interval: defaultInterval, clock: clk}
	m.view.State = structs.UpstreamRecovering
	if !ok || saved.State == structs.UpstreamUp {
		m.view.State = structs.UpstreamUp
	}
	if saved.State != structs.UpstreamDown {
		m.view.Since = m.clock.Now()
	}
	m.view.uncut, m.cut = context.WithCancel(context.Background())
	return m
}

// SetInterval sets how long the upstream may be silent before it is probed.
func (m *Monitor) SetInterval(d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.view.interval != d {
		m.view.interval = d
		nudge(m.wake)
	}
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

// Settled waits for the first verdict, and returns the state.
func (m *Monitor) Settled(ctx context.Context) View {
	for {
		if view := m.View(); view.Probed || !wait.For(ctx, wait.Forever, view.Changed) {
			return view
		}
	}
}

// Answered takes a reply that only a working cluster can give.
func (m *Monitor) Answered() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.view.Drilling() {
		return
	}
	now := m.clock.Now()
	m.view.Healthy, m.view.Seen, m.view.leaderless = now, true, 0
	switch {
	case m.view.Down():
		m.log.Warn("upstream is back and recovering", "down_for", now.Sub(m.view.Since).Round(time.Second))
		m.view.Epoch = m.generation.Load()
		m.enterLocked(structs.UpstreamRecovering, now)
		for _, peer := range m.Peers {
			if peer != m {
				nudge(peer.poke)
				peer.peerBack.Broadcast()
			}
		}
	case !m.view.Probed:
		m.enterLocked(m.view.State, now)
	default:
		m.table.SetLater(m.String(), m.view.health)
	}
}

// Drill cuts the upstream for d. Zero ends a drill.
func (m *Monitor) Drill(d time.Duration) {
	defer nudge(m.poke)
	m.mu.Lock()
	defer m.mu.Unlock()
	if d == 0 {
		m.view.DrillUntil = min(m.view.DrillUntil, m.clock.Now())
		return
	}
	m.view.DrillUntil = m.clock.Now().Add(d)
	m.generation.Add(1)
	m.failLocked(ErrDrill)
	m.cut()
	m.announceLocked()
}

// drillLeft returns how long a drill goes on, and ends one whose time is up.
func (m *Monitor) drillLeft() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	left := max(m.view.DrillUntil.Sub(m.clock.Now()), 0)
	if m.view.Drilling() && left == 0 {
		m.view.DrillUntil = 0
		m.view.uncut, m.cut = context.WithCancel(context.Background())
		m.announceLocked()
	}
	return left
}

// finishRecovery calls the upstream up, once it has stayed and nothing is Busy.
func (m *Monitor) finishRecovery() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if steady := m.view.Healthy.Sub(m.view.Since); m.view.Recovering() && steady >= Recovery &&
		(m.view.Age() >= maxRecovery || m.Busy == nil || !m.Busy()) {
		m.view.Cause = ""
		m.log.Info("upstream is up")
		m.enterLocked(structs.UpstreamUp, m.clock.Now())
	}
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
	if m.view.Seen || !m.Optional {
		m.log.Warn("upstream is down; running tasks are served from the cache where policy allows", "cause", cause)
	}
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

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
