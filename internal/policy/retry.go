package policy

import (
	"math"
	"time"
)

// Retry is one of Nomad's *_retry blocks, which Holdover's own retries follow.
type Retry struct {
	Attempts            int           // zero: unlimited
	Backoff, MaxBackoff time.Duration // zero: none, and no ceiling
}

// DefaultRetry is Nomad's.
var DefaultRetry = Retry{Attempts: 12, Backoff: 250 * time.Millisecond, MaxBackoff: time.Minute}

// These bound the settings that would have a query spin, or sleep for days.
const (
	leastPause = 10 * time.Millisecond
	mostPause  = time.Hour
)

// After returns the pause that follows another, or the first if that is zero.
func (r Retry) After(pause time.Duration) time.Duration {
	return min(max(2*pause, r.Backoff, leastPause), r.Longest())
}

// Longest is the longest pause.
func (r Retry) Longest() time.Duration {
	if r.MaxBackoff <= 0 {
		return mostPause
	}
	return min(max(r.MaxBackoff, leastPause), mostPause)
}

// Window adds up Nomad's attempts, each of that length, and the pauses between them,
// which double up to MaxBackoff. It reports whether the attempts ever run out.
func (r Retry) Window(attempt time.Duration) (_ time.Duration, ends bool) {
	attempts, pause, ceiling := r.Attempts, float64(r.Backoff), float64(r.MaxBackoff)
	if attempts == 0 {
		return 0, false
	}
	if ceiling <= 0 {
		ceiling = math.MaxInt64
	}
	total := (float64(attempts) + 1) * float64(attempt)
	for ; attempts > 0 && pause > 0 && pause < ceiling; attempts-- {
		total += pause
		pause *= 2
	}
	total += float64(attempts) * min(pause, ceiling)
	if total >= math.MaxInt64 {
		return 0, false // centuries
	}
	return time.Duration(total), true
}
