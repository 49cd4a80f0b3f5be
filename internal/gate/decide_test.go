package gate

import (
	"flag"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/nomad-holdover/holdover/client/allocrunner"
)

// Property tests repeat exactly, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

func TestTheRuleForServing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		draw := func(name string) bool { return rapid.Bool().Draw(t, name) }
		hours := func(name string) time.Duration { return time.Duration(rapid.IntRange(0, 4).Draw(t, name)) * time.Hour }
		var asker allocrunner.Standing
		asker.StaleOK, asker.Exit, asker.Limit = draw("stale_ok"), draw("exit"), hours("limit")
		asker.Started, asker.Doubtful = draw("started"), draw("doubtful")
		cached, age := draw("cached"), hours("age")

		got, _ := decide(asker, cached, age)
		running, inDate := asker.StaleOK && asker.Started && !asker.Doubtful, asker.Limit == 0 || age <= asker.Limit
		must.Eq(t, running && cached && inDate, got == Serve, must.Sprint("only a running task is served, and only within its limit"))
		if (running || asker.Doubtful) && !asker.Exit {
			must.NotEq(t, Pass, got, must.Sprint("no error reaches what may be a running task"))
		}
		if !asker.Doubtful && (!running || asker.Exit) {
			must.NotEq(t, Hold, got, must.Sprint("nobody is held who should get errors"))
		}
	})
}
