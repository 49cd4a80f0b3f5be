package tally

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

func (s Side) rate(what Loss) string {
	if s.Losses[what] == 0 {
		return "0"
	}
	return fmt.Sprintf("%d (%.1f %%)", s.Losses[what], 100*float64(s.Losses[what])/float64(s.chances(what)))
}

// String is a table for the manual, and what each check judged.
func (t *Tally) String() string {
	var out strings.Builder
	row := func(name, twin, control, neighbours any) {
		fmt.Fprintf(&out, "| %v | %v | %v | %v |\n", name, twin, control, neighbours)
	}
	fmt.Fprintf(&out, "seeds %v, %s\n", t.Seeds, t.Length)
	row("", "Twin", "Control", "Neighbours")
	row("Allocations", t.Twin.Allocations, t.Control.Allocations, t.Neighbours.Allocations)
	row("Starts on a new token", t.Twin.NewTokens, t.Control.NewTokens, t.Neighbours.NewTokens)
	row("Behind", t.Twin.Behind.Round(time.Second), t.Control.Behind.Round(time.Second), "")
	var all Side
	for _, side := range []Side{t.Twin, t.Control, t.Neighbours} {
		all.add(side)
	}
	for _, what := range slices.Sorted(maps.Keys(all.Losses)) {
		row(what, t.Twin.rate(what), t.Control.rate(what), t.Neighbours.rate(what))
	}
	for _, check := range Checks {
		fmt.Fprintf(&out, "%7d %s\n", t.Judged[check], check)
	}
	return out.String()
}
