package slots

import (
	"fmt"
	"os"
	"time"
)

// tick is the unit of /proc/stat.
const tick = 10 * time.Millisecond

// idleCores waits for the period, and returns how many cores were idle on average.
func idleCores(period time.Duration) (float64, error) {
	began := time.Now()
	before, err := idleTime()
	if err != nil {
		return 0, err
	}
	time.Sleep(period)
	after, err := idleTime()
	return float64(after-before) / float64(time.Since(began)), err
}

// idleTime is the sum over all cores since boot. Niced work counts as idle, since
// it gives way to a scenario.
func idleTime() (time.Duration, error) {
	stat, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, err
	}
	var user, nice, system, idle, iowait int64
	if _, err := fmt.Sscanf(string(stat), "cpu %d %d %d %d %d", &user, &nice, &system, &idle, &iowait); err != nil {
		return 0, fmt.Errorf("reading /proc/stat: %w", err)
	}
	return time.Duration(nice+idle+iowait) * tick, nil
}
