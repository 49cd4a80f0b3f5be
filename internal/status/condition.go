package status

import (
	"cmp"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Condition is an upstream as the journal sees it. One that is up but fails some
// queries goes through the same states as one that is away.
type Condition struct {
	upstream.View
	Partial bool
}

// episode is a partial outage.
type episode struct {
	since clock.Instant
	clean clock.Instant // since when no query has failed, or zero
}

func (a *Announcer) conditionOf(m *upstream.Monitor) Condition {
	c, now := Condition{View: m.View()}, a.Reader.Clock.Now()
	e, failing := a.episodes[m.ID], a.Reader.Failing(m)
	switch {
	case c.State != structs.UpstreamUp:
		e = episode{}
	case len(failing) > 0 && now.Sub(failing[0].Since) > 2*every: // or it is a failover
		if e.since == 0 || e.clean != 0 {
			e = episode{since: max(failing[0].Since, c.Since)}
		}
		c.State, c.Since, c.Cause, c.Partial = structs.UpstreamDown, e.since, failing[0].Cause+" for some queries", true
	case e.since != 0:
		e.clean = cmp.Or(e.clean, now)
		c.State, c.Since, c.Partial = structs.UpstreamRecovering, e.clean, true
		if up := e.clean.Add(upstream.Recovery); now >= up {
			c.State, c.Since = structs.UpstreamUp, up
		}
	}
	a.episodes[m.ID] = e
	return c
}
