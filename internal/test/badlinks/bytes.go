package badlinks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/wire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// settling lets the traffic of a start die down before bytes are counted.
const settling = 20 * time.Second

func bytes(c wire.Counts) int { return c.Bytes }
func dials(c wire.Counts) int { return c.Dials }

// countDuring returns what was put on the link while the work ran.
func (s *side) countDuring(what func(wire.Counts) int, work func()) tally {
	counted := tally{}
	for kind, routes := range s.routes {
		counted[kind] = -what(routes.Counts())
	}
	work()
	for kind, routes := range s.routes {
		counted[kind] += what(routes.Counts())
	}
	return counted
}

// scaled returns each number times the factor, rounded.
func (t tally) scaled(factor float64) tally {
	scaled := tally{}
	for kind, n := range t {
		scaled[kind] = int(float64(n)*factor + 0.5)
	}
	return scaled
}

func atMost(times float64, holdover, stock int) error {
	ratio := float64(holdover) / float64(stock)
	return unless(ratio <= times, "%.2f times stock's bytes", ratio)
}

type restFigures struct {
	bytes  tally
	period time.Duration
}

func (f restFigures) String() string {
	const month = 30 * 24 * time.Hour
	monthly := f.bytes.scaled(float64(month) / float64(f.period) / 1e6)
	return fmt.Sprintf("%d MB a month (%s)", monthly.total(), monthly)
}

// AtRest is a good link, and a task for each upstream whose data never changes.
// Holdover may use that many times stock's bytes.
func AtRest(period time.Duration, times float64) Row {
	return resting("rest", "three tasks", times, period, withReaders(variable, key, quietSecret))
}

// SharedAtRest is the same with many tasks, each of which reads from all three upstreams.
func SharedAtRest(period time.Duration) Row {
	return resting("rest-shared", "20 tasks on the same variable, key and secret", 0.35, period, withCopies(20, everywhere))
}

func resting(name, tasks string, times float64, period time.Duration, prepare func(context.Context, *side) error) Row {
	return scenario[restFigures]{
		name:    name,
		fault:   "At rest, " + tasks + ", " + spell(period),
		target:  fmt.Sprintf("Use at most %g times stock's bytes", times),
		cluster: everything,
		prepare: prepare,
		measure: func(ctx context.Context, s *side) (restFigures, error) {
			pause(ctx, max(settling, period/8))
			used := s.countDuring(bytes, func() { pause(ctx, period) })
			return restFigures{used, period}, unless(s.disturbed() == 0, "a task restarted at rest")
		},
		judge: func(holdover, stock restFigures) error {
			return atMost(times, holdover.bytes.total(), stock.bytes.total())
		},
	}.row()
}

type stallFigures struct {
	bytes             tally
	lostRPC           int // of those
	events, disturbed int
}

func (f stallFigures) String() string {
	kB := f.bytes.scaled(1e-3)
	return fmt.Sprintf("%d kB (%s; %d of Nomad's lost); %d events; %d restarted", kB.total(), kB, f.lostRPC/1000, f.events, f.disturbed)
}

// Stalling is a link that loses all packets for 5 s in every 20.
func Stalling(period time.Duration) Row {
	const stall, cycle = 5 * time.Second, 20 * time.Second
	return scenario[stallFigures]{
		name:    "stalling",
		fault:   "A 5 s stall in every 20, ten tasks, " + spell(period),
		target:  "Use at most 1.5 times stock's bytes; send no event",
		cluster: everything,
		prepare: withReaders(append(slices.Repeat([]source{variable, key, quietSecret}, 3), variable)...),
		measure: func(ctx context.Context, s *side) (f stallFigures, err error) {
			pause(ctx, settling)
			before := s.routes[structs.KindNomad].Counts()
			f.bytes = s.countDuring(bytes, func() {
				for range period / cycle {
					s.link.Lose()
					pause(ctx, stall)
					s.link.Flow()
					pause(ctx, cycle-stall)
				}
			})
			f.lostRPC, f.disturbed = s.routes[structs.KindNomad].Counts().Since(before).Lost, s.disturbed()
			f.events, err = s.holdoverEvents(ctx)
			return f, err
		},
		judge: func(holdover, stock stallFigures) error {
			return errors.Join(
				// The servers time heartbeats at random, and each that meets a stall is
				// sent five times. In minutes, that luck is worth more than the margin.
				atMost(1.5, holdover.bytes.total()-holdover.lostRPC, stock.bytes.total()-stock.lostRPC),
				unless(holdover.events == 0, "events were sent"),
				unless(holdover.disturbed == 0, "tasks were restarted"),
			)
		},
	}.row()
}

// holdoverEvents counts ours among the events that the servers keep, which are
// the last ten of the node and of each task.
func (s *side) holdoverEvents(ctx context.Context) (count int, err error) {
	node, err := s.client.Node(ctx)
	if err != nil {
		return 0, err
	}
	for _, event := range node.Events {
		if event.Subsystem == "Holdover" {
			count++
		}
	}
	for _, r := range s.readers {
		state, err := r.State(ctx)
		if err != nil {
			return 0, err
		}
		for _, event := range state.Events {
			if strings.HasPrefix(event.Type, "Template ") {
				count++
			}
		}
	}
	return count, nil
}

type sharedFigures struct{ bytes, arrived int }

func (f sharedFigures) String() string {
	return fmt.Sprintf("%.1f kB; %d changes reached every task", float64(f.bytes)/1e3, f.arrived)
}

// SharedKey is many tasks that watch the same Consul key.
func SharedKey() Row {
	const tasks, changes = 20, 10
	return scenario[sharedFigures]{
		name:    "shared-key",
		fault:   "20 tasks on one Consul key, ten changes",
		target:  "Use at most a quarter of stock's Consul bytes",
		cluster: cluster.Options{Consul: true, TLS: true},
		prepare: withCopies(tasks, key),
		measure: func(ctx context.Context, s *side) (f sharedFigures, err error) {
			pause(ctx, settling)
			f.bytes = s.countDuring(bytes, func() {
				for i := range changes {
					value, next := fmt.Sprint("change ", i), time.Now().Add(4*time.Second)
					err = errors.Join(err, s.change(ctx, value))
					if timeUntil(ctx, 30*time.Second, s.allShow(value)) != never {
						f.arrived++
					}
					pause(ctx, time.Until(next))
				}
			})[structs.KindConsul]
			return f, err
		},
		judge: func(holdover, stock sharedFigures) error {
			return errors.Join(atMost(0.25, holdover.bytes, stock.bytes), unless(holdover.arrived == changes, "changes did not arrive"))
		},
	}.row()
}
