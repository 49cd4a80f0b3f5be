package clock

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

const (
	day       = 24 * time.Hour
	fortnight = 14 * day
)

// mustBeAbout allows for the time that each reboot adds.
func mustBeAbout(t *testing.T, want, age time.Duration) {
	t.Helper()
	must.Between(t, want, age, want+3*unrecorded)
}

func TestTimeSwitchedOffCountsAfterABootWithTheClockAhead(t *testing.T) {
	for _, ahead := range []time.Duration{2 * time.Hour, 10 * day, 365 * day, 20 * 365 * day} {
		for _, setWhileUp := range []bool{false, true} {
			m := newMachine()
			m.open()
			m.reboot(ahead)
			c := m.open()
			if m.wall = m.wall.Add(-ahead); !setWhileUp {
				m.reboot(0)
				c = m.open()
			}
			for range 2 {
				m.pass(30 * day)
				c.Checkpoint()
				start := c.Now()
				m.reboot(fortnight)
				c = m.open()
				mustBeAbout(t, fortnight, c.Since(start))
			}
		}
	}
}

// bootAtSavedTime is a reboot of a board that saved its time that long before
// it went off. It returns the function that sets the clock.
func (m *machine) bootAtSavedTime(saved, off time.Duration) (set func()) {
	m.reboot(-saved)
	m.pass(20 * time.Second)
	return func() { m.wall = m.wall.Add(saved + off) }
}

func TestABoardThatBootsAtItsLastSavedTimeCatchesUpOnceItIsSet(t *testing.T) {
	for _, saved := range []time.Duration{-time.Hour, -5 * time.Second, 0, time.Hour, 200 * day} {
		m := newMachine()
		start := m.open().Now()
		set := m.bootAtSavedTime(saved, fortnight)
		c := m.open()
		m.pass(time.Hour)
		set()
		mustBeAbout(t, fortnight+time.Hour, c.Since(start))
		mustBeAbout(t, fortnight+time.Hour, m.wall.Sub(c.Wall(start)))
		mustBeAbout(t, fortnight+time.Hour, m.open().Since(start))
	}
}

func TestAClockThatIsSetInStagesIsFollowed(t *testing.T) {
	m := newMachine()
	start, then := m.open().Now(), m.wall
	m.reboot(0)
	m.wall = time.Unix(0, 0)
	c := m.open()
	for _, m.wall = range []time.Time{then.Add(-100 * day), then.Add(-time.Hour), then} {
		mustBeAbout(t, 0, c.Since(start))
	}
	m.wall = then.Add(fortnight)
	must.Eq(t, fortnight, c.Since(start))
}

func TestSettingTheClockAgesNothingOfThisBoot(t *testing.T) {
	for _, saved := range []time.Duration{0, 56 * 365 * day} {
		m := newMachine()
		earlier := m.open().Now()
		set := m.bootAtSavedTime(saved, fortnight)
		c := m.open()
		granted := c.Now()
		m.pass(time.Minute)
		set()
		for _, c := range []*Clock{c, m.open()} {
			must.Eq(t, time.Minute, c.Since(granted))
			must.Eq(t, 59*time.Minute, granted.Add(time.Hour).Sub(c.Now()))
			must.Eq(t, 59*time.Minute, c.Left(granted, granted.Add(time.Hour)))
			must.Eq(t, m.wall.Add(59*time.Minute), c.Wall(granted.Add(time.Hour)))
			must.Negative(t, c.Left(earlier, earlier.Add(time.Hour)))
		}
	}
}

func TestEveryMissedTimeCountsForWhatCameBeforeIt(t *testing.T) {
	m := newMachine()
	c, starts := m.open(), []Instant{}
	for range 2 * maxGaps {
		starts = append(starts, c.Now())
		set := m.bootAtSavedTime(0, day)
		c = m.open()
		set()
		c.Checkpoint()
	}
	for i, start := range starts {
		want := time.Duration(len(starts)-i) * (day + 20*time.Second)
		if must.GreaterEq(t, want, c.Since(start)); i == 0 || i > maxGaps {
			must.Eq(t, want, c.Since(start))
		}
	}
}
