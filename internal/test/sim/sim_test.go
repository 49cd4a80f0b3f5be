package sim

import (
	"flag"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 500, "how many seeds to run")
)

// TestSeeds reports the first seed that breaks each invariant, as a short script.
func TestSeeds(t *testing.T) {
	judged, broken := map[Invariant]int{}, map[Invariant]int{}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		script := Generate(seed)
		result, err := Run(script)
		must.NoError(t, err)
		for invariant, n := range result.Judged {
			judged[invariant] += n
		}
		if broken[result.Broken]++; result.Broken != "" && broken[result.Broken] == 1 {
			script = Shrink(script, result.Broken)
			result, _ = Run(script)
			t.Errorf("not true: %s, %s\n%s%s", result.Broken, result.Why, script, strings.Join(result.Story, "\n"))
		}
	}
	for _, invariant := range Invariants {
		t.Logf("%9d judged, %3d seeds broke: %s", judged[invariant], broken[invariant], invariant)
		if judged[invariant] == 0 && *seeds >= 100 {
			t.Errorf("nothing was judged: %s", invariant)
		}
	}
}

func TestASeedRepeatsExactly(t *testing.T) {
	for seed := range uint64(10) {
		first, _ := Run(Generate(seed))
		second, _ := Run(Generate(seed))
		must.SliceNotEmpty(t, first.Story)
		must.Eq(t, first, second)
	}
}

func TestAScriptCanBeReadBack(t *testing.T) {
	for seed := range uint64(50) {
		script := Generate(seed)
		head, lines, _ := strings.Cut(strings.TrimSuffix(script.String(), "\n----\n"), "\n")
		parsed, err := Parse(strings.Fields(head)[1:], lines)
		must.NoError(t, err)
		must.Eq(t, script, parsed)
	}
}
