package jobcheck

import (
	"fmt"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// longWait is a pause between restarts that is as good as staying dead.
const longWait = time.Hour

func (s scope) checkRestart() {
	policy := s.task.RestartPolicy
	// Work that is meant to end may well be meant to fail.
	severity := Risk
	if s.jobIs(api.JobTypeBatch, api.JobTypeSysbatch) || s.task.Lifecycle != nil && !s.task.Lifecycle.Sidecar {
		severity = Note
	}
	cost, alwaysStarted := s.afterFailure()
	runningOut := severity
	if alwaysStarted {
		runningOut = Note
	}
	attempts, interval, delay := *policy.Attempts, *policy.Interval, *policy.Delay
	fix := restartFix(delay)

	if attempts == 0 { // Nomad then never looks at the rest.
		s.add(RestartRunsOut, runningOut, "The task is not restarted after a crash. "+cost, fix)
		return
	}
	fails := *policy.Mode == api.RestartPolicyModeFail
	if fails {
		s.add(RestartRunsOut, runningOut,
			fmt.Sprintf("The task fails on crash %d within %s. %s", attempts+1, plaintext.Duration(interval), cost), fix)
	}
	// Out of attempts, Nomad waits for the end of the interval.
	switch rest := interval - time.Duration(attempts)*delay; {
	case delay >= longWait:
		s.add(RestartSlow, severity, fmt.Sprintf("The task stays down for %s after each crash.", plaintext.Duration(delay)), fix)
	case !fails && rest >= longWait:
		s.add(RestartSlow, severity,
			fmt.Sprintf("After crash %d the task stays down for the rest of an interval of %s.", attempts+1, plaintext.Duration(interval)), fix)
	}
}

// restartFix names every setting: Nomad wants the attempts to fit in the
// interval, and the task inherits what it does not set from its group.
func restartFix(delay time.Duration) string {
	const attempts, nomadDefault, longestKept = 3, 15 * time.Second, 5 * time.Minute
	if delay < 0 || delay > longestKept {
		delay = nomadDefault
	}
	return fmt.Sprintf(`Set mode = "delay", attempts = %d, interval = %q and delay = %q in the task's restart block.`,
		attempts, plaintext.Duration(max(time.Minute, (attempts+1)*delay)), plaintext.Duration(delay))
}

// checkServices takes a group's services or a task's.
func (s scope) checkServices(services []*api.Service) {
	for _, service := range services {
		for _, check := range service.Checks {
			// Canonicalize has merged the service's own block into each check's.
			if value(check.CheckRestart).Limit > 0 {
				s.add(CheckRestart, Risk,
					fmt.Sprintf("Service %q restarts its task when a check fails. "+
						"If the check needs anything beyond the node, that goes on for the whole outage, and uses up the task's restarts.", service.Name),
					"Remove check_restart from the service and its checks. If they need only the node, pass -ignore="+string(CheckRestart)+".")
			}
		}
		s.checkSidecar(service)
		s.checkAddress(service)
	}
}
