package gate_test

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
)

func TestAPurgeTakesASharedAnswerOnlyIfNoOtherAllocationCouldAsk(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		var shared servicecache.Owner
		must.Eq(t, "live one", <-r.ask(shared, 0))
		r.AddTask("unrelated", running(`{{ key "other" }}`))
		r.AddTask("sibling", running(`{{ key "app" }}`))
		r.cut()
		r.Tasks.Forget("old", allocrunner.Purged)
		must.Eq(t, 1, r.cached())

		r.Tasks.End("sibling", false)
		r.Tasks.Forget("unrelated", allocrunner.Purged)
		must.Eq(t, "cached one", <-r.ask(shared, 0))

		r.Tasks.Forget("old", allocrunner.Purged)
		must.Eq(t, 0, r.cached())
		mustWait(t, time.Minute, r.ask(shared, 0))
	})
}
