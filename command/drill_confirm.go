package command

import (
	"bufio"
	"errors"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// confirmLosses names the allocations that cutting the servers would cost, and
// asks if there are any. No cache can save them: heartbeats are never faked.
func (c *drillCommand) confirmLosses(tasks []structs.Task) error {
	rows := []row{{"Alloc ID", "Job ID", "Task Group", "Why"}}
	listed := map[string]bool{}
	for _, t := range tasks {
		if why := whyLost(t, c.length); why != "" && t.RunState != runStateDead && !listed[t.AllocID] {
			listed[t.AllocID] = true
			rows = append(rows, row{c.id(t.AllocID), t.JobID, t.Group, why})
		}
	}
	if len(listed) == 0 {
		return nil
	}

	out := c.narration()
	out.line(styled{red, "Cutting the servers for " + formatDuration(c.length) + " would lose " + countOf(len(listed), "allocation") + ":"})
	out.line()
	out.table(rows)
	out.line()
	if c.yes {
		return nil
	}
	out.line("Cut the servers anyway? [y/N]")
	answers := bufio.NewScanner(c.stdin)
	answers.Scan() // the end of input leaves an empty answer, which is a no
	if answer := strings.ToLower(strings.TrimSpace(answers.Text())); answer != "y" && answer != "yes" {
		return errors.New("nothing was cut; fix the disconnect block of these groups, or pass -yes to accept the loss")
	}
	return nil
}

func whyLost(t structs.Task, length time.Duration) string {
	shorter := func(seconds int64) bool { return seconds > 0 && float64(seconds) < length.Seconds() }
	switch {
	case shorter(t.StopAfterSeconds):
		return "disconnect.stop_on_client_after is " + formatSeconds(t.StopAfterSeconds)
	case t.LostAfterSeconds == 0:
		return "disconnect.lost_after is not set"
	case shorter(t.LostAfterSeconds):
		return "disconnect.lost_after is " + formatSeconds(t.LostAfterSeconds)
	}
	return ""
}
