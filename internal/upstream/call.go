package upstream

import (
	"context"
	"time"

	"github.com/nomad-holdover/holdover/internal/wait"
)

// linger is how long a call that nobody waits for is still given to succeed.
const linger = time.Minute

// Call is a call under way. It ends at the latest with a drill, or with its
// Monitor's Run.
type Call[T any] struct {
	Done   <-chan struct{}
	Result T // once Done is closed
	Began  time.Time
	Epoch  int64
	Cancel context.CancelFunc

	monitor *Monitor
}

// Start makes a call in the background. The caller must Cancel or Leave it.
func Start[T any](m *Monitor, call func(context.Context) T) *Call[T] {
	view, done := m.View(), make(chan struct{})
	ctx, cancel := context.WithCancel(view.uncut)
	c := &Call[T]{Done: done, Began: time.Now(), Epoch: view.Epoch, Cancel: cancel, monitor: m}
	go func() {
		defer close(done)
		defer cancel()
		c.Result = call(ctx)
	}()
	return c
}

// Ended reports whether there is a Result.
func (c *Call[T]) Ended() bool {
	select {
	case <-c.Done:
		return true
	default:
		return false
	}
}

// Leave lets the call go on for a while with nobody waiting. Cancelling would
// close a connection that may work, and lose the evidence that it does.
func (c *Call[T]) Leave() {
	if !c.Ended() {
		time.AfterFunc(linger, c.Cancel)
	}
}

// Await waits for the call while there is reason to expect an answer, and
// reports whether it has ended.
func (c *Call[T]) Await(ctx context.Context) bool {
	for !c.Ended() {
		view, left := c.monitor.View(), wait.Forever
		if view.Down() {
			left = view.Grace() - time.Since(c.Began)
		}
		if left <= 0 || c.monitor.Doubts(c.Epoch) || !wait.For(ctx, left, c.Done, view.Changed) {
			break
		}
	}
	return c.Ended()
}

// Try is for a caller that has something to do instead if the upstream is away.
// If there is no result by the time that is known, the call is left to go on.
func Try[T any](ctx context.Context, m *Monitor, call func(context.Context) T) (result T, ended bool) {
	return TryThrough(ctx, m, 0, call)
}

// TryThrough is Try, but waits for the call until the outage is as old as stall.
func TryThrough[T any](ctx context.Context, m *Monitor, stall time.Duration, call func(context.Context) T) (result T, ended bool) {
	c := Start(m, call)
	if !c.Await(ctx) {
		if view := m.View(); view.Down() {
			stall -= view.Age()
		}
		wait.For(ctx, stall, c.Done)
	}
	if c.Ended() {
		return c.Result, true
	}
	if c.Leave(); ctx.Err() != nil {
		c.Cancel()
	}
	return result, false
}
