package badlinks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/nomad-holdover/holdover/internal/test/wire"
)

// RoundTrips are those that the table has a [Slow] row for.
var RoundTrips = []time.Duration{700 * time.Millisecond, 2 * time.Second, 4 * time.Second, 8 * time.Second}

const (
	// sessionLife is how long a stock client's connection outlives its link: a
	// keep-alive every 30 s, which waits 10 s.
	sessionLife = 40 * time.Second
	// heartbeatPause is the longest of stock Nomad's random pauses between
	// failed heartbeats.
	heartbeatPause = 30 * time.Second
	// reconnectTries is how often a side may reconnect to show that it can be prompt.
	// Where TCP's retransmissions stand when the link returns is luck.
	reconnectTries = 3
)

// promptReconnect is the time that stock Nomad needs when its random pause is short:
// it has been measured at 8 to 11 round trips. One more, and 2 s, are for a busy machine.
func promptReconnect(roundTrip time.Duration) delay { return delay(12*roundTrip + 2*time.Second) }

// judgeReconnect demands that Holdover's best reconnect is prompt, or no slower than
// stock's best. So neither a long nor a short pause of stock's decides it alone.
func judgeReconnect(holdover, stock []delay, roundTrip time.Duration) error {
	ours, theirs := slices.Min(holdover), slices.Min(stock)
	return unless(ours <= max(theirs, promptReconnect(roundTrip)), "the best reconnect took %s, and stock's %s", ours, theirs)
}

type slowFigures struct {
	ready      bool
	arrived    tally
	started    delay
	reconnects []delay
	disturbed  int
}

func (f slowFigures) String() string {
	ready := "Stays ready"
	if !f.ready {
		ready = "Not ready"
	}
	return fmt.Sprintf("%s; %d of 3 changes; job: %s; reconnect: %s; %d restarted", ready, f.arrived.total(), f.started, f.reconnects, f.disturbed)
}

// Slow is a link that becomes slow under a running node, and later drops for
// long enough that every connection must be made again.
func Slow(roundTrip time.Duration) Row {
	return scenario[slowFigures]{
		name:    "slow-" + roundTrip.String(),
		fault:   "A round trip of " + spell(roundTrip),
		target:  "Be ready, deliver changes, start a Vault job and reconnect wherever stock does, and about as soon",
		cluster: everything,
		prepare: withReaders(variable, key, polledSecret),
		measure: func(ctx context.Context, s *side) (slowFigures, error) { return measureSlow(ctx, s, roundTrip) },
		judge: func(holdover, stock slowFigures) error {
			missed := errors.Join(
				unless(stock.arrived.total() > 0, "stock delivered nothing, so it is no control"),
				unless(holdover.ready || !stock.ready, "the node did not stay ready"),
				unless(holdover.started != never || stock.started == never, "the Vault job did not start"),
				unless(!slices.Contains(holdover.reconnects, never) || slices.Contains(stock.reconnects, never), "the node did not reconnect"),
				judgeReconnect(holdover.reconnects, stock.reconnects, roundTrip),
				unless(holdover.disturbed <= stock.disturbed, "tasks were restarted"),
			)
			for _, kind := range kinds {
				missed = errors.Join(missed, unless(holdover.arrived[kind] >= stock.arrived[kind], "the change in %s did not arrive", kind))
			}
			return missed
		},
	}.row()
}

func measureSlow(ctx context.Context, s *side, roundTrip time.Duration) (f slowFigures, err error) {
	// Enough for the longest pause between retries, and then a dozen exchanges.
	limit := heartbeatPause + 10*time.Second + 12*roundTrip
	s.wire.Shape(wire.Shape{RoundTrip: roundTrip})

	var group errgroup.Group
	group.Go(func() error {
		f.ready = timeUntil(ctx, time.Minute, s.nodeIs(ctx, api.NodeStatusDisconnected)) == never
		return nil
	})
	group.Go(func() error {
		task, err := s.client.Submit(ctx, polledSecret.job("new", s.readers[2].path))
		if err == nil {
			f.started = timeUntil(ctx, limit, task.Alive)
		}
		return err
	})
	group.Go(func() error {
		// By now each side has had time to form an opinion of the link.
		pause(ctx, 15*time.Second)
		if err := s.change(ctx, "second"); err != nil {
			return err
		}
		timeUntil(ctx, limit-15*time.Second, s.allShow("second"))
		f.arrived = tally{}
		f.arrived.addArrivals(s, "second")
		return nil
	})
	if err := group.Wait(); err != nil {
		return f, err
	}
	for range reconnectTries {
		if err := s.loseNode(ctx, sessionLife+5*time.Second); err != nil {
			return f, err
		}
		s.link.Flow()
		took := timeUntil(ctx, limit, s.nodeIs(ctx, api.NodeStatusReady))
		if f.reconnects = append(f.reconnects, took); took <= promptReconnect(roundTrip) || took == never {
			break
		}
	}
	f.disturbed = s.disturbed()
	return f, nil
}

const congestedChanges = 4

type deliveries struct {
	arrived       tally
	of, disturbed int
}

func (d deliveries) String() string {
	return fmt.Sprintf("%s, of %d each; %d restarted", d.arrived, d.of, d.disturbed)
}

// Congested is a narrow link whose queue a download keeps full. The Vault
// task's token lasts a minute, and the task restarts if it is not renewed.
func Congested() Row {
	options := everything
	options.VaultTokenPeriod = time.Minute
	return scenario[deliveries]{
		name:    "congested",
		fault:   "64 kbit/s under somebody's download",
		target:  "Deliver as many changes as stock, and restart nothing that stock does not",
		cluster: options,
		prepare: withReaders(variable, key, polledSecret),
		measure: measureCongested,
		judge: func(holdover, stock deliveries) error {
			return errors.Join(
				unless(stock.arrived.total() > 0, "stock delivered nothing, so it is no control"),
				unless(holdover.arrived.total() >= stock.arrived.total(), "fewer changes arrived"),
				unless(holdover.disturbed <= stock.disturbed, "tasks were restarted"),
			)
		},
	}.row()
}

func measureCongested(ctx context.Context, s *side) (d deliveries, err error) {
	s.wire.Shape(wire.Shape{RoundTrip: ordinary.RoundTrip, BitsPerSecond: 64_000})
	downloading, stop := context.WithCancel(ctx)
	var download errgroup.Group
	download.Go(func() error {
		_, err := s.wire.Download(downloading)
		return err
	})
	defer func() {
		stop()
		err = errors.Join(err, download.Wait())
	}()

	pause(ctx, 15*time.Second) // for the queue to fill
	d = deliveries{arrived: tally{}, of: congestedChanges}
	for i := range congestedChanges {
		value := fmt.Sprint("change ", i)
		if err := s.change(ctx, value); err != nil {
			return d, err
		}
		// Time for a packet to be lost more than once, so that a count does not
		// turn on which one the queue happened to drop.
		pause(ctx, time.Minute)
		d.arrived.addArrivals(s, value)
	}

	// A token that expired meanwhile restarts its task only once Vault is heard.
	stop()
	if err := s.change(ctx, "after"); err != nil {
		return d, err
	}
	timeUntil(ctx, time.Minute, s.allShow("after"))
	pause(ctx, 5*time.Second)
	d.disturbed = s.disturbed()
	return d, nil
}
