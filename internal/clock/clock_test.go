package clock

import (
	"flag"
	"strconv"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/nomad-holdover/holdover/internal/durable"
)

// Property tests repeat exactly, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

// machine has a wall clock that can be wrong, and an uptime that cannot.
type machine struct {
	file   *durable.File
	boots  int
	uptime time.Duration
	wall   time.Time
}

func newMachine() *machine {
	return &machine{file: durable.Open(durable.Options{}), wall: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
}

func (m *machine) open() *Clock {
	return Open(m.file, Source{strconv.Itoa(m.boots), func() time.Duration { return m.uptime }, func() time.Time { return m.wall }})
}

func (m *machine) pass(d time.Duration) { m.uptime, m.wall = m.uptime+d, m.wall.Add(d) }

func (m *machine) reboot(off time.Duration) {
	m.boots, m.uptime, m.wall = m.boots+1, 0, m.wall.Add(off)
}

func TestStepsOfTheWallClockDoNotChangeAge(t *testing.T) {
	for _, step := range []time.Duration{-1000 * time.Hour, 1000 * time.Hour} {
		m := newMachine()
		c := m.open()
		start := c.Now()
		m.pass(time.Minute)
		m.wall = m.wall.Add(step)
		must.Eq(t, time.Minute, c.Since(start))
		must.Eq(t, m.wall.Add(-time.Minute), c.Wall(start))
		must.Eq(t, time.Minute, m.open().Since(start))
	}
}

func TestTimeSwitchedOffCounts(t *testing.T) {
	m := newMachine()
	start := m.open().Now()
	m.reboot(48 * time.Hour)
	must.Eq(t, 48*time.Hour, m.open().Since(start))
}

func TestABootWithNoClockCatchesUpOnceItIsSet(t *testing.T) {
	m := newMachine()
	start, then := m.open().Now(), m.wall
	for range 2 {
		m.reboot(0)
		m.wall = time.Unix(0, 0)
		m.pass(time.Hour)
		m.open()
	}
	c := m.open()
	must.Eq(t, 2*(time.Hour+unrecorded), c.Since(start))

	m.wall = then.Add(100 * time.Hour)
	must.Eq(t, 100*time.Hour, c.Since(start))
}

func TestAgeNeverShrinks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newMachine()
		c := m.open()
		start, seen, running := c.Now(), time.Duration(0), time.Duration(0)
		span := func(most time.Duration) time.Duration {
			return time.Duration(rapid.Int64Range(-int64(most), int64(most)).Draw(t, "span"))
		}
		t.Repeat(map[string]func(*rapid.T){
			"run": func(*rapid.T) {
				c.Checkpoint()
				d := span(CheckpointEvery).Abs()
				m.pass(d)
				running += d
			},
			"step":    func(*rapid.T) { m.wall = m.wall.Add(span(1000 * time.Hour)) },
			"restart": func(*rapid.T) { c = m.open() },
			"power cut": func(*rapid.T) {
				m.reboot(span(100 * time.Hour).Abs())
				if rapid.Bool().Draw(t, "clock lost") {
					m.wall = time.Unix(0, 0)
				}
				c = m.open()
			},
			"": func(t *rapid.T) {
				age := c.Since(start)
				must.GreaterEq(t, max(seen, running), age)
				seen = age
			},
		})
	})
}

func TestTheSystemsUptimeRuns(t *testing.T) {
	source := System()
	before := source.Uptime()
	time.Sleep(time.Millisecond)
	must.GreaterEq(t, time.Millisecond, source.Uptime()-before)
}

func TestAFirstStartWithNoClockHasRoomBeforeIt(t *testing.T) {
	m := newMachine()
	m.wall = time.Unix(0, 0)
	must.Positive(t, m.open().Now().Add(-10*365*24*time.Hour))
}

func TestWithNoBootIDTheWallClockMeasuresEveryRestart(t *testing.T) {
	m := newMachine()
	open := func() *Clock {
		return Open(m.file, Source{"", func() time.Duration { return m.uptime }, func() time.Time { return m.wall }})
	}
	m.pass(time.Hour)
	start := open().Now()
	m.pass(10 * time.Minute)
	must.Eq(t, 10*time.Minute, open().Since(start))
	m.reboot(5 * time.Hour)
	m.pass(2 * time.Hour)
	must.Eq(t, 7*time.Hour+10*time.Minute, open().Since(start))
}

// A machine that resumes from a snapshot keeps its boot ID.
func TestAnUptimeThatWentBackIsAReboot(t *testing.T) {
	m := newMachine()
	m.pass(time.Hour)
	start := m.open().Now()
	m.uptime, m.wall = time.Minute, m.wall.Add(3*time.Hour)
	must.Eq(t, 3*time.Hour, m.open().Since(start))
}

func TestAClockThatWasSetIsCaughtUpWithOnce(t *testing.T) {
	for name, next := range map[string]func(*machine, *Clock) *Clock{
		"a later step": func(m *machine, c *Clock) *Clock {
			m.pass(time.Hour)
			m.wall = m.wall.Add(1000 * time.Hour)
			return c
		},
		"a power cut": func(m *machine, _ *Clock) *Clock {
			m.reboot(time.Hour)
			return m.open()
		},
		"a power cut that loses it again": func(m *machine, _ *Clock) *Clock {
			m.reboot(0)
			m.wall = time.Unix(0, 0)
			m.pass(time.Hour - unrecorded)
			return m.open()
		},
	} {
		m := newMachine()
		start, then := m.open().Now(), m.wall
		m.reboot(0)
		m.wall = time.Unix(0, 0)
		c := m.open()
		m.pass(time.Hour)
		m.wall = then.Add(100 * time.Hour)
		must.Eq(t, 100*time.Hour, c.Since(start))
		must.Eq(t, 101*time.Hour, next(m, c).Since(start), must.Sprint(name))
	}
}

func TestTimeSwitchedOffIsMeasuredOnTheWallClockAsItWasLastSet(t *testing.T) {
	m := newMachine()
	c := m.open()
	start := c.Now()
	m.wall = m.wall.Add(1000 * time.Hour)
	c.Checkpoint()
	m.reboot(time.Hour)
	must.Eq(t, time.Hour, m.open().Since(start))
}
