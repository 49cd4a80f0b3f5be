package badlinks

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/wire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// returnFigures are for several returns of a link or a query. Each has its luck, so
// they are judged together.
type returnFigures struct {
	took []delay
	cost int
	unit string
}

func (f returnFigures) String() string {
	return fmt.Sprintf("mean %s of %s; %d %s each", f.mean(), f.took, f.cost/len(f.took), f.unit)
}

func (f returnFigures) mean() (mean delay) {
	for _, took := range f.took {
		if took == never {
			return never
		}
		mean += took / delay(len(f.took))
	}
	return mean
}

func (f returnFigures) within(margin delay, stock returnFigures) error {
	return unless(f.mean()-margin <= stock.mean() && f.mean() != never, "%.2f times stock's time", float64(f.mean())/float64(stock.mean()))
}

// Reconnect is a slow link that drops for longer than a connection lasts. Bytes are
// counted until well after the node is ready, since our events follow it.
func Reconnect(roundTrip time.Duration) Row {
	const times = 4
	return scenario[returnFigures]{
		name:    "reconnect-" + roundTrip.String(),
		fault:   "Reconnecting at a round trip of " + spell(roundTrip),
		target:  "Be ready as soon as stock, for at most 1.6 times its bytes to the servers",
		cluster: everything,
		prepare: withReaders(variable, key, quietSecret),
		measure: func(ctx context.Context, s *side) (returnFigures, error) {
			f := returnFigures{unit: "kB"}
			s.wire.Shape(wire.Shape{RoundTrip: roundTrip})
			pause(ctx, time.Minute) // for each side to form an opinion of the link
			for range times {
				if err := s.loseNode(ctx, sessionLife+5*time.Second); err != nil {
					return f, err
				}
				f.cost += s.countDuring(bytes, func() {
					s.link.Flow()
					f.took = append(f.took, timeUntil(ctx, heartbeatPause+20*roundTrip, s.nodeIs(ctx, api.NodeStatusReady)))
					pause(ctx, 10*time.Second+5*roundTrip)
				})[structs.KindNomad] / 1000
			}
			return f, nil
		},
		judge: func(holdover, stock returnFigures) error {
			return errors.Join(holdover.within(0, stock), atMost(1.6, holdover.cost, stock.cost))
		},
	}.row()
}

// CatchUp is one Consul key that fails for a while, with the same retries on both
// sides. It needs no wire.
func CatchUp() Row {
	// The margin is how often timeUntil looks.
	const times, margin = 10, delay(200 * time.Millisecond)
	return scenario[returnFigures]{
		name:     "catch-up",
		fault:    "One Consul key fails for 20 s, with the same retry settings",
		target:   "Catch up as soon as stock, with no more requests",
		cluster:  cluster.Options{Consul: true},
		unshaped: true,
		retries:  new(cluster.EndlessRetries),
		prepare: func(ctx context.Context, s *side) (err error) {
			if s.fault, err = newFailingPath(s, http.StatusInternalServerError); err != nil {
				return err
			}
			return withReaders(key)(ctx, s)
		},
		measure: func(ctx context.Context, s *side) (returnFigures, error) {
			f, proxy := returnFigures{unit: "failed requests"}, s.fault.(failingPath)
			for i := range times {
				value := fmt.Sprint("change ", i)
				proxy.Fail(proxy.status)
				// The fault ends at a different point between two retries each time.
				pause(ctx, 20*time.Second+time.Duration(i)*time.Second/times)
				if err := s.change(ctx, value); err != nil {
					return f, err
				}
				proxy.Mend()
				f.took = append(f.took, timeUntil(ctx, time.Minute, s.allShow(value)))
				pause(ctx, 6*time.Second)
			}
			f.cost = int(proxy.Failed.Load())
			return f, nil
		},
		judge: func(holdover, stock returnFigures) error {
			return errors.Join(holdover.within(margin, stock), unless(holdover.cost <= stock.cost, "%d requests against %d", holdover.cost, stock.cost))
		},
	}.row()
}
