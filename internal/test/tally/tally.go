// Package tally holds what runs of the soak have counted, and the rules that judge it.
//
// One run has too few allocations to show a small difference, so each can save its
// [Tally], and [Pool] adds several together.
package tally

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"
)

// A Tally is the counts of one run, or of several.
type Tally struct {
	Seeds  []uint64
	Length time.Duration

	// The control is stock Nomad, and has the same jobs and faults as the twin.
	Control, Twin, Neighbours Side

	Judged map[Check]int // how often each check had something to judge
	Broken int           // guarantees, which no rate excuses
}

// A Side is what happened on the nodes of one role.
type Side struct {
	Allocations int
	NewTokens   int // starts on a Vault token that had replaced a dead one
	Losses      map[Loss]int
	// Behind is the time for which its tasks lacked what the other side's had.
	Behind time.Duration
}

// Lose counts a loss.
func (s *Side) Lose(what Loss, times int) {
	if s.Losses == nil {
		s.Losses = map[Loss]int{}
	}
	s.Losses[what] += times
}

// chances returns what a loss's rate is a share of. An allocation that lives long has
// its token replaced many times, and runs that risk each time.
func (s Side) chances(what Loss) int {
	if what == LeftOnOldToken {
		return s.NewTokens + s.Losses[what]
	}
	return s.Allocations
}

func (s *Side) add(other Side) {
	s.Allocations += other.Allocations
	s.NewTokens += other.NewTokens
	s.Behind += other.Behind
	for what, times := range other.Losses {
		s.Lose(what, times)
	}
}

// Save writes the tally for [Pool].
func (t *Tally) Save(path string) error {
	data, err := json.MarshalIndent(t, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

// Pool adds up saved tallies. It refuses a seed that comes twice, since the same
// schedule is not new evidence.
func Pool(paths ...string) (*Tally, error) {
	sum := &Tally{Judged: map[Check]int{}}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		var run Tally
		if err := json.Unmarshal(data, &run); err != nil {
			return nil, fmt.Errorf("reading %s: %w", path, err)
		}
		for _, seed := range run.Seeds {
			if slices.Contains(sum.Seeds, seed) {
				return nil, fmt.Errorf("%s repeats seed %d", path, seed)
			}
			sum.Seeds = append(sum.Seeds, seed)
		}
		sum.Length += run.Length
		sum.Broken += run.Broken
		sum.Control.add(run.Control)
		sum.Twin.add(run.Twin)
		sum.Neighbours.add(run.Neighbours)
		for check, times := range run.Judged {
			sum.Judged[check] += times
		}
	}
	return sum, nil
}
