package status_test

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/statusrig"
	"github.com/nomad-holdover/holdover/internal/workload"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestOnlyWhatIsAwayKeepsATaskFromStarting(t *testing.T) {
	docker := func(pulls string) []workload.Task {
		return []workload.Task{{Name: "app", Driver: workload.Docker, Pulls: pulls}}
	}
	asks := []workload.Task{{Name: "app"}}
	asks[0].Templates.Add(`{{ nomadVar "a" }}`, "", "")
	const oldCNI = "it would have no network, with CNI plugins of version 1.1.1"
	for name, c := range map[string]struct {
		needs                  workload.Workload
		withheld               string
		noServers, withServers string
	}{
		"nothing":    {needs: workload.Workload{Tasks: docker("")}},
		"not cached": {needs: workload.Workload{Tasks: asks}, noServers: `nothing is cached for nomadVar "a"`},
		"no list":    {withheld: "it is lost", noServers: "it would wait for the servers, since it is lost"},
		"system job": {needs: workload.Workload{System: true}, withheld: "it is lost"},
		"two causes": {needs: workload.Workload{CSI: true, Tasks: docker("redis")},
			noServers: `only the servers can grant its CSI volume; Nomad pulls "redis" at every start`},
		"old CNI": {needs: workload.Workload{Bridge: true, Tasks: docker("")}, noServers: oldCNI, withServers: oldCNI},
	} {
		for cut, want := range map[structs.Kind]string{structs.KindNomad: c.noServers, structs.KindVault: c.withServers} {
			onNode(t, func(t *testing.T, n *statusrig.Node) {
				n.Place("a", "plain text")
				n.Workloads = func(string) workload.Workload { return c.needs }
				n.Withheld = func() (string, bool) { return c.withheld, false }
				n.Attribute = func(string) string { return "v1.1.1" }
				n.Cut(cut)
				must.Eq(t, want, n.CannotStart(read(t, n, "a")), must.Sprint(name, ", without ", cut))
			})
		}
	}
}
