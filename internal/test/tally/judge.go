package tally

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// significance is the chance below which a higher rate is not put down to luck.
	significance = 0.05
	// mostUnmatched is how often a side may suffer a loss that stock Nomad is known
	// to have, but the control has not had.
	mostUnmatched = 2
	// behindSlack covers which side a fault happens to catch, however many runs are pooled.
	behindSlack = 90 * time.Second
)

// Judge returns every rule that the tally breaks.
func (t *Tally) Judge() error {
	errs := []error{judgeSide("the twin", t.Twin, t.Control), judgeSide("the neighbours", t.Neighbours, t.Control)}
	if t.Broken > 0 {
		errs = append(errs, fmt.Errorf("%d guarantees were broken", t.Broken))
	}
	if t.Twin.Behind > t.Control.Behind+behindSlack {
		errs = append(errs, fmt.Errorf("the twin was behind for %s, and the control for %s", t.Twin.Behind, t.Control.Behind))
	}
	for _, check := range Checks {
		if t.Judged[check] == 0 {
			errs = append(errs, fmt.Errorf("the check of %s judged nothing", check))
		}
	}
	return errors.Join(errs...)
}

func judgeSide(name string, side, control Side) (errs error) {
	if side.Allocations == 0 || control.Allocations == 0 {
		return fmt.Errorf("%s or the control had no allocation, so no rate was judged", name)
	}
	for _, what := range slices.Sorted(maps.Keys(side.Losses)) {
		ours, theirs := side.Losses[what], control.Losses[what]
		share := float64(side.chances(what)) / float64(side.chances(what)+control.chances(what))
		var complaint string
		switch {
		case theirs == 0 && !slices.Contains(seenOnStock, what):
			complaint = "stock Nomad is not known to have that loss"
		case theirs == 0 && ours > mostUnmatched:
			complaint = "that is too many for a loss that the control never had"
		case control.chances(what) == 0:
			complaint = "the control never ran that risk"
		case chanceOfAtLeast(ours, ours+theirs, share) < significance:
			complaint = "the rate is higher than luck explains"
		default:
			continue
		}
		errs = errors.Join(errs, fmt.Errorf("%q: %s on %s against %s on the control: %s",
			what, side.rate(what), name, control.rate(what), complaint))
	}
	return errs
}

// chanceOfAtLeast is the binomial tail. If two sides have the same rate, each of
// their losses falls on one side with that side's share of the chances.
func chanceOfAtLeast(least, of int, share float64) (chance float64) {
	logFactorial := func(n int) float64 {
		log, _ := math.Lgamma(float64(n + 1))
		return log
	}
	for n := least; n <= of; n++ {
		ways := logFactorial(of) - logFactorial(n) - logFactorial(of-n)
		chance += math.Exp(ways + float64(n)*math.Log(share) + float64(of-n)*math.Log(1-share))
	}
	return chance
}
