// Package clock measures ages on a timeline that only moves forward: through
// restarts, reboots and steps of the wall clock.
//
// Within one boot it follows the kernel's uptime. Across a reboot only the wall
// clock knows how long the machine was off. If that clock has gone back, as on
// a board with no battery, the gap counts as the least it can have been, and
// the rest is added once the wall clock is set.
package clock

import (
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
	Wall   int64 // Unix nanoseconds; an estimate while Behind
	Behind bool  // the wall clock has not caught up with what it once showed
}

// Clock is the timeline.
type Clock struct {
	source Source
	table  *durable.Table[checkpoint]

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
	default:
		if source.BootID == "" {
			uptime = 0 // it may be the same boot
		}
		gap := time.Duration(wall - last.Wall)
		c.base.At = last.At.Add(max(gap, uptime+unrecorded))
		c.base.Behind, c.base.Wall = gap < uptime, last.Wall+int64(uptime+unrecorded)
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
func (c *Clock) Since(i Instant) time.Duration { return c.Now().Sub(i) }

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
	if missed := time.Duration(wall - c.base.Wall); c.base.Behind && missed >= 0 {
		c.base.At, c.base.Behind = c.base.At.Add(missed), false
		c.base.Wall = wall
		c.table.Set("", c.base)
	}
	if !c.base.Behind {
		c.base.Wall = wall
	}
	return c.base
}
