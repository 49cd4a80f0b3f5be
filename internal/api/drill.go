package api

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	// minRestartDrill leaves Nomad time to start and to restore its tasks.
	minRestartDrill = 15 * time.Second
	// restartTimeout allows for Nomad's check of the configuration.
	restartTimeout = time.Minute
)

// CheckRestartLength refuses a drill that is too short for a restart.
func CheckRestartLength(d time.Duration) error {
	if d < minRestartDrill {
		return fmt.Errorf("a drill with a restart lasts at least %s, not %s", minRestartDrill, d)
	}
	return nil
}

type drillRequest struct {
	lengthRequest
	Restart bool
}

// DrillFindings is what a drill needs to know beside the status.
type DrillFindings struct {
	// Restored is set once Nomad has started and has had time to restore its
	// tasks, unless another restart is due.
	Restored bool
	Tasks    []DrillFinding // only those of which there is something to say
}

// DrillFinding is about one task.
type DrillFinding struct {
	AllocID string
	Task    string
	// Finished is set if it came to its end by itself, and well.
	Finished bool `json:",omitempty"`
	// CannotStart says why it would not start after a power cut, with the
	// upstreams as they are now.
	CannotStart string `json:",omitempty"`
}

func (s server) drillFindings(*http.Request) (DrillFindings, *Error) {
	findings := s.node.DrillFindings()
	findings.Tasks = list(findings.Tasks)
	return findings, nil
}

// DrillFindings is [Node.DrillFindings].
func (c *Client) DrillFindings(ctx context.Context) (DrillFindings, error) {
	return call[DrillFindings](ctx, c, callTimeout, http.MethodGet, "/v1/drill", nil)
}

// DrillWithRestart is [Node.DrillWithRestart]. It returns before the restart.
func (c *Client) DrillWithRestart(ctx context.Context, kind structs.Kind, name string, d time.Duration) (structs.Status, error) {
	return call[structs.Status](ctx, c, restartTimeout, http.MethodPut, drillPath(kind, name), drillRequest{lengthRequest{d.Seconds()}, true})
}
