package rundir

import (
	"errors"
	"time"
)

// DiskTimeout is how long a disk may take before it counts as hung.
const DiskTimeout = 5 * time.Second

// ErrHung is the error of a call that was given up.
var ErrHung = errors.New("the device does not answer")

// Bounded gives up on a hung disk.
func Bounded(call func() error) error {
	_, err := Within(DiskTimeout, func() (struct{}, error) { return struct{}{}, call() })
	return err
}

// Within gives up on a call after timeout. The call is left behind, since
// nothing can interrupt it.
func Within[T any](timeout time.Duration, call func() (T, error)) (T, error) {
	var result, none T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-time.After(timeout):
		return none, ErrHung
	}
}
