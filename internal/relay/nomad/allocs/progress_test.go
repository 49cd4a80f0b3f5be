package allocs

import (
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

func TestAProblemIsWhatLastKeptTheTaskFromRunning(t *testing.T) {
	for events, want := range map[string]string{
		"Started|Terminated: Exit Code: 1|Restarting: in 5s":                   "Terminated: Exit Code: 1",
		"Terminated: Exit Code: 1|Driver Failure: no\nimage|Restarting: in 5s": "Driver Failure: no image",
		`Started|Killing: Template failed: parsing "hunter2"|Terminated: 0`:    "Killing: Template failed",
		"Terminated: Exit Code: 1|Started|Failed Restoring Task":               "",
		"Started|Restart Signaled: Template re-rendered|Terminated: 130":       "",
		"Terminated: Exit Code: 1|Revived|Received":                            "",
	} {
		var encoded []rpcwire.Value
		for event := range strings.SplitSeq(events, "|") {
			kind, message, _ := strings.Cut(event, ": ")
			encoded = append(encoded, rpcwire.Map{"Type": text(kind), "DisplayMessage": text(message), "FailsTask": rpcwire.Bool(kind == "Killing")}.Value())
		}
		state := rpcwire.Map{"State": text("pending"), "Events": rpcwire.Array(encoded...)}
		must.Eq(t, want, readProgress(state.Value()).Problem, must.Sprint(events))
	}
}

func TestOnlyADeadTaskHasFailed(t *testing.T) {
	for state, want := range map[string]bool{"pending": false, "running": false, "dead": true} {
		must.Eq(t, want, readProgress(rpcwire.Map{"State": text(state), "Failed": rpcwire.Bool(true)}.Value()).Failed, must.Sprint(state))
	}
}

func TestATaskIsStartingOnlyByThisAgentsEvents(t *testing.T) {
	isStarting := func(events string, at time.Time) bool {
		var encoded []rpcwire.Value
		for kind := range strings.SplitSeq(events, "|") {
			encoded = append(encoded, rpcwire.Map{"Type": text(kind), "Time": rpcwire.Uint(uint64(at.UnixNano()))}.Value())
		}
		return readProgress(rpcwire.Map{"State": text("running"), "Events": rpcwire.Array(encoded...)}.Value()).Starting
	}
	for events, want := range map[string]bool{
		"Started|Restart Signaled":                              true,
		"Started|Restart Signaled|Terminated|Restarting":        true,
		"Received|Driver":                                       true,
		"Restart Signaled|Terminated|Restarting|Started":        false,
		"Restart Signaled|Terminated|Restarting|Driver Failure": false,
		"Started|Terminated|Restarting":                         false,
	} {
		must.Eq(t, want, isStarting(events, time.Now()), must.Sprint(events))
		must.False(t, isStarting(events, agentBegan.Add(-time.Second)), must.Sprint(events, ", from before a kill"))
		must.False(t, isStarting(events, time.Now().Add(time.Hour)), must.Sprint(events, ", from before a boot with the clock behind"))
	}
}
