package allocs

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// eventLostInReboot is Nomad's event for a task that died with the machine.
const eventLostInReboot = "Failed Restoring Task"

// problemEvents are the types of Nomad's events that say why a task does not run.
var problemEvents = []string{"Terminated", "Driver Failure", "Setup Failure", "Failed Artifact Download", "Failed Validation", "Task hook failed"}

// readProgress reads one of an allocation's task states.
func readProgress(state rpcwire.Value) allocrunner.Progress {
	p := allocrunner.Progress{State: state.Get("State").Text(), Restarts: state.Get("Restarts").Uint()}
	// A task that Nomad failed as it shut down keeps the flag, and yet runs again.
	p.Failed = p.State == "dead" && state.Get("Failed").Bool()
	// A task that waits after a reboot is "pending" again, but keeps this.
	if started := state.Get("StartedAt").Time(); !started.IsZero() {
		p.Started, p.StartedAt = true, started.UnixNano()
	}
	if p.Failed || p.State == "pending" {
		p.Problem = readProblem(state)
	}
	p.Starting = p.State != "dead" && starting(state)
	return p
}

// agentBegan is before this agent's Nomad started.
var agentBegan = time.Now()

// starting reports whether a task has been told to restart, or its driver is at
// work, as in pulling an image. Nomad drops a change that it renders then.
//
// Only this agent's events count. A Nomad that is killed during a start takes the task
// up again without a Started event, and would seem to be starting it for ever.
func starting(state rpcwire.Value) bool {
	for i, event := range slices.Backward(slices.Collect(state.Get("Events").Items())) {
		switch kind := event.Get("Type").Text(); {
		case kind == "Restart Signaled" || kind == "Driver" && i == state.Get("Events").Len()-1:
			age := time.Since(time.Unix(0, int64(event.Get("Time").Uint())))
			return age >= 0 && age <= time.Since(agentBegan)
		case kind == "Started" || kind != "Terminated" && slices.Contains(problemEvents, kind):
			return false
		}
	}
	return false
}

// readProblem prefers what killed a task to the exit that followed.
func readProblem(state rpcwire.Value) (problem string) {
	for _, event := range slices.Backward(slices.Collect(state.Get("Events").Items())) {
		kind, message := event.Get("Type").Text(), event.Get("DisplayMessage").Text()
		// A template's error can quote the value that it failed on.
		if before, _, found := strings.Cut(message, "Template failed"); found {
			message = before + "Template failed"
		}
		text := fmt.Sprintf("%s: %.300s", kind, strings.Join(strings.Fields(message), " "))
		switch {
		case kind == "Started" || kind == eventLostInReboot || kind == structs.EventRevived:
			return problem
		case kind == "Restart Signaled" && strings.HasPrefix(problem, "Terminated") && !state.Get("Failed").Bool():
			return "" // it was told to exit
		case kind == "Killing" && event.Get("FailsTask").Bool():
			return text
		case slices.Contains(problemEvents, kind):
			problem = cmp.Or(problem, text)
		}
	}
	return problem
}

// Finished reports whether an allocation, or an update of one, says that it
// will not run again.
func Finished(alloc rpcwire.Value) bool {
	status := alloc.Get("ClientStatus").Text()
	return status == "complete" || status == "failed" || status == "lost"
}

func failed(alloc rpcwire.Value) bool { return alloc.Get("ClientStatus").Text() == "failed" }
