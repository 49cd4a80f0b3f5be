package command

import (
	"fmt"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/internal/plaintext"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// notApplicable fills a cell that has no meaning in its row.
const notApplicable = "-"

func formatSeconds(seconds int64) string {
	return formatDuration(time.Duration(seconds) * time.Second)
}

func formatDuration(d time.Duration) string {
	return plaintext.Duration(d.Round(time.Second))
}

// formatTime uses UTC, as the task events and the log do.
func formatTime(t time.Time) string {
	if t.IsZero() {
		return notApplicable
	}
	return t.UTC().Format(time.RFC3339)
}

func formatBytes[N int64 | uint64](n N) string {
	switch {
	case n < 1<<10:
		return fmt.Sprintf("%d B", n)
	case n < 1<<20:
		return fmt.Sprintf("%.1f KiB", float64(n)/(1<<10))
	case n < 1<<30:
		return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20))
	}
	return fmt.Sprintf("%.1f GiB", float64(n)/(1<<30))
}

func formatRoundTrip(seconds float64) string {
	switch {
	case seconds == 0:
		return notApplicable
	case seconds < 0.001:
		return "<1ms"
	}
	return time.Duration(seconds * float64(time.Second)).Round(time.Millisecond).String()
}

// joinWithAnd writes "nomad, consul and vault".
func joinWithAnd(names []string) string {
	last := len(names) - 1
	if last < 1 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:last], ", ") + " and " + names[last]
}

func countOf(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// For a task that does not run, these say more than the state of its data.
const (
	shownFailing structs.State = "failing"
	shownFailed  structs.State = "failed"
)

// stateRank orders states from best to worst.
var stateRank = map[structs.State]int{structs.StateStale: 1, structs.StateExpired: 2, structs.StateBlocked: 3, structs.StateDenied: 4, shownFailing: 5, shownFailed: 6}

func shownState(task structs.Task) structs.State {
	switch {
	case task.Failed:
		return shownFailed
	case task.Problem != "":
		return shownFailing
	}
	return task.State
}

func stateCell(state structs.State) styled {
	switch state {
	case structs.StateFresh:
		return styled{green, string(state)}
	case structs.StateStale:
		return styled{yellow, string(state)}
	}
	return styled{red, string(state)}
}

func upstreamStateCell(state structs.UpstreamState) styled {
	switch state {
	case structs.UpstreamUp:
		return styled{green, string(state)}
	case structs.UpstreamRecovering:
		return styled{yellow, string(state)}
	}
	return styled{red, string(state)}
}

func formatAge(state structs.State, seconds int64) string {
	if state == structs.StateFresh || state == structs.StateBlocked && seconds == 0 {
		return notApplicable
	}
	return formatSeconds(seconds)
}

func formatCredentialLeft(task structs.Task) string {
	if task.CredentialSeconds == nil {
		return notApplicable
	}
	return formatSeconds(*task.CredentialSeconds)
}

// formatTaskTimeLeft runs to the task's first loss, and names any cause but the stale limit.
func formatTaskTimeLeft(task structs.Task) string {
	switch {
	case task.TimeLeftSeconds == nil:
	case task.TimeLeftCause == structs.CauseStaleLimit:
		return formatSeconds(*task.TimeLeftSeconds)
	default:
		return fmt.Sprintf("%s (%s)", formatSeconds(*task.TimeLeftSeconds), task.TimeLeftCause)
	}
	return formatTimeLeft(task.Policy, task.State, task.RemainingSeconds)
}

// formatTimeLeft promises "no limit" only where the policy does. A task that is
// not protected has no time left to show either.
func formatTimeLeft(policy structs.Policy, state structs.State, seconds *int64) string {
	switch {
	case state == structs.StateExpired:
		return "0s"
	case seconds != nil:
		return formatSeconds(max(*seconds, 0))
	case state == structs.StateStale && policy.StaleOK && policy.StaleLimitSeconds == 0:
		return "no limit"
	}
	return notApplicable
}

// tally writes "2 stale, 1 fresh": how often each of order occurs in values.
func tally[T ~string](values []T, order ...T) string {
	counts := map[T]int{}
	for _, value := range values {
		counts[value]++
	}
	var parts []string
	for _, value := range order {
		if counts[value] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[value], value))
		}
	}
	return strings.Join(parts, ", ")
}

func countStates(tasks []structs.Task) string {
	if len(tasks) == 0 {
		return "none"
	}
	var states []structs.State
	for _, task := range tasks {
		states = append(states, shownState(task))
	}
	return tally(states, shownFailed, shownFailing, structs.StateDenied, structs.StateBlocked, structs.StateExpired, structs.StateStale, structs.StateFresh)
}
