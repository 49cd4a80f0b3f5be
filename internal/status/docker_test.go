package status_test

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/internal/test/statusrig"
	"github.com/nomad-holdover/holdover/internal/workload"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestWhatOnlyTheOperatorCanMendOfDockerIsWarnedOf(t *testing.T) {
	for name, c := range map[string]struct {
		driver, pulls, cni string
		bridge, keeps      bool
		want               string
	}{
		"all is well":    {"docker", "", "v1.3.0", true, true, ""},
		"pulled":         {"docker", "redis", "", true, false, "image-pulled"},
		"collected":      {"docker", "", "v1.1.1", false, false, "image-collected"},
		"old CNI":        {"docker", "", "v1.1.1", true, true, "cni-too-old"},
		"another driver": {"exec", "", "v1.1.1", true, false, ""},
	} {
		onNode(t, func(t *testing.T, n *statusrig.Node) {
			n.Place("a", "plain text")
			n.KeepsImages, n.Attribute = c.keeps, func(string) string { return c.cni }
			n.Workloads = func(string) workload.Workload {
				return workload.Workload{Bridge: c.bridge, Tasks: []workload.Task{{Name: "app", Driver: c.driver, Pulls: c.pulls}}}
			}
			tasks := []status.Task{read(t, n, "a")}
			n.WarnOfGaps(tasks)
			must.Eq(t, c.want, strings.Join(warningCodes(tasks[0]), " "), must.Sprint(name))
		})
	}
}

func TestEveryTaskIsBlockedWhileNomadIsHeldBack(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		n.Place("a", "plain text")
		n.Cut(nomad)
		for unstarted, want := range map[bool]structs.State{false: structs.StateFresh, true: structs.StateBlocked} {
			n.Withheld = func() (string, bool) { return "dockerd is late", unstarted }
			must.Eq(t, want, read(t, n, "a").State)
		}
	})
}
