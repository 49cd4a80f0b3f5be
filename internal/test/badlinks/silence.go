package badlinks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/hashicorp/nomad/api"
)

// stockReturn is how long stock Nomad takes, on average, to be ready once a
// link is back. It dials for 10 s, and then pauses for up to heartbeatPause at
// random, so for 15 s on average. The link returns during a pause 3 times in 5,
// and a third of the longest pause is then left. One try of stock's is luck, so
// Holdover is held to this.
const stockReturn = delay(heartbeatPause / 3 * 3 / 5)

type outageFigures struct {
	ready     delay
	dials     tally
	disturbed int
}

func (f outageFigures) String() string {
	return fmt.Sprintf("Ready: %s; %d dials (%s); %d restarted", f.ready, f.dials.total(), f.dials, f.disturbed)
}

// LongOutage is a link that loses all packets for that long, and then returns.
func LongOutage(length time.Duration) Row {
	return scenario[outageFigures]{
		name:    "outage",
		fault:   "A link that returns after " + spell(length),
		target:  fmt.Sprintf("Be ready sooner than stock's average of %s, with at most twice its dials", stockReturn),
		cluster: everything,
		prepare: func(ctx context.Context, s *side) error {
			if err := s.startClient(ctx); err != nil {
				return err
			}
			for i, from := range []source{variable, key, quietSecret} {
				job := from.job(from.pathOf(i), from.pathOf(i))
				// The token may really expire, which is not what this is about.
				if job.LostAfter = length + time.Hour; job.Vault {
					job.VaultChangeMode = "noop"
				}
				if err := s.addReader(ctx, from, job.Name, job); err != nil {
					return err
				}
			}
			return s.waitStarted(ctx)
		},
		measure: func(ctx context.Context, s *side) (f outageFigures, err error) {
			f.dials = s.countDuring(dials, func() { err = s.loseNode(ctx, length) })
			if err != nil {
				return f, err
			}
			s.link.Flow()
			f.ready = timeUntil(ctx, 3*heartbeatPause, s.nodeIs(ctx, api.NodeStatusReady))
			f.disturbed = s.disturbed()
			return f, nil
		},
		judge: func(holdover, stock outageFigures) error {
			ours, theirs := holdover.dials.total(), stock.dials.total()
			return errors.Join(
				unless(holdover.ready < stockReturn, "the node was not ready within %s", stockReturn),
				unless(ours <= 2*theirs, "%.1f times stock's dials", float64(ours)/float64(theirs)),
				unless(holdover.disturbed <= stock.disturbed, "tasks were restarted"),
			)
		},
	}.row()
}

// StopInSilence sends the agent SIGTERM at several points of an outage: with
// its connections seemingly alive, with calls overdue on them, and while it dials.
func StopInSilence() Row {
	// Each try must end within a minute of the agent's start. Nomad then asks Consul
	// about namespaces again, which is one more timeout for whichever side is later.
	silences := []time.Duration{2 * time.Second, 22 * time.Second, sessionLife + 2*time.Second}
	return scenario[tries]{
		name:    "stop",
		fault:   "Stopping the agent on a silent link",
		target:  "Take no longer than stock at its slowest, to the second",
		cluster: everything,
		prepare: withReaders(variable, key, polledSecret),
		measure: func(ctx context.Context, s *side) (took tries, err error) {
			for i, silence := range silences {
				s.link.Lose()
				pause(ctx, silence)
				asked := time.Now()
				if err := s.client.Agent.Stop(ctx, syscall.SIGTERM); err != nil {
					return nil, err
				}
				took = append(took, delay(time.Since(asked)))

				s.link.Flow()
				value := fmt.Sprint("change ", i)
				if err := errors.Join(s.change(ctx, value), s.client.Start(ctx), s.client.WaitReady(ctx)); err != nil {
					return nil, err
				}
				if timeUntil(ctx, time.Minute, s.allShow(value)) == never {
					return nil, errors.New("a change did not arrive after a restart")
				}
			}
			return took, nil
		},
		judge: func(holdover, stock tries) error {
			// Nomad's last two calls to Consul time out after 5 s each. One that was
			// already under way shortens that by luck, so the slowest tries count.
			return unless(time.Duration(slices.Max(holdover)-slices.Max(stock)).Round(time.Second) <= 0, "stopping took longer")
		},
	}.row()
}
