package slots

import (
	"io"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestSlotsAreSharedAndFollowTheCPU(t *testing.T) {
	dir, room := t.TempDir(), make(chan bool)
	// Each slot comes from a pool of its own, as in another process.
	take := func() <-chan io.Closer {
		p := &pool{dir: dir, least: 1, most: 2, hasRoom: func() (bool, error) { return <-room, nil }}
		taken := make(chan io.Closer, 1)
		go func() {
			slot, err := p.take()
			if err != nil {
				t.Error(err)
			}
			taken <- slot
		}()
		return taken
	}

	// The first needs no room. The second goes on looking until there is some.
	first, waiting := <-take(), take()
	room <- false
	room <- false
	room <- true
	second := <-waiting

	// Room is not enough for a third.
	waiting = take()
	room <- true
	room <- true
	must.NoError(t, first.Close())
	var third io.Closer
	for third == nil {
		select {
		case room <- true:
		case third = <-waiting:
		}
	}
	must.NoError(t, second.Close())
	must.NoError(t, third.Close())
}

func TestAPauseHoldsBackEveryStartAndGivesUpOnABusyMachine(t *testing.T) {
	looks := 0
	p := &pool{dir: t.TempDir(), least: 1, most: 1, hasRoom: func() (bool, error) { looks++; return false, nil }}
	paused, err := p.pause()
	must.NoError(t, err)
	must.Eq(t, quietLooks, looks)

	const length = 100 * time.Millisecond
	began := time.Now()
	time.AfterFunc(length, func() { _ = paused.Close() })
	slot, err := p.take()
	must.NoError(t, err)
	must.GreaterEq(t, length, time.Since(began))
	must.NoError(t, slot.Close())
}

func TestIdleTimeReadsThisKernel(t *testing.T) {
	total, err := idleTime()
	must.NoError(t, err)
	must.Positive(t, total)
}
