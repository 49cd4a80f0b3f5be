package scenario

import (
	"io"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/scenario/slots"
)

var (
	admitted sync.Map   // the tests that have a slot
	ordinary sync.Mutex // lets only one ordinary test queue beside the long ones
)

// TakeSlot waits until the machine has room for the test, and keeps that room
// until the test ends. StartCluster calls it.
func TakeSlot(t *testing.T) {
	t.Helper()
	takeSlot(t, func() (io.Closer, error) {
		ordinary.Lock()
		defer ordinary.Unlock()
		return slots.Take()
	})
}

// StartFirst is TakeSlot for one of the longest tests. It goes before the rest of
// its package, so that a run does not end by waiting for it alone.
func StartFirst(t *testing.T) {
	t.Helper()
	takeSlot(t, slots.Take)
}

func takeSlot(t *testing.T, take func() (io.Closer, error)) {
	t.Helper()
	if _, again := admitted.LoadOrStore(t, true); again {
		return
	}
	began := time.Now()
	slot, err := take()
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, slot.Close()) })
	t.Logf("waited %s for a slot", time.Since(began).Round(time.Second))
}

// Quietly runs a step that has only seconds to meet a promised time. It first
// waits for the machine to calm down, for up to 30 s, and no scenario starts
// until the step is over. Otherwise the step could measure the machine.
func Quietly(t *testing.T, step func()) {
	t.Helper()
	paused, err := slots.Pause()
	must.NoError(t, err)
	defer func() { must.NoError(t, paused.Close()) }()
	step()
}
