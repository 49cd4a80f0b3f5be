// Package wait holds the ways in which goroutines wait: for a [Signal], for a
// time, or in the one retry [Loop].
package wait

import (
	"context"
	"time"
)

// Forever is a wait with no time limit.
const Forever time.Duration = 1<<63 - 1

// For waits until d has passed or one of up to four channels is ready, and
// reports whether ctx is still live. A nil channel is never ready.
func For(ctx context.Context, d time.Duration, channels ...<-chan struct{}) bool {
	var c [4]<-chan struct{}
	for i, channel := range channels { //nolint:staticcheck // copy would drop a fifth in silence
		c[i] = channel
	}
	var timeout <-chan time.Time
	if d != Forever {
		timeout = time.After(d)
	}
	select {
	case <-c[0]:
	case <-c[1]:
	case <-c[2]:
	case <-c[3]:
	case <-timeout:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Source returns a channel that is closed at the next change of something.
type Source func() <-chan struct{}

// Loop does some work now and whenever a source changes, until ctx ends. Work
// that is not done is also tried again after retry.
func Loop(ctx context.Context, retry time.Duration, work func(context.Context) (done bool), sources ...Source) {
	changes := make([]<-chan struct{}, len(sources))
	for ctx.Err() == nil {
		for i, next := range sources {
			changes[i] = next()
		}
		again := retry
		if work(ctx) {
			again = Forever
		}
		For(ctx, again, changes...)
	}
}

// Within returns a context that also ends when other does.
func Within(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
