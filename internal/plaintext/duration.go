package plaintext

import (
	"errors"
	"math"
	"regexp"
	"strings"
	"time"
)

var (
	errNotDuration = errors.New("write a length such as 90s, 2m, 12h or 14d")
	leadingDays    = regexp.MustCompile(`^([0-9.]+)d([0-9].*)?$`)
)

// ParseDuration reads a length that a user wrote for Holdover. It takes Go's
// form, after any days of 24 hours: 90s, 14d, 1d12h. No length is negative.
func ParseDuration(text string) (time.Duration, error) {
	days, rest := "0", text
	if parts := leadingDays.FindStringSubmatch(text); parts != nil {
		days, rest = parts[1], "0"+parts[2]
	}
	hourPerDay, daysErr := time.ParseDuration(days + "h")
	d, err := time.ParseDuration(rest)
	if daysErr != nil || err != nil || d < 0 || hourPerDay > (math.MaxInt64-d)/24 {
		return 0, errNotDuration
	}
	return 24*hourPerDay + d, nil
}

// Duration writes a length as Go and Nomad's configuration do, less the zero
// units at its end: 72h, 1m33s. It writes no days, which Nomad cannot read.
func Duration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
