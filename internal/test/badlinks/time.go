package badlinks

import (
	"context"
	"fmt"
	"math"
	"time"
)

// A delay is how long something took.
type delay time.Duration

// never is the delay of what did not happen in time.
const never = delay(math.MaxInt64)

func (d delay) String() string {
	if d == never {
		return "never"
	}
	return fmt.Sprintf("%.1f s", time.Duration(d).Seconds())
}

// timeUntil waits for something to hold, up to the limit.
func timeUntil(ctx context.Context, limit time.Duration, holds func() bool) delay {
	for start := time.Now(); ctx.Err() == nil; pause(ctx, 200*time.Millisecond) {
		if holds() {
			return delay(time.Since(start))
		}
		if time.Since(start) >= limit {
			break
		}
	}
	return never
}

// pause ends early with the context, whose end then voids the row's figures.
func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// spell writes a period of a scenario as the table has it.
func spell(d time.Duration) string {
	if d >= 2*time.Minute {
		return fmt.Sprintf("%g minutes", d.Minutes())
	}
	return fmt.Sprintf("%g s", d.Seconds())
}
