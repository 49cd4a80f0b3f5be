package jobcheck

import (
	"fmt"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// afterFailure says what becomes of a task that fails while the servers are
// away, and whether stale_reschedule always starts it again.
func (s scope) afterFailure() (outcome string, alwaysStarted bool) {
	if !s.policy().Reschedule {
		return "With the servers away and stale_reschedule off, nothing reschedules it, so it stays dead until they return.", false
	}
	if obstacle := s.rescheduleObstacle(); obstacle != "" {
		return "With the servers away, stale_reschedule cannot start it again, since " + obstacle + ". It stays dead until they return.", false
	}
	const started = "With the servers away, stale_reschedule starts its group again"
	block := value(s.group.ReschedulePolicy)
	if s.jobIs(api.JobTypeSysbatch) { // it has no such block, so the node gives it a batch job's
		block = *api.NewDefaultReschedulePolicy(api.JobTypeBatch)
	}
	switch {
	case s.jobIs(api.JobTypeSystem):
		return started + " after 30s, and waits up to 1h if it keeps failing.", true
	case value(block.Unlimited):
		return fmt.Sprintf("%s after %s, or later if it keeps failing.", started, plaintext.Duration(value(block.Delay))), true
	case value(block.Attempts) > 0:
		return fmt.Sprintf("%s, but its reschedule policy limits the attempts to %d within %s. After those it stays dead.",
			started, *block.Attempts, plaintext.Duration(value(block.Interval))), false
	}
	return "The group's reschedule block allows no attempt, so stale_reschedule does not start it again.", false
}

// rescheduleObstacle is what, in the job, keeps a node from starting the group again.
func (s scope) rescheduleObstacle() string {
	for _, task := range s.group.Tasks {
		s.task = task
		if p := s.policy(); !p.Reschedule || !p.StaleOK {
			return fmt.Sprintf("task %q of its group does not have both stale_ok and stale_reschedule", task.Name)
		}
	}
	for _, volume := range s.group.Volumes {
		if value(volume).Type == "csi" {
			return "its group has a CSI volume"
		}
	}
	if value(value(s.group.Disconnect).StopOnClientAfter) > 0 {
		return "its group has stop_on_client_after"
	}
	return ""
}
