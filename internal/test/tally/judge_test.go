package tally

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

// clean returns a run that passes.
func clean() *Tally {
	run := &Tally{Judged: map[Check]int{}}
	run.Twin.Allocations, run.Control.Allocations, run.Neighbours.Allocations = 100, 100, 10
	for _, check := range Checks {
		run.Judged[check] = 1
	}
	return run
}

func losing(what Loss, ours, ofOurs, theirs, ofTheirs int) *Tally {
	run := clean()
	run.Twin.Allocations, run.Control.Allocations = ofOurs, ofTheirs
	run.Twin.Lose(what, ours)
	run.Control.Lose(what, theirs)
	return run
}

func TestLossesAreJudgedByRate(t *testing.T) {
	const unknown, tooMany, higher = "not known to have", "never had", "higher than luck"
	const novel = Loss("a loss that stock has never shown")
	for name, c := range map[string]struct {
		run  *Tally
		want string
	}{
		"one that stock never has":          {losing(novel, 1, 190, 0, 256), unknown},
		"three that stock never has":        {losing(novel, 3, 190, 0, 256), unknown},
		"a new one that the control shares": {losing(novel, 1, 190, 1, 256), ""},
		"two that stock has had elsewhere":  {losing(RestartMissed, 2, 190, 0, 256), ""},
		"three that only other runs had":    {losing(RestartMissed, 3, 190, 0, 256), tooMany},
		"6.3 % against 3.5 % of too few":    {losing(FailedWithoutDriver, 12, 190, 9, 256), ""},
		"6.3 % against 3.5 % of enough":     {losing(FailedWithoutDriver, 24, 380, 18, 512), higher},
		"a doubled rate":                    {losing(LostUnstarted, 22, 200, 11, 200), higher},
		"a doubled rate with equal counts":  {losing(LostUnstarted, 20, 100, 20, 200), higher},
		"a doubled count with equal rates":  {losing(LostUnstarted, 40, 400, 20, 200), ""},
		"equal rates in a large pool":       {losing(LostUnstarted, 2000, 20000, 2000, 20000), ""},
		"a lower rate":                      {losing(LostUnstarted, 5, 200, 40, 200), ""},
	} {
		t.Run(name, func(t *testing.T) {
			if c.want == "" {
				must.NoError(t, c.run.Judge())
			} else {
				must.ErrorContains(t, c.run.Judge(), c.want)
			}
		})
	}
}

func TestAnOldTokenIsJudgedByRestartsForANewOne(t *testing.T) {
	run := losing(LeftOnOldToken, 10, 100, 2, 100)
	run.Twin.NewTokens, run.Control.NewTokens = 490, 98
	must.NoError(t, run.Judge())
	run.Twin.NewTokens = 90
	must.ErrorContains(t, run.Judge(), "10 (10.0 %) on the twin against 2 (2.0 %) on the control: the rate is higher")

	must.ErrorContains(t, losing(LeftOnOldToken, 1, 100, 0, 100).Judge(), "never ran that risk")
}

func TestTheBinomialTail(t *testing.T) {
	must.InDelta(t, 56.0/1024, chanceOfAtLeast(8, 10, 0.5), 1e-9)
	must.InDelta(t, 1-0.75*0.75, chanceOfAtLeast(1, 2, 0.25), 1e-9)
}

func TestEveryOtherRuleCanFail(t *testing.T) {
	must.NoError(t, clean().Judge())
	for want, spoil := range map[string]func(*Tally){
		"on the neighbours":      func(run *Tally) { run.Neighbours.Lose(FileEmptied, 1) },
		"guarantees were broken": func(run *Tally) { run.Broken++ },
		"the twin was behind":    func(run *Tally) { run.Twin.Behind = 2 * time.Minute },
		"no rate was judged":     func(run *Tally) { run.Control.Allocations = 0 },
	} {
		run := clean()
		spoil(run)
		must.ErrorContains(t, run.Judge(), want)
	}
}

func TestACheckThatJudgedNothingFails(t *testing.T) {
	for _, check := range Checks {
		run := clean()
		delete(run.Judged, check)
		must.EqError(t, run.Judge(), fmt.Sprintf("the check of %s judged nothing", check))
	}
}

func TestPoolingShowsWhatOneRunCannot(t *testing.T) {
	var paths []string
	for seed := range uint64(2) {
		run := losing(FailedWithoutDriver, 12, 190, 9, 256)
		run.Seeds = []uint64{seed}
		must.NoError(t, run.Judge())
		paths = append(paths, filepath.Join(t.TempDir(), "tally.json"))
		must.NoError(t, run.Save(paths[seed]))
	}
	pool, err := Pool(paths...)
	must.NoError(t, err)
	must.EqError(t, pool.Judge(), `"failed for want of its driver": 24 (6.3 %) on the twin against 18 (3.5 %) on the control: `+
		"the rate is higher than luck explains")

	_, err = Pool(paths[0], paths[0])
	must.ErrorContains(t, err, "repeats seed 0")
}
