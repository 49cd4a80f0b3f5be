package status_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/test/statusrig"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// BenchmarkStatusInAnOutage is the agent's share of `holdover status`, for 500
// tasks of 10 queries each. The command's share has a benchmark of its own.
func BenchmarkStatusInAnOutage(b *testing.B) {
	for _, c := range []struct {
		name             string
		shared, fromFile bool
	}{{"own", false, false}, {"shared", true, false}, {"shared-from-files", true, true}} {
		b.Run(c.name, func(b *testing.B) {
			n := statusrig.New(b)
			for i := range 500 {
				owner, kind, function := servicecache.Owner{AllocID: fmt.Sprint(i), Task: "app"}, nomad, "nomadVar"
				if c.shared {
					owner, kind, function = servicecache.Owner{}, consul, "key"
				}
				var template strings.Builder
				for j := range 10 {
					path := fmt.Sprint(i, "/", j)
					n.Store(owner, kind, function, path)
					if !c.fromFile {
						fmt.Fprintf(&template, "{{ %s %q }}", function, path)
					}
				}
				n.Place(fmt.Sprint(i), template.String())
			}
			n.Cut(nomad, consul, vault)
			for b.Loop() {
				tasks := n.Read(n.Tasks.Allocs(), false)
				_, err := json.Marshal(tasks)
				must.NoError(b, err)
				must.Eq(b, structs.StateStale, tasks[499].State)
			}
		})
	}
}
