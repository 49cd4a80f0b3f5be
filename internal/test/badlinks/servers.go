package badlinks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

var threeServers = cluster.Options{Servers: 3, TLS: true}

// serverInUse returns the index of the server that the first reader's changes
// come from: the one whose route carries a large one.
func (s *side) serverInUse(ctx context.Context) (int, error) {
	routes := s.routes[structs.KindNomad]
	bytes := make([]int, len(routes))
	// The first change may answer a watch that was left on an earlier server.
	for _, letter := range []string{"a", "b"} {
		for i, route := range routes {
			bytes[i] = route.Counts().Bytes
		}
		value := strings.Repeat(letter, 12<<10)
		if err := s.change(ctx, value); err != nil {
			return 0, err
		}
		if timeUntil(ctx, time.Minute, s.allShow(value)) == never {
			return 0, errors.New("a change did not arrive with every server up")
		}
	}
	for i, route := range routes {
		bytes[i] = route.Counts().Bytes - bytes[i]
	}
	return slices.Index(bytes, slices.Max(bytes)), nil
}

type survival bool

func (kept survival) String() string {
	if kept {
		return "Task kept"
	}
	return "Task killed"
}

// LostQuorum kills the two servers that the node is not using. The third still
// answers stale reads, which is all that a task that opted out has.
func LostQuorum() Row {
	return scenario[survival]{
		name:    "quorum",
		fault:   "Lost quorum",
		target:  "Keep the task that opted out",
		cluster: threeServers,
		retries: new(cluster.ShortRetries),
		prepare: func(ctx context.Context, s *side) error {
			job := variable.job("opted-out", "app")
			job.Meta = map[string]string{structs.MetaStaleOK: "false"}
			if err := s.startClient(ctx); err != nil {
				return err
			}
			if err := s.addReader(ctx, variable, "app", job); err != nil {
				return err
			}
			return s.waitStarted(ctx)
		},
		measure: func(ctx context.Context, s *side) (survival, error) {
			survivor, err := s.serverInUse(ctx)
			for i, server := range s.Servers {
				if i != survivor {
					err = errors.Join(err, server.Stop(ctx, syscall.SIGKILL))
				}
			}
			// Several heartbeats fail in this time, and so would a probe.
			return timeUntil(ctx, 90*time.Second, func() bool { return s.disturbed() > 0 }) == never, err
		},
		judge: func(holdover, stock survival) error {
			return errors.Join(unless(bool(stock), "stock lost the task, so it is no control"), unless(bool(holdover), "the task was killed"))
		},
	}.row()
}

// tries are the delays of one thing, done several times.
type tries []delay

func (t tries) mean() (mean delay) {
	if slices.Contains(t, never) {
		return never
	}
	for _, d := range t {
		mean += d / delay(len(t))
	}
	return mean
}

func (t tries) String() string {
	return fmt.Sprintf("%s (mean of %d, from %s to %s)", t.mean(), len(t), slices.Min(t), slices.Max(t))
}

// SilentServer drops all packets of the server in use, and times a change.
func SilentServer() Row {
	// Stock notices at its next keep-alive, and those are 30 s apart from the
	// last failover. These pauses spread the tries evenly over that cycle.
	pauses := []time.Duration{2 * time.Second, 8 * time.Second, 14 * time.Second, 20 * time.Second, 26 * time.Second}
	return scenario[tries]{
		name:    "silent-server",
		fault:   "One of three servers silent",
		target:  "Fail over sooner than stock",
		cluster: threeServers,
		prepare: withReaders(variable),
		measure: func(ctx context.Context, s *side) (took tries, err error) {
			for _, wait := range pauses {
				silence := time.Now().Add(wait)
				inUse, err := s.serverInUse(ctx)
				if err != nil {
					return nil, err
				}
				pause(ctx, time.Until(silence))
				s.routes[structs.KindNomad][inUse].Lose()
				if err := s.change(ctx, "past a silent server"); err != nil {
					return nil, err
				}
				took = append(took, timeUntil(ctx, 2*sessionLife, s.allShow("past a silent server")))
				s.link.Flow()
			}
			return took, nil
		},
		judge: func(holdover, stock tries) error {
			return unless(holdover.mean() < stock.mean(), "a change took longer to arrive")
		},
	}.row()
}
