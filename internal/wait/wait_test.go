package wait_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/wait"
)

func TestForEndsWithItsTimeAnyChannelOrItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		began := time.Now()
		must.True(t, wait.For(ctx, time.Minute, nil))
		must.True(t, wait.For(ctx, -time.Minute))
		must.Eq(t, time.Minute, time.Since(began))

		ready := make(chan struct{})
		close(ready)
		for i := range 4 {
			channels := make([]<-chan struct{}, 4)
			channels[i] = ready
			must.True(t, wait.For(ctx, wait.Forever, channels...))
		}
		must.Eq(t, time.Minute, time.Since(began))

		must.False(t, wait.For(ctx, wait.Forever))
		must.Eq(t, time.Hour, time.Since(began))
		must.False(t, wait.For(ctx, 0, ready))
	})
}

func TestABroadcastWakesAllWhoWaitAndNobodyLater(t *testing.T) {
	closed := func(c <-chan struct{}) bool {
		select {
		case <-c:
			return true
		default:
			return false
		}
	}
	var s wait.Signal
	s.Broadcast()
	first, second := s.Next(), s.Next()
	must.False(t, closed(first))
	s.Broadcast()
	must.True(t, closed(first) && closed(second))
	must.False(t, closed(s.Next()))
}

func TestLoopRetriesOnlyWhatIsNotDoneAndMissesNoChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		var one, other wait.Signal
		var at []time.Duration
		began := time.Now()
		time.AfterFunc(time.Minute, other.Broadcast)
		wait.Loop(ctx, time.Second, func(context.Context) (done bool) {
			if at = append(at, time.Since(began)); len(at) == 3 {
				one.Broadcast() // while it works
			}
			return len(at) >= 3
		}, one.Next, other.Next)
		must.Eq(t, []time.Duration{0, time.Second, 2 * time.Second, 2 * time.Second, time.Minute}, at)
	})
}

func TestWithinEndsWithEitherContextOrItsCancel(t *testing.T) {
	for ending := range 3 {
		synctest.Test(t, func(t *testing.T) {
			parent, endParent := context.WithCancel(t.Context())
			other, endOther := context.WithCancel(t.Context())
			ctx, cancel := wait.Within(parent, other)
			var ended atomic.Bool
			context.AfterFunc(ctx, func() { ended.Store(true) })
			synctest.Wait()
			must.False(t, ended.Load())
			[]context.CancelFunc{endParent, endOther, cancel}[ending]()
			synctest.Wait()
			must.True(t, ended.Load())
		})
	}
}
