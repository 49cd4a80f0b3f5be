package clock

import (
	"slices"
	"time"
)

// A wall clock that has gone back is either wrong now or was wrong before, and
// nothing here can tell which. In doubt these rules count too much time.
const (
	// jitter is the largest difference between two readings that is not a step.
	jitter = time.Second
	// correction is the largest step that leaves the clock still to be set.
	correction = time.Hour
	// A clock that lags by more than reset may have lost its time altogether. It is
	// right again once it comes within near of where it should be.
	reset = 30 * 24 * time.Hour
	near  = 24 * time.Hour
	// leap is more than a machine is ever switched off: the clock has left 1970.
	leap = 5 * 365 * 24 * time.Hour

	maxGaps = 32
)

// makesUp reports whether a step forward looks like the mending of a lag.
func makesUp(step, lag time.Duration) bool { return step > lag-near || step > leap }

// switchedOff returns the time from the checkpoint to a later boot's reading of
// the wall clock, which is no less than least, and how far that clock now lags.
func (last checkpoint) switchedOff(wall int64, least time.Duration) (off, lag time.Duration) {
	ahead := time.Duration(wall - last.Wall)
	switch ran := ahead + last.Lag; {
	case ran <= least, last.Lag > reset && makesUp(ran, last.Lag): // it stood still, went back, or was put right
		off = max(ahead, least)
		return off, off - ahead
	case last.Lag > reset:
		return ran, last.Lag
	default:
		return ran, 0
	}
}

// stepForward takes a step of the wall clock for time switched off, less what
// only makes up for its lag.
func (c *checkpoint) stepForward(step time.Duration) {
	missed := step // unless it makes up the lag, that is from a time when the clock was ahead
	if makesUp(step, c.Lag) {
		missed = max(step-c.Lag, 0)
	}
	c.Wall, c.Lag = c.Wall+int64(missed), c.Lag+missed-step
	if missed > correction {
		c.Behind, c.Wall, c.Lag = false, c.Wall-int64(c.Lag), 0
	}
	if missed == 0 {
		return
	}

	// The stored checkpoint shares the old list.
	c.Missed = append(slices.Clone(c.Missed), Gap{c.Booted, missed})
	if len(c.Missed) > maxGaps {
		c.Missed[1].Length += c.Missed[0].Length
		c.Missed = c.Missed[1:]
	}
}
