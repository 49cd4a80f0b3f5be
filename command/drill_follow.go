package command

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	drillPoll = 500 * time.Millisecond

	// drillReminder is the longest silence while nothing changes.
	drillReminder = 15 * time.Second

	// drillSettle is how long a recovered node is watched: a re-render, or the
	// servers' order to stop, comes only after the upstream is back.
	drillSettle = 10 * time.Second

	// drillSlack allows for the agent's timer starting before ours.
	drillSlack = 2 * time.Second
)

// follow polls the agent until the node has recovered and settled. Its error
// says why the drill did not get that far, or did not run its full length.
func (c *drillCommand) follow(record *drillRecord) error {
	start := time.Now()
	cutEnds := start.Add(c.length)
	progress := drillProgress{out: c.narration(), start: start}
	progress.announce(fmt.Sprintf("Cutting %s for %s; Ctrl-C ends the drill early", record.target, formatDuration(c.length)))
	if c.restart {
		progress.announce("Restarting the agent")
	}

	poll := time.NewTicker(drillPoll)
	defer poll.Stop()
	var recoveredAt time.Time
	var cutShort error
	for {
		select {
		case <-poll.C:
		case <-c.interrupts:
			if !time.Now().Before(cutEnds) {
				return errors.New(`stopped watching the recovery; "holdover status" shows how it goes on`)
			}
			record.interrupted = true
			if err := c.endEarly(record.target); err != nil {
				return fmt.Errorf("the cut lasts until %s, since it could not be ended: %w", formatTime(cutEnds), err)
			}
			cutEnds, cutShort = time.Now(), errors.New("the drill was ended early")
			progress.announce("Ended the cut; Ctrl-C again stops waiting for the recovery")
		}

		// An agent that is away may be restarting, which is fair in a drill.
		restarted := record.restarted
		status, err := c.poll(record)
		if record.restarted != restarted {
			progress.announce("Nomad has restarted within the cut")
		}
		if err != nil {
			progress.update("the agent does not answer")
		} else {
			progress.update(describeDrill(record.target, status))
		}

		switch recovered := err == nil && record.recovered; {
		case !recovered && time.Since(cutEnds) > c.wait && err != nil:
			return err
		case !recovered && time.Since(cutEnds) > c.wait:
			return fmt.Errorf(`the node has not recovered %s after the cut ended; see "holdover status"`, formatDuration(c.wait))
		case !recovered:
			recoveredAt = time.Time{}
		case recoveredAt.IsZero():
			recoveredAt = time.Now()
			progress.announce(fmt.Sprintf("Recovered; watching for late restarts for %s", drillSettle))
		case time.Since(recoveredAt) < drillSettle:
		case recoveredAt.Before(cutEnds.Add(-drillSlack)):
			record.interrupted = true
			return errors.New("the drill was ended early, by another command or by a restart of the agent")
		default:
			return cutShort
		}
	}
}

func describeDrill(target drillTarget, status structs.Status) string {
	var upstreams []string
	for _, u := range status.Upstreams {
		if target.covers(u) {
			upstreams = append(upstreams, structs.UpstreamName(u.Kind, u.Name)+" "+string(u.State))
		}
	}
	return strings.Join(upstreams, ", ") + "; tasks: " + countStates(status.Tasks)
}

// drillProgress prints whole lines, which suit a log as well as a terminal.
type drillProgress struct {
	out       printer
	start     time.Time
	last      string
	printedAt time.Time
}

func (p *drillProgress) update(state string) {
	if state != p.last || time.Since(p.printedAt) >= drillReminder {
		p.last, p.printedAt = state, time.Now()
		p.print("   ", plain, state)
	}
}

func (p *drillProgress) announce(step string) {
	p.print("==>", bold, step)
}

func (p *drillProgress) print(mark string, s style, text string) {
	p.out.line(styled{s, fmt.Sprintf("%s %6s  %s", mark, formatDuration(time.Since(p.start)), text)})
}
