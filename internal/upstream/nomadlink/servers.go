package nomadlink

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/nodetls"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	// A slow server gets rivals after suspectAfter, but keeps its place until
	// replaceAfter: a switch cuts every exec and log stream.
	suspectAfter = time.Second
	replaceAfter = 2500 * time.Millisecond
	// Rivals start one by one, so that clients spread over healthy servers.
	dialStagger  = 200 * time.Millisecond
	failoverWait = 10 * time.Second
)

var errNoServers = errors.New("no server is known: set client.servers, server_join or Consul auto-join")

// Remember stores the servers' own list of themselves.
func (l *Link) Remember(addresses []string) {
	slices.Sort(addresses)
	if old, _ := l.remembered.Get(l.Region); len(addresses) > 0 && !slices.Equal(old, addresses) {
		l.remembered.Set(l.Region, addresses)
	}
}

// candidates lists every known server, the configured and found ones after
// those that the cluster advertised.
func (l *Link) candidates() []string {
	advertised, _ := l.remembered.Get(l.Region)
	l.mu.Lock()
	others := slices.Concat(l.Finder.Static(), l.found)
	l.mu.Unlock()

	var all []string
	for _, group := range [][]string{advertised, others} {
		for _, i := range rand.Perm(len(group)) {
			if !slices.Contains(all, group[i]) {
				all = append(all, group[i])
			}
		}
	}
	return all
}

// find looks for servers at the start, and again while there is none.
func (l *Link) find(ctx context.Context) {
	complaint := ""
	for first := true; ctx.Err() == nil; first = false {
		if view := l.View(); !first && (!view.Down() || view.Drilling()) {
			select {
			case <-view.Changed:
			case <-ctx.Done():
			}
			continue
		}
		found, err := l.Finder.Find(ctx)
		if len(found) > 0 {
			l.mu.Lock()
			l.found = found
			l.mu.Unlock()
			l.switched.Broadcast()
		}
		if err != nil && ctx.Err() == nil && err.Error() != complaint && l.Settled(ctx).Down() {
			complaint = err.Error()
			l.Log.Warn("could not look for servers everywhere", "error", err)
		}
		wait.For(ctx, l.FindEvery)
	}
}

// probe succeeds if, when it returns, the Link has a server that knows a
// leader. One that merely answers is not enough: it serves old data as a
// success, and takes no writes.
func (l *Link) probe(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	incumbent := l.open()
	verdict, patience := make(chan error, 1), time.After(replaceAfter)
	var incumbentErr error
	var busy func() bool
	if incumbent != nil {
		busy = incumbent.traffic.watch()
		wg.Go(func() { verdict <- l.askLeader(ctx, incumbent) })
		select {
		case incumbentErr = <-verdict:
			if incumbentErr == nil {
				return nil
			}
		case <-time.After(suspectAfter):
		}
	}

	var rival *session
	raced := make(chan error, 1)
	wg.Go(func() {
		var err error
		rival, err = l.race(ctx)
		raced <- err
	})
	if incumbent != nil && incumbentErr == nil {
		select {
		case incumbentErr = <-verdict:
		case <-patience:
			if !busy() {
				incumbentErr = context.DeadlineExceeded
			}
		}
		if incumbentErr == nil {
			cancel()
		}
	}

	err := <-raced
	switch {
	case err == nil && ctx.Err() == nil && (l.open() == nil || l.open() == incumbent):
		l.use(rival)
		return nil
	case err == nil:
		_ = rival.Close()
		return nil
	case incumbent != nil && incumbentErr == nil:
		return nil
	case errors.Is(incumbentErr, upstream.ErrNoLeader):
		return incumbentErr
	}
	return err
}

// race returns a session with the first candidate that knows a leader.
func (l *Link) race(ctx context.Context) (*session, error) {
	found := l.switched.Next()
	addresses := l.candidates()
	if len(addresses) == 0 {
		select {
		case <-found:
			addresses = l.candidates()
		case <-time.After(replaceAfter):
		case <-ctx.Done():
		}
	}

	ctx, won := context.WithCancel(ctx)
	defer won()
	var wg sync.WaitGroup
	var mu sync.Mutex
	var winner *session
	cause := errNoServers
	for i, address := range addresses {
		wg.Go(func() {
			if !wait.For(ctx, min(time.Duration(i)*dialStagger, suspectAfter)) {
				return
			}
			s, err := l.connect(ctx, address)
			if err == nil {
				err = l.askLeader(ctx, s)
			}
			mu.Lock()
			defer mu.Unlock()
			if err == nil && winner == nil {
				winner = s
				won()
				return
			}
			if s != nil {
				_ = s.Close()
			}
			if err != nil && !errors.Is(cause, upstream.ErrNoLeader) && !nodetls.IsFailure(cause) {
				cause = err
			}
		})
	}
	wg.Wait()
	switch {
	case winner != nil:
		return winner, nil
	case nodetls.IsFailure(cause):
		return nil, fmt.Errorf("TLS failure: %w", cause)
	}
	return nil, cause
}

func (l *Link) askLeader(ctx context.Context, s *session) error {
	ask := rpcwire.Map{"Region": rpcwire.Text(l.Region), "AllowStale": rpcwire.Bool(true)}
	leader, err := s.call(ctx, "Status.Leader", ask.Value())
	switch {
	case err != nil && s.IsClosed():
		return fmt.Errorf("%s: %w", s.address, s.closeCause())
	case err != nil:
		return fmt.Errorf("%s: %w", s.address, err)
	case leader.Text() == "":
		return upstream.ErrNoLeader
	}
	return nil
}

// closeCause is why a closed session ended. A refused client certificate shows
// only there.
func (s *session) closeCause() error {
	_, err := s.Accept()
	if !nodetls.IsFailure(err) {
		return errors.New("connection closed")
	}
	return err
}
