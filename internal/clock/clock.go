// Package clock measures ages on a timeline that only moves forward: through
// restarts, reboots and steps of the wall clock.
//
// Within one boot it follows the kernel's uptime, and never jumps. Across a
// reboot only the wall clock knows how long the machine was off, and on a board
// with no battery it knows that only once it is set. The time that was missed is
// then added to the age of every Instant from before the boot. So take an age
// with Since, and not with Sub, if the Instant may have been stored.
package clock

import (
	"cmp"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nomad-holdover/holdover/internal/durable"
)

// CheckpointEvery is how often Checkpoint must be called.
const CheckpointEvery = time.Minute

// unrecorded is how long a run can go on after its last checkpoint. A reboot
// counts for at least that, so that no age is less than was shown before it.
const unrecorded = CheckpointEvery + 10*time.Second

// Instant is a point on the timeline. The zero Instant means "never".
type Instant int64

// Add returns the Instant d later.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// Source is a machine's own sense of time.
type Source struct {
	BootID string
	Uptime func() time.Duration
	Wall   func() time.Time
}

// System is this machine's Source. Its uptime includes time spent suspended.
func System() Source {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, every start counts as a boot
	return Source{BootID: string(id), Wall: time.Now, Uptime: func() time.Duration {
		var ts unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &ts)
		return time.Duration(ts.Nano())
	}}
}

// checkpoint ties the timeline to the machine's clocks.
type checkpoint struct {
	At     Instant
	BootID string
	Uptime time.Duration
	// Wall is what the wall clock should show, in Unix nanoseconds, going by what
	// it has shown before. It shows Lag less.
	Wall int64
	Lag  time.Duration
	// Behind is set from a reboot until the wall clock is set. A clock that looks
	// right may only have gone on from the last time that it saved.
	Behind bool
	Booted Instant // the first Instant of this boot
	Missed Gaps    // oldest first
}

// Gap is time switched off that the timeline lacks.
type Gap struct {
	Before Instant
	Length time.Duration
}

// Gaps are in order, oldest first.
type Gaps []Gap

// After returns the time that the timeline lacks after i.
func (gaps Gaps) After(i Instant) (missed time.Duration) {
	for _, g := range gaps {
		if i < g.Before {
			missed += g.Length
		}
	}
	return missed
}

// Clock is the timeline.
type Clock struct {
	source   Source
	table    *durable.Table[checkpoint]
	rebooted bool

	mu   sync.Mutex
	base checkpoint
}

// Open continues the timeline that file holds, or starts one.
func Open(file *durable.File, source Source) *Clock {
	c := &Clock{source: source, table: durable.NewTable[checkpoint](file, durable.Clock)}
	uptime, wall := source.Uptime(), source.Wall().UnixNano()
	// Starting far from zero leaves room for instants before the first start.
	c.base = checkpoint{At: 1 << 60, BootID: source.BootID, Uptime: uptime, Wall: wall}

	switch last, ok := c.table.Get(""); {
	case !ok:
	case last.BootID == source.BootID && source.BootID != "" && last.Uptime <= uptime:
		c.base = last
		c.base.Booted = cmp.Or(last.Booted, last.At) // format 1 lacks it
	default:
		if c.rebooted = source.BootID != ""; !c.rebooted {
			uptime = 0 // it may be the same boot
		}
		off, lag := last.switchedOff(wall, uptime+unrecorded)
		c.base.At = last.At.Add(off)
		c.base.Wall, c.base.Lag = wall+int64(lag), lag
		c.base.Behind, c.base.Booted, c.base.Missed = true, c.base.At, last.Missed
	}
	c.Checkpoint()
	return c
}

// Now returns the present Instant.
func (c *Clock) Now() Instant {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.advance().At
}

// Since returns the time that has passed since i.
func (c *Clock) Since(i Instant) time.Duration {
	now, gaps := c.Read()
	return now.Sub(i) + gaps.After(i)
}

// Read returns the present Instant, and the time that the timeline lacks.
func (c *Clock) Read() (Instant, Gaps) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.advance()
	return now.At, now.Missed
}

// Rebooted reports whether the machine has booted since the agent last ran.
func (c *Clock) Rebooted() bool { return c.rebooted }

// Left returns the time until a deadline that was set at an Instant, perhaps in
// an earlier boot. The deadline alone does not tell which boot it is from.
func (c *Clock) Left(set, deadline Instant) time.Duration { return deadline.Sub(set) - c.Since(set) }

// Wall returns what the wall clock, as it is now set, would show at i.
func (c *Clock) Wall(i Instant) time.Time {
	return c.source.Wall().Add(-c.Since(i)).UTC().Round(time.Second)
}

// Checkpoint saves the present, and with it every record that was left for later.
func (c *Clock) Checkpoint() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.table.Set("", c.advance())
}

func (c *Clock) advance() checkpoint {
	uptime, wall := c.source.Uptime(), c.source.Wall().UnixNano()
	elapsed := uptime - c.base.Uptime
	c.base.At, c.base.Uptime = c.base.At.Add(elapsed), uptime
	c.base.Wall += int64(elapsed)
	lag := time.Duration(c.base.Wall - wall)
	switch step := c.base.Lag - lag; {
	case !c.base.Behind:
		c.base.Wall = wall
	case step > jitter:
		c.base.stepForward(step)
		c.table.Set("", c.base)
	case step < -jitter:
		c.base.Lag = lag
	}
	return c.base
}
