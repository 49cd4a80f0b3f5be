package nomadlink

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/nodetls"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	// Servers are dialled one by one, so that clients spread over healthy ones.
	dialStagger = 200 * time.Millisecond
	maxStagger  = time.Second
	// findWait is how long a first search waits for discovery to name a server.
	findWait = 2500 * time.Millisecond

	// These are stock Nomad's times for a dial, and for its keepalive to give up
	// on a session. A task that opts out needs its calls to fail as they would there.
	dialTimeout    = 10 * time.Second
	silenceTimeout = 40 * time.Second
	connectTimeout = time.Minute
)

// probe succeeds if the Link has a server that knows a leader. One that merely
// answers is kept for want of a better, since stale reads work there. But it may
// serve old data, and takes no writes.
func (l *Link) probe(ctx context.Context, fresh bool) error {
	view, s := l.View(), l.open()
	if s != nil && view.Down() && s.traffic.silence() > max(silenceTimeout, 2*view.Patience()) {
		l.useIf(nil, func(current *session) bool { return current == s })
		s = nil
	}
	switch {
	case fresh:
		return l.race(ctx)
	case s != nil:
		return l.askLeader(ctx, s)
	}
	search := l.searching(false)
	if !wait.For(ctx, wait.Forever, search.Done) {
		return ctx.Err()
	}
	return search.Result
}

// race connects to every server until one knows a leader, and offers each
// session that answers.
func (l *Link) race(ctx context.Context) error {
	found := l.switched.Next()
	addresses := l.candidates()
	if len(addresses) == 0 && wait.For(ctx, findWait, found) {
		addresses = l.candidates()
	}

	racing, won := context.WithCancel(ctx)
	defer won()
	var wg sync.WaitGroup
	var mu sync.Mutex
	cause := errNoServers
	for i, address := range addresses {
		wg.Go(func() {
			if !wait.For(racing, min(time.Duration(i)*dialStagger, maxStagger)) {
				return
			}
			s, err := l.connect(racing, address)
			if err == nil {
				early := l.useEarly(racing, s)
				if err = l.askLeader(racing, s); err == nil {
					won()
				}
				if !early && (err != nil && !errors.Is(err, upstream.ErrNoLeader) || !l.offer(ctx, s)) {
					_ = s.Close()
				}
			}
			mu.Lock()
			defer mu.Unlock()
			if err == nil || cause != nil && !errors.Is(cause, upstream.ErrNoLeader) && !nodetls.IsFailure(cause) {
				cause = err
			}
		})
	}
	wg.Wait()
	if cause != nil && nodetls.IsFailure(cause) {
		return fmt.Errorf("TLS failure: %w", cause)
	}
	return cause
}

// useEarly saves a reconnect one round trip. A TLS handshake shows that a server is
// there, so calls need not wait until it has named a leader. If it hangs or knows
// none, the next session that does takes its place.
func (l *Link) useEarly(ctx context.Context, s *session) (taken bool) {
	s.unfit.Store(true)
	return l.TLS != nil && l.useIf(s, func(current *session) bool {
		view := l.View()
		return ctx.Err() == nil && view.Down() && !view.Drilling() && (current == nil || current.IsClosed())
	})
}

// offer makes a session that has answered the one in use, if that has proved
// worse. A switch cuts every exec and log stream.
func (l *Link) offer(ctx context.Context, s *session) (taken bool) {
	old := l.open()
	silent := old != nil && old.traffic.silence() > 0
	return l.useIf(s, func(current *session) bool {
		return ctx.Err() == nil && !l.View().Drilling() &&
			(current == nil || current.IsClosed() || current == old && silent || current.unfit.Load() && !s.unfit.Load())
	})
}

func (l *Link) askLeader(ctx context.Context, s *session) error {
	ask, sent := rpcwire.Map{"Region": rpcwire.Text(l.Region), "AllowStale": rpcwire.Bool(true)}, time.Now()
	s.traffic.asked()
	leader, err := s.call(ctx, "Status.Leader", ask.Value())
	if _, remote := errors.AsType[RemoteError](err); err == nil || remote {
		l.Measure(sent)
		s.unfit.Store(leader.Text() == "")
	}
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
