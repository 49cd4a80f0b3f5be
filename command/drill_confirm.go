package command

import (
	"bufio"
	"context"
	"errors"
	"strings"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// confirmLosses names the allocations that cutting the servers would cost, and
// asks if there are any. No cache can save them: heartbeats are never faked.
func (c *drillCommand) confirmLosses() error {
	forecast, err := c.client.Forecast(context.Background(), api.ForecastRequest{Length: c.length, Kind: structs.KindNomad})
	if err != nil {
		return err
	}
	rows := []row{{"Alloc ID", "Job ID", "Task Group", "Why"}}
	listed := map[string]bool{}
	for _, l := range forecast.Losses {
		if (l.Cause == structs.CauseLostAfter || l.Cause == structs.CauseStopAfter) && !listed[l.AllocID] {
			listed[l.AllocID] = true
			rows = append(rows, row{c.id(l.AllocID), l.JobID, l.Group, l.Message})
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
