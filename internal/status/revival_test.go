package status_test

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/test/statusrig"
	"github.com/nomad-holdover/holdover/internal/workload"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestADeadTaskLacksWhatIsAwayAndNotCachedOrPastItsLimit(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		n.Place("a", `{{ key "cached" }}{{ key "other" }}`)
		task := n.Tasks.Alloc("a").Tasks[0]
		task.State, task.Policy.Limit = "dead", 10*time.Minute
		n.Workloads = func(string) workload.Workload {
			return workload.Workload{Tasks: []workload.Task{{Name: task.Name, Templates: task.Templates}}}
		}
		n.Store(servicecache.Owner{}, structs.KindConsul, "key", "cached")
		must.SliceEmpty(t, n.Lacks("a", task))
		n.Cut(structs.KindConsul)
		must.Eq(t, []string{`key "other"`}, n.Lacks("a", task))
		time.Sleep(11 * time.Minute)
		must.Eq(t, []string{`key "other"`, "Consul within the stale limit"}, n.Lacks("a", task))
	})
}
