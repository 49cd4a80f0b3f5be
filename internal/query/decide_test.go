package query

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/policy"
)

// everyAsker returns every combination of what an Asker can be, with one limit.
func everyAsker(limit time.Duration) (askers []Asker) {
	for _, stage := range []Stage{FirstRender, Running, Unknown} {
		for _, use := range []Use{Dynamic, Static, Once} {
			for bits := range 1 << 8 {
				bit := func(n int) bool { return bits&(1<<n) != 0 }
				askers = append(askers, Asker{
					Policy: policy.Policy{StaleOK: bit(0), Exit: bit(1), Reschedule: bit(2), Frozen: bit(3), Limit: limit},
					Stage:  stage, Use: use, Started: bit(4), Died: bit(5), Unconfirmed: bit(6), Idle: bit(7),
				})
			}
		}
	}
	return askers
}

func TestDecideOnEveryInput(t *testing.T) {
	type row struct {
		stage         Stage
		staleOK, exit bool
	}
	// What each asker gets with an answer that it could use, and without.
	table := map[row]struct{ with, without Decision }{
		{FirstRender, false, false}: {Pass, Pass},
		{FirstRender, false, true}:  {Pass, Pass},
		{FirstRender, true, false}:  {Pass, Pass},
		{FirstRender, true, true}:   {Pass, Pass},
		{Running, false, false}:     {Pass, Pass},
		{Running, false, true}:      {Pass, Pass},
		{Running, true, false}:      {Serve, Hold},
		{Running, true, true}:       {Serve, Pass},
		{Unknown, false, false}:     {Hold, Hold},
		{Unknown, false, true}:      {Hold, Pass},
		{Unknown, true, false}:      {Hold, Hold},
		{Unknown, true, true}:       {Hold, Pass},
	}
	answers := []struct {
		limit, age time.Duration
		inDate     bool
	}{
		{0, 0, true},
		{0, 1000 * time.Hour, true},
		{time.Hour, 0, true},
		{time.Hour, time.Hour - 1, true},
		{time.Hour, time.Hour, true},
		{time.Hour, time.Hour + 1, false},
	}
	inputs := 0
	for _, answer := range answers {
		for _, asker := range everyAsker(answer.limit) {
			for _, stored := range []bool{false, true} {
				cell, ok := table[row{asker.Stage, asker.StaleOK, asker.Exit}]
				want := cell.without
				if stored && answer.inDate {
					want = cell.with
				}
				if got, reason := Decide(asker, stored, answer.age); !ok || got != want || reason == "" {
					t.Fatalf("%+v, stored %t, age %s: %s (%q), want %s", asker, stored, answer.age, got, reason, want)
				}
				inputs++
			}
		}
	}
	must.Eq(t, 6*3*3*256*2, inputs)
}
