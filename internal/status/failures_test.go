package status_test

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/test/statusrig"
	"github.com/nomad-holdover/holdover/internal/upstream"
)

func TestATaskThatDoesNotRunInAnOutageShowsNomadsReason(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		n.Place("a", "plain text")
		progress := allocrunner.Progress{Started: true, State: "pending", Problem: "Driver Failure: no image"}
		n.Tasks.Report("a", map[string]allocrunner.Progress{"app": progress})
		must.Eq(t, "", read(t, n, "a").Problem) // the servers show it

		n.Cut(nomad)
		must.Eq(t, "Not running (Driver Failure: no image)", read(t, n, "a").Reason)
		must.Eq(t, []string{"not-running"}, warningCodes(read(t, n, "a")))

		progress.State, progress.Failed = "dead", true
		n.Tasks.Report("a", map[string]allocrunner.Progress{"app": progress})
		task := read(t, n, "a")
		must.Eq(t, "failed (Driver Failure: no image); it is not started again", task.Reason)
		must.Eq(t, []string{"task-failed"}, warningCodes(task))
		must.Eq(t, []upstream.ID{upstream.Servers}, task.Causes)
	})
}
