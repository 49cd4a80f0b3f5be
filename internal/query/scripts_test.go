package query_test

import (
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/sim"
)

// TestScripts plays the scripts in testdata, whose commands sim.Script lists. Each must
// tell the story below it, which -rewrite records, and must break no invariant.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			must.Eq(t, "run", d.Cmd)
			var words []string
			for _, arg := range d.CmdArgs {
				words = append(words, arg.String())
			}
			script, err := sim.Parse(words, d.Input)
			must.NoError(t, err)
			result, err := sim.Run(script)
			must.NoError(t, err)
			story := strings.Join(result.Story, "\n") + "\n"
			if result.Broken != "" {
				d.Fatalf(t, "not true: %s, %s\n%s", result.Broken, result.Why, story)
			}
			must.Positive(t, result.Judged[sim.FirstRender], must.Sprint("no task got an answer, so nothing was judged"))
			return story
		})
	})
}
