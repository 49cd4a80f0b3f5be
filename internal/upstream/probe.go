package upstream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	// An interval plus a timeout is the longest that a stall goes unnoticed.
	probeEvery   = 1500 * time.Millisecond
	probeTimeout = 3 * time.Second
	// minProbeGap bounds the probes that failing requests can cause.
	minProbeGap = 200 * time.Millisecond

	// In an outage probes overlap. A new one starts often, so that the link's
	// return is seen at once, and each is patient, so that a slow link counts.
	retryEvery   = time.Second
	retryTimeout = 8 * time.Second

	// electionGrace lets an ordinary election pass without an outage.
	electionGrace = 4 * time.Second

	// Recovery is how long an upstream must answer before it is up again.
	Recovery    = 10 * time.Second
	maxRecovery = 2 * time.Minute
)

// Probe returns nil if the upstream can answer queries. It must return when
// its context ends, and may be called concurrently.
type Probe func(context.Context) error

// Run probes the upstream until ctx ends.
func (m *Monitor) Run(ctx context.Context, probe Probe) {
	for ctx.Err() == nil {
		if m.View().Down() {
			m.awaitReturn(ctx, probe)
		} else {
			m.check(ctx, probe)
		}
		if m.View().Down() {
			continue
		}
		wait.For(ctx, minProbeGap)
		pause := probeEvery - minProbeGap
		if since := m.View().leaderless; since != 0 {
			pause = min(pause, electionGrace-m.clock.Since(since))
		}
		select {
		case <-time.After(pause):
		case <-m.poke:
		case <-ctx.Done():
		}
	}
}

// check probes an upstream that is not down.
func (m *Monitor) check(ctx context.Context, probe Probe) {
	m.mu.Lock()
	verdict := m.verdict
	m.verdict = nil
	m.mu.Unlock()
	if verdict != nil {
		defer close(verdict)
	}

	err := attempt(ctx, probe, probeTimeout)
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.clock.Now()
	switch {
	case ctx.Err() != nil || m.view.Down(): // stopping, or a drill began meanwhile
	case err == nil:
		m.succeedLocked()
	case errors.Is(err, ErrNoLeader) && m.view.Probed && m.view.leaderless == 0:
		m.view.leaderless = now
	case errors.Is(err, ErrNoLeader) && m.view.Probed && now.Sub(m.view.leaderless) < electionGrace:
	default:
		m.failLocked(err)
	}
}

// awaitReturn probes an upstream that is down until it answers.
func (m *Monitor) awaitReturn(ctx context.Context, probe Probe) {
	var probes sync.WaitGroup
	defer probes.Wait()
	ctx, returned := context.WithCancel(ctx)
	defer returned()

	for ctx.Err() == nil {
		if !m.stillDrilling() {
			probes.Go(func() {
				err := attempt(ctx, probe, retryTimeout)
				m.mu.Lock()
				defer m.mu.Unlock()
				switch {
				case ctx.Err() != nil || m.view.Drilling():
				case err != nil:
					m.failLocked(err)
				default:
					m.succeedLocked()
					returned()
				}
			})
		}
		wait.For(ctx, retryEvery)
	}
}

func (m *Monitor) stillDrilling() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.view.Drilling() && m.view.DrillUntil <= m.clock.Now() {
		m.view.DrillUntil = 0
		m.announceLocked()
	}
	return m.view.Drilling()
}

func (m *Monitor) succeedLocked() {
	now := m.clock.Now()
	m.view.Healthy, m.view.Seen, m.view.leaderless = now, true, 0
	steady := now.Sub(m.view.Since)
	switch {
	case m.view.Down():
		m.view.reachable, m.cancel = context.WithCancel(context.Background())
		m.log.Warn("upstream is back and recovering", "down_for", steady.Round(time.Second))
		m.enterLocked(structs.UpstreamRecovering, now)
	case !m.view.Probed:
		m.enterLocked(m.view.State, now)
	case m.view.Recovering() && (steady >= maxRecovery || steady >= Recovery && (m.Busy == nil || !m.Busy())):
		m.view.Cause = ""
		m.log.Info("upstream is up")
		m.enterLocked(structs.UpstreamUp, now)
	default:
		m.table.SetLater(m.String(), m.view.health)
	}
}

func attempt(ctx context.Context, probe Probe, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := probe(ctx)
	if err != nil && ctx.Err() != nil && !errors.Is(err, ErrNoLeader) {
		return fmt.Errorf("no answer within %s", timeout)
	}
	return err
}
