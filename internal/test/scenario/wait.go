package scenario

import (
	"testing"
	"time"
)

// Patience bounds a wait whose length is not what the test is about. It is
// long because many clusters share few cores.
const Patience = 90 * time.Second

// Blip is the staleness that sends no event.
const Blip = 10 * time.Second

// PastRetries outlasts the short retries for every upstream. Vault's are the
// longest, at up to 22 s.
const PastRetries = 30 * time.Second

// A Condition returns nil if it holds, and otherwise says what it saw.
type Condition = func() error

const ConditionInterval = 100 * time.Millisecond

// Eventually waits until all the conditions hold at once.
func Eventually(t *testing.T, within time.Duration, conditions ...Condition) {
	t.Helper()
	for deadline := time.Now().Add(within); ; time.Sleep(ConditionInterval) {
		err := FirstBroken(conditions)
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", within, err)
		}
	}
}

// Consistently fails if any condition stops holding during the period.
func Consistently(t *testing.T, period time.Duration, conditions ...Condition) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(ConditionInterval) {
		if err := FirstBroken(conditions); err != nil {
			t.Fatalf("%s into %s: %v", time.Since(start).Round(ConditionInterval), period, err)
		}
		if time.Since(start) >= period {
			return
		}
	}
}

// WithinOf is Eventually for a promised time, counted from an earlier moment.
func WithinOf(t *testing.T, from time.Time, promised time.Duration, what string, conditions ...Condition) {
	t.Helper()
	Eventually(t, Patience, conditions...)
	took := time.Since(from).Round(ConditionInterval)
	t.Logf("%s after %s", what, took)
	if took > promised {
		t.Errorf("%s after %s, want at most %s", what, took, promised)
	}
}

func FirstBroken(conditions []Condition) error {
	for _, holds := range conditions {
		if err := holds(); err != nil {
			return err
		}
	}
	return nil
}
