package revive

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/workload"
)

func TestDelaysFollowTheRescheduleBlock(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		policy workload.Reschedule
		lives  time.Duration
		want   []time.Duration
	}{
		"constant":    {workload.Reschedule{Attempts: 3, Interval: time.Hour, Delay: 5 * s}, s, []time.Duration{5, 5, 5}},
		"no ceiling":  {workload.Reschedule{Attempts: 3, Interval: time.Hour, Delay: 9 * s, Function: "constant", MaxDelay: 5 * s}, s, []time.Duration{9, 9, 9}},
		"interval":    {workload.Reschedule{Attempts: 1, Interval: time.Hour, Delay: 5 * s}, time.Hour, []time.Duration{5, 5, 5, 5, 5, 5}},
		"none":        {workload.Reschedule{Interval: time.Hour, Delay: 5 * s}, s, nil},
		"exponential": {workload.Reschedule{Unlimited: true, Delay: 5 * s, Function: "exponential", MaxDelay: 50 * s}, s, []time.Duration{5, 10, 20, 40, 50, 50}},
		"begins anew": {workload.Reschedule{Unlimited: true, Delay: 5 * s, Function: "exponential", MaxDelay: 30 * s}, time.Minute, []time.Duration{5, 10, 20, 5, 10, 20}},
		"fibonacci":   {workload.Reschedule{Unlimited: true, Delay: 5 * s, Function: "fibonacci", MaxDelay: 30 * s}, s, []time.Duration{5, 5, 10, 15, 25, 30}},
	} {
		var past []attempt
		var got []time.Duration
		for failed := clock.Instant(1); len(got) < 6; {
			next, allowed := nextAttempt(c.policy, past, failed)
			if !allowed {
				break
			}
			past, got, failed = remember(past, next, c.policy), append(got, next.At.Sub(failed)/s), next.At.Add(c.lives)
		}
		must.Eq(t, c.want, got, must.Sprint(name))
	}
}

func TestTheServersAttemptsCountToo(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		m.needs.Reschedule.Past = []workload.Rescheduled{{At: time.Now().Add(-59 * time.Minute)}, {At: time.Now().Add(-time.Minute)}}
		m.fail()
		must.StrContains(t, m.Outlook(id), "no further attempt")
		m.needs.Reschedule.Past[0].At = time.Now().Add(-61 * time.Minute)
		must.Eq(t, "it is started again at 00:00:05Z", m.Outlook(id))
	})
}
