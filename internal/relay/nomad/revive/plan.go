package revive

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/workload"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// attempt is one reschedule, the servers' or ours.
type attempt struct {
	At    clock.Instant
	Delay time.Duration
}

// plan returns when a failed allocation is to be revived, or why it is not now.
func (r *Reviver) plan(a *allocrunner.Alloc, rec record) (_ attempt, objection string) {
	if objection = r.objection(a); objection != "" || rec.ByHand {
		return attempt{}, objection
	}
	if slices.ContainsFunc(a.Tasks, func(t allocrunner.Task) bool { return !t.Policy.Reschedule }) {
		return attempt{}, "stale_reschedule or " + structs.MetaStaleReschedule + " is off; `holdover alloc revive` starts it once by hand"
	}

	policy, now := r.Workloads(a.ID).Reschedule, r.Clock.Now()
	var past []attempt
	for _, p := range policy.Past {
		past = append(past, attempt{now.Add(p.At.Sub(r.Clock.Wall(now))), p.Delay})
	}
	next, allowed := nextAttempt(policy, append(past, rec.Attempts...), cmp.Or(rec.FailedAt, now))
	if !allowed {
		return attempt{}, "its reschedule block allows no further attempt; `holdover alloc revive` starts it once by hand"
	}
	return next, ""
}

// objection is what stands in an operator's way too.
func (r *Reviver) objection(a *allocrunner.Alloc) string {
	servers := r.Servers()
	switch {
	case !a.Failing():
		return "it has not failed"
	case !servers.Down():
		return "the servers can be reached, so it is for them to reschedule it"
	case a.Stopping:
		return "the servers or an operator have stopped it"
	case a.StopAfter != 0:
		// Nomad has one timer for the node, and sets it anew for each such allocation.
		return "its group has stop_on_client_after, which Nomad would count again from the start"
	}
	needs := r.Workloads(a.ID)
	for _, t := range a.Tasks {
		switch driver := needs.Task(t.Name).Driver; {
		case !t.Poststop && !t.Policy.StaleOK:
			return fmt.Sprintf("task %q is not protected", t.Name)
		case !t.Poststop && !t.Started:
			return fmt.Sprintf("task %q has never started", t.Name)
		case !t.Poststop && !t.Policy.Allows(r.Clock.Since(servers.Healthy)):
			return fmt.Sprintf("the servers have been away for longer than the stale limit of task %q", t.Name)
		case !t.Dead() && !waitsForAnswers(t):
			return fmt.Sprintf("task %q has yet to end", t.Name)
		case !r.Client.Healthy(driver):
			return fmt.Sprintf("Nomad has yet to find the %s driver healthy", driver)
		}
		if lacks := r.Lacks(a.ID, t); !t.Poststop && len(lacks) > 0 {
			return fmt.Sprintf("task %q would not start: nothing is cached for %s", t.Name, strings.Join(lacks, ", "))
		}
	}
	switch {
	case needs.CSI:
		return "only the servers can grant its CSI volume"
	case !needs.Identified:
		return "its identities are not stored"
	case !r.Client.MayRelist():
		return "Nomad has not reached the servers since it started, and reviving this allocation would start other tasks too"
	}
	return ""
}

// nextAttempt applies a reschedule block to a failure at that time.
func nextAttempt(policy workload.Reschedule, past []attempt, failed clock.Instant) (_ attempt, allowed bool) {
	recent := 0
	for _, p := range past {
		if failed.Sub(p.At) < policy.Interval {
			recent++
		}
	}
	if !policy.Unlimited && recent >= policy.Attempts {
		return attempt{}, false
	}

	delay := policy.Delay
	if n := len(past); n > 0 && (policy.Function == "exponential" || policy.Function == "fibonacci") {
		last := past[n-1]
		switch {
		case policy.Function == "exponential":
			delay = 2 * last.Delay
		case n > 1 && past[n-2].Delay <= last.Delay:
			delay = past[n-2].Delay + last.Delay
		}
		// At the ceiling, an allocation that has outlasted it begins anew.
		if ceiling := policy.MaxDelay; ceiling > 0 && delay > ceiling {
			if delay = ceiling; failed.Sub(last.At) > ceiling {
				delay = policy.Delay
			}
		}
	}
	return attempt{failed.Add(delay), delay}, true
}

// remember keeps as many attempts as the next one can depend on.
func remember(past []attempt, next attempt, policy workload.Reschedule) []attempt {
	past = append(slices.Clone(past), next)
	return past[max(len(past)-max(policy.Attempts, 2), 0):]
}

// Revive has a failed allocation started again now, whatever the setting and
// its reschedule block say.
func (r *Reviver) Revive(id string) error {
	defer r.asked.Broadcast()
	r.writing.Lock()
	defer r.writing.Unlock()
	rec, _ := r.table.Get(id)
	if rec.Phase != idle {
		return nil
	}
	if objection := r.objection(r.Tasks.Alloc(id)); objection != "" {
		return errors.New(objection)
	}
	rec.FailedAt, rec.ByHand = cmp.Or(rec.FailedAt, r.Clock.Now()), true
	r.table.Set(id, rec)
	return nil
}

// Outlook says what becomes of a failed allocation.
func (r *Reviver) Outlook(id string) string {
	rec, _ := r.table.Get(id)
	r.mu.Lock()
	trouble := r.trouble[id]
	r.mu.Unlock()
	switch next, objection := r.plan(r.Tasks.Alloc(id), rec); {
	case trouble != "":
		return "it cannot be started again: " + trouble
	case rec.Phase == idle && objection != "":
		return "it is not started again, since " + objection
	case rec.Phase == idle && next.At > r.Clock.Now():
		return "it is started again at " + r.Clock.Wall(next.At).UTC().Format("15:04:05Z")
	}
	return "it is being started again"
}
