package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// restartPatience is how long an agent that restarts may have no socket.
const restartPatience = 15 * time.Second

var errNotRestored = errors.New("the cut ended before Nomad had restored its tasks, so no power cut was judged; give a longer -for")

func (c *drillCommand) begin(target drillTarget) (err error) {
	if c.restart {
		_, err = c.client.DrillWithRestart(context.Background(), target.kind, target.name, c.length)
	} else {
		_, err = c.cut(target, c.length)
	}
	return err
}

// endEarly waits for an agent that is restarting, since that takes the cut along.
func (c *drillCommand) endEarly(target drillTarget) error {
	for start := time.Now(); ; time.Sleep(drillPoll) {
		if _, err := c.cut(target, 0); err == nil || !c.restart || time.Since(start) > restartPatience {
			return err
		}
	}
}

// poll brings the record up to date.
func (c *drillCommand) poll(record *drillRecord) (structs.Status, error) {
	var findings api.DrillFindings
	if c.restart {
		findings, _ = c.client.DrillFindings(context.Background()) // an absent agent fails the next call too
	}
	status, err := c.client.Status(context.Background())
	if err != nil {
		return status, err
	}
	record.observe(status)
	// The status is the later of the two, so the findings are from within the cut.
	if findings.Restored && slices.ContainsFunc(status.Upstreams, func(u structs.Upstream) bool {
		return record.target.covers(u) && !u.DrillUntil.IsZero()
	}) {
		record.noteRestored(findings)
	}
	return status, nil
}

// noteRestored keeps the latest word on each task, since Nomad may be slow to find
// its drivers or to run a template.
func (r *drillRecord) noteRestored(findings api.DrillFindings) {
	r.restarted = true
	for _, watched := range r.tasks {
		if !watched.gone && watched.last.RunState != runStateDead {
			watched.cannotStart = ""
		}
	}
	for _, found := range findings.Tasks {
		if watched := r.tasks[taskKey{found.AllocID, found.Task}]; watched != nil && found.CannotStart != "" {
			watched.cannotStart = found.CannotStart
		}
	}
}

func (c *drillCommand) printPowerCut(report drillReport) {
	out := c.out()
	out.heading("After a Power Cut")
	if report.CannotStart == 0 {
		out.line(styled{green, "Nothing was found that would keep a task from starting"})
		return
	}
	rows := []row{{"Alloc ID", "Job ID", "Task", "Why"}}
	for _, t := range report.Tasks {
		if t.CannotStart != "" {
			rows = append(rows, row{c.id(t.AllocID), t.JobID, t.Task, t.CannotStart})
		}
	}
	out.table(rows)
	out.line()
	out.line(styled{red, fmt.Sprintf("%d of %s could not start", report.CannotStart, countOf(len(report.Tasks), "task"))})
}
