package policy

import "time"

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
