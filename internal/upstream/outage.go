package upstream

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	// The gap between probes is this part of the outage so far, and at least leastGap.
	gapShare = 20
	leastGap = time.Second
	// freshEvery spares handshakes with an upstream that answers, but badly.
	freshEvery = 5
)

// awaitReturn probes an upstream that is down until it answers.
//
// Probes overlap. Most are eager: they are given up after a few round trips, so
// that a dead link costs one packet each and its return is seen at once. One at
// a time is patient, in case the link has only become slow.
func (p *prober) awaitReturn(ctx context.Context) {
	ctx, returned := context.WithCancel(ctx)
	defer returned()
	var patient <-chan error
	began := time.Now()
	for n := 0; ; n++ {
		view, drill := p.View(), p.drillLeft()
		if !view.Down() || ctx.Err() != nil {
			return
		}
		if drill > 0 {
			wait.For(ctx, drill, p.poke, view.Changed)
			began = time.Now()
			continue
		}
		if wait.For(ctx, leastGap-p.sinceProbe(), view.Changed); p.View().Changed != view.Changed {
			continue
		}
		fresh := n%freshEvery == 0 || p.silence(p.born) > p.sinceProbe()
		if patient == nil || len(patient) > 0 {
			patient = p.start(ctx, fresh, linger)
		} else {
			p.start(ctx, fresh, max(leastGap*9/10, 3*view.RoundTrip))
		}
		wait.For(ctx, p.gap(view, time.Since(began)), p.poke, view.Changed)
	}
}

// gap is the time to the next probe. While the servers are down too, the link is
// the likely cause, and their return will prompt us.
func (p *prober) gap(view View, outage time.Duration) time.Duration {
	gap := max(min(max(outage/gapShare, 2*view.RoundTrip), view.interval/3), leastGap)
	if p.ID != Servers && slices.ContainsFunc(p.Peers, func(m *Monitor) bool { return m.ID == Servers && m.View().Down() }) {
		gap = max(min(3*gap, view.interval), gap)
	}
	return gap
}
