package badlinks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// ShortWindows is a link that is up for 5 s in every 30. Every value changes
// in each gap.
func ShortWindows() Row {
	const (
		changes, enough = 6, 5
		window, gap     = 5 * time.Second, 25 * time.Second
		// Nothing crosses in a gap, so what is rendered this far into one came
		// through the window before it.
		rendering = 5 * time.Second
	)
	return scenario[deliveries]{
		name:    "windows",
		fault:   "Up for 5 s in every 30",
		target:  "Deliver 5 of 6 changes of each kind in their own window",
		cluster: everything,
		prepare: withReaders(variable, key, polledSecret),
		measure: func(ctx context.Context, s *side) (deliveries, error) {
			d := deliveries{arrived: tally{}, of: changes}
			s.link.Lose()
			pause(ctx, rendering)
			for i := range changes {
				value, opens := fmt.Sprint("change ", i), time.Now().Add(gap-rendering)
				if err := s.change(ctx, value); err != nil {
					return d, err
				}
				pause(ctx, time.Until(opens))
				s.link.Flow()
				pause(ctx, window)
				s.link.Lose()
				pause(ctx, rendering)
				d.arrived.addArrivals(s, value)
			}
			d.disturbed = s.disturbed()
			return d, nil
		},
		judge: func(holdover, stock deliveries) error {
			missed := unless(holdover.disturbed <= stock.disturbed, "tasks were restarted")
			for _, kind := range kinds {
				missed = errors.Join(missed, unless(holdover.arrived[kind] >= enough, "%d changes in %s arrived", holdover.arrived[kind], kind))
			}
			return missed
		},
	}.row()
}

type watchFigures struct {
	connections int
	arrived     delay
}

func (f watchFigures) String() string {
	return fmt.Sprintf("%d connections; next change: %s", f.connections, f.arrived)
}

// ManyWatches is a node with many Consul watches, on a link that drops now and
// then. Consul has its default limit, and no TLS, so each watch is a connection.
func ManyWatches() Row {
	const tasks, keysEach, losses = 4, 30, 4
	return scenario[watchFigures]{
		name:    "watches",
		fault:   "Four 7 s losses, 120 Consul watches",
		target:  "Leave Consul with no more connections than stock does",
		cluster: cluster.Options{Consul: true, ConsulLimitsClients: true},
		prepare: func(ctx context.Context, s *side) error {
			s.consulSockets = sockets(s.Consul.PID())
			if err := s.startClient(ctx); err != nil {
				return err
			}
			for task := range tasks {
				name := fmt.Sprint("watcher-", task)
				job := key.job(name, name)
				for i := 1; i < keysEach; i++ {
					path := fmt.Sprintf("others/%d/%d", task, i)
					if err := s.Consul.Put(ctx, path, firstValue); err != nil {
						return err
					}
					job.Templates[0].Text += fmt.Sprintf(`{{ $_ := key %q }}`, path)
				}
				if err := s.addReader(ctx, key, name, job); err != nil {
					return err
				}
			}
			return s.waitStarted(ctx)
		},
		measure: func(ctx context.Context, s *side) (f watchFigures, err error) {
			for range losses {
				pause(ctx, 13*time.Second)
				s.link.Lose()
				pause(ctx, 7*time.Second)
				s.link.Flow()
			}
			// The median leaves out connections that only come and go.
			var counts []int
			for range 21 {
				pause(ctx, time.Second)
				counts = append(counts, sockets(s.Consul.PID())-s.consulSockets)
			}
			slices.Sort(counts)
			f.connections = counts[len(counts)/2]
			err = s.change(ctx, "second")
			f.arrived = timeUntil(ctx, 30*time.Second, s.allShow("second"))
			return f, err
		},
		judge: func(holdover, stock watchFigures) error {
			return errors.Join(
				unless(stock.connections >= tasks*keysEach, "stock has fewer connections than watches, so the count is wrong"),
				unless(holdover.connections <= stock.connections, "Consul holds more connections"),
				unless(holdover.arrived != never, "the next change did not arrive"),
			)
		},
	}.row()
}

// sockets counts a process's own. Consul keeps that of a blocking query, and
// holds it against the client, even after a reset has taken it off the wire.
func sockets(pid int) (count int) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // fails only on a bad pattern
	for _, file := range files {
		if target, _ := os.Readlink(file); strings.HasPrefix(target, "socket:") {
			count++
		}
	}
	return count
}
