package badlinks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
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
			s.consulSockets = s.consulsSockets()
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
				counts = append(counts, s.consulsSockets()-s.consulSockets)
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
				// Stock has one more for its other calls, except just after a loss has broken it.
				unless(holdover.connections <= max(stock.connections, tasks*keysEach+1), "Consul holds more connections"),
				unless(holdover.arrived != never, "the next change did not arrive"),
			)
		},
	}.row()
}

// consulsSockets counts the process's own. Consul keeps that of a blocking query, and
// holds it against the client, even after a reset has taken it off the wire. TCP on
// other ports is left out, since Consul also connects to itself, at a time of its choosing.
func (s *side) consulsSockets() (count int) {
	const local, inode = 1, 9
	port, _ := strconv.Atoi(s.Consul.URL[strings.LastIndex(s.Consul.URL, ":")+1:]) // the judge notices too few
	others := map[string]bool{}
	table, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/tcp", s.Consul.PID()))
	for line := range strings.Lines(string(table)) {
		if row := strings.Fields(line); !strings.HasSuffix(row[local], fmt.Sprintf(":%04X", port)) {
			others["socket:["+row[inode]+"]"] = true
		}
	}
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", s.Consul.PID())) // fails only on a bad pattern
	for _, file := range files {
		if target, _ := os.Readlink(file); strings.HasPrefix(target, "socket:") && !others[target] {
			count++
		}
	}
	return count
}
