package upstream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	// minProbeGap bounds the probes that lost connections can cause, and
	// suspectGap those that errors and slow calls can.
	minProbeGap = 200 * time.Millisecond
	suspectGap  = 3 * time.Second

	// electionGrace lets an ordinary election pass without an outage.
	electionGrace = 4 * time.Second

	// A link that went quiet once tends to again, and noticing that in time is
	// what lets its next window be used.
	alertFor      = 2 * time.Minute
	alertInterval = 5 * time.Second

	// lastChance lets an old connection's retransmission arrive after a short
	// gap. Replacing it costs a handshake, and every call that is parked on it.
	lastChance = time.Second
	// resentSYN is a little less than TCP waits to dial again.
	resentSYN = 900 * time.Millisecond
)

// ErrNoLeader is a probe's word for servers that answer but have no leader.
var ErrNoLeader = errors.New("no leader")

var errSilent = errors.New("no answer")

// Probe returns nil if the upstream can answer queries. With fresh it asks on a
// new connection, and if that is better makes it the one in use. It must return
// when its context ends, and may be called concurrently.
type Probe func(ctx context.Context, fresh bool) error

// Poke asks for a probe, after a connection was refused or lost.
func (m *Monitor) Poke() {
	if !m.View().Down() {
		nudge(m.poke)
	}
}

// Suspect is Poke for lesser evidence, which can go on arriving for hours.
func (m *Monitor) Suspect() {
	if m.sinceProbe() >= suspectGap {
		m.Poke()
	}
}

// Look is for an operator who asks now. It waits a moment for a new verdict.
func (m *Monitor) Look(ctx context.Context) {
	if m.sinceProbe() >= time.Second {
		ctx, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		defer cancel()
		m.Confirm(ctx)
	}
}

// Confirm asks for a probe, and returns the state after it, or at once if the
// upstream is down.
func (m *Monitor) Confirm(ctx context.Context) View {
	m.mu.Lock()
	view := m.view
	if m.verdict == nil {
		m.verdict = make(chan struct{})
	}
	verdict := m.verdict
	m.mu.Unlock()
	nudge(m.poke)
	for !view.Down() && ctx.Err() == nil {
		select {
		case <-verdict:
			return m.View()
		case <-view.Changed:
			view = m.View()
		case <-ctx.Done():
		}
	}
	return view
}

// Hesitate is for a fresh probe that began to dial then, and has connected. While
// the probe before it is overdue, that gets a last chance, and ctx ends if it
// succeeds. If the dial was slow too, or has reached the same peer, it is the link
// that stalled, and TCP's next retransmission is as far off as it has been waiting.
// resending, if set, says that one is known to be due.
func (m *Monitor) Hesitate(ctx context.Context, dialed time.Time, samePeer bool, resending func() bool) {
	view := m.View()
	if !m.overdue.Load() || view.Down() {
		return
	}
	chance := min(lastChance, view.Patience()/3)
	if samePeer || time.Since(dialed) > resentSYN+view.RoundTrip {
		chance = view.Patience()
	}
	m.hear() // the peer has taken a connection
	wait.For(ctx, chance)
	if m.hear(); samePeer && resending != nil && resending() {
		wait.For(ctx, chance)
		m.hear()
	}
}

func (m *Monitor) sinceProbe() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.probed)
}

// prober is a Monitor while it runs.
type prober struct {
	*Monitor
	probe      Probe
	underWay   sync.WaitGroup
	alertUntil time.Time
}

// Run probes the upstream until ctx ends.
func (m *Monitor) Run(ctx context.Context, probe Probe) {
	p := &prober{Monitor: m, probe: probe}
	defer p.underWay.Wait()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.cut()
	}()
	for ctx.Err() == nil {
		var silent bool
		if !m.View().Down() {
			silent = errors.Is(p.check(ctx), errSilent)
		}
		if m.View().Down() {
			if p.awaitReturn(ctx); silent {
				p.alertUntil = time.Now().Add(alertFor)
			}
		}
		p.rest(ctx)
	}
}

// rest waits until there is a reason to probe an upstream that is not down.
func (p *prober) rest(ctx context.Context) {
	wait.For(ctx, minProbeGap)
	for ctx.Err() == nil {
		p.finishRecovery()
		view := p.View()
		quiet := view.interval
		if time.Now().Before(p.alertUntil) {
			quiet = min(quiet, alertInterval)
		}
		due := quiet - min(p.clock.Since(view.Healthy), p.sinceProbe())
		pause := wait.Forever
		switch {
		case view.leaderless != 0:
			due = min(time.Second-p.sinceProbe(), electionGrace-p.clock.Since(view.leaderless))
		case view.Recovering() && view.Healthy.Sub(view.Since) < Recovery:
			due = min(due, Recovery-view.Age())
		case view.Recovering():
			pause = time.Second // to ask Busy again
		}
		if due <= 0 || view.Down() {
			return
		}
		select {
		case <-p.poke:
			return
		case <-p.wake:
		case <-time.After(min(due, pause)):
		case <-ctx.Done():
		}
	}
}

// check probes an upstream that is not down, and acts on the result.
func (p *prober) check(ctx context.Context) error {
	p.mu.Lock()
	verdict, before := p.verdict, p.view
	p.verdict = nil
	p.mu.Unlock()
	if verdict != nil {
		defer close(verdict)
	}
	err := p.ask(ctx, before)

	p.mu.Lock()
	defer p.mu.Unlock()
	now, election := p.clock.Now(), errors.Is(err, ErrNoLeader) && before.Probed
	switch {
	case err == nil || ctx.Err() != nil || p.view.Down(): // a drill may have begun
	case errors.Is(err, errSilent) && p.view.Healthy > before.Healthy && now.Sub(p.view.Healthy) < before.Patience():
		// The probe is stuck in a queue that others get through.
	case election && p.view.leaderless == 0:
		p.view.leaderless = now
	case election && now.Sub(p.view.leaderless) < electionGrace:
	default:
		p.failLocked(err)
	}
	return err
}

// ask probes, and if that fails or is late, again on a new connection.
func (p *prober) ask(ctx context.Context, view View) error {
	patience, first := view.Patience(), p.start(ctx, false, linger)
	if !view.Probed {
		patience += patience / 3 // its connection is new, and takes longer
	}
	err := p.await(ctx, patience, first, nil)
	if err == nil {
		return nil
	}
	p.silentBelow.Store(p.generation.Add(1))
	if !view.Probed {
		return err
	}
	for _, peer := range p.Peers {
		if peer != p.Monitor {
			peer.Suspect()
		}
	}
	if !errors.Is(err, errSilent) {
		first = nil
	}
	if err = p.askAnew(ctx, patience+patience/3, first); err == nil && p.OldAreSilent() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.view.Epoch = p.generation.Load()
		p.announceLocked()
	}
	return err
}

// askAnew probes on a new connection, beside the probe that is overdue, if any.
func (p *prober) askAnew(ctx context.Context, patience time.Duration, overdue <-chan error) error {
	p.overdue.Store(overdue != nil)
	defer p.overdue.Store(false)
	fresh, needless := context.WithCancel(ctx)
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	err := p.await(ctx, patience, p.startAnew(fresh, waiting), overdue)
	if err == nil {
		needless()
	} else {
		time.AfterFunc(linger, needless)
	}
	return err
}

// startAnew sends a fresh probe, and one more if a peer comes back before waiting
// ends. The first was then dialed into the outage, and may never be answered, so
// the verdict is that of whichever ends first.
func (p *prober) startAnew(ctx, waiting context.Context) <-chan error {
	back, result := p.peerBack.Next(), make(chan error, 1)
	first := p.start(ctx, true, linger)
	p.underWay.Go(func() {
		var second <-chan error
		for {
			select {
			case <-back:
				back, second = nil, p.start(ctx, true, linger)
			case err := <-second:
				result <- err
				return
			case err := <-first:
				result <- err
				return
			case <-waiting.Done():
				return
			}
		}
	})
	return result
}

// await returns a probe's result, or nil if an earlier one succeeds first. It
// goes on waiting for as long as anything is heard.
func (p *prober) await(ctx context.Context, patience time.Duration, result, earlier <-chan error) error {
	for began := time.Now(); p.silence(began) < patience; {
		select {
		case err := <-result:
			return err
		case err := <-earlier:
			if earlier = nil; err == nil {
				return nil
			}
		case <-time.After(patience - p.silence(began)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return fmt.Errorf("%w within %s", errSilent, patience.Round(time.Second))
}

// start sends a probe, whose success counts however late it is. It is given up
// after hope if nothing at all has been heard by then.
func (p *prober) start(ctx context.Context, fresh bool, hope time.Duration) <-chan error {
	began, result := time.Now(), make(chan error, 1)
	p.mu.Lock()
	p.probed = began
	p.mu.Unlock()
	p.underWay.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, linger)
		defer cancel()
		defer time.AfterFunc(hope, func() {
			if p.silence(began) >= hope {
				cancel()
			}
		}).Stop()
		switch err := p.probe(ctx, fresh); {
		case err == nil:
			p.Answered()
			result <- nil
		case ctx.Err() != nil && !errors.Is(err, ErrNoLeader):
			result <- errSilent
		default:
			p.noteCause(err)
			result <- err
		}
	})
	return result
}

// noteCause keeps the cause of an outage current.
func (p *prober) noteCause(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.view.Down() && !p.view.Drilling() {
		p.view.Cause = err.Error()
	}
}
