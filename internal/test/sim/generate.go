package sim

import (
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// Generate makes the script of a seed: some tasks, a run of faults, and a long calm.
func Generate(seed uint64) Script {
	r := rand.New(rand.NewPCG(seed, 1))
	pick := func(from ...string) string { return from[r.IntN(len(from))] }
	s := Script{Setup: Setup{Seed: seed, Kind: Kind(pick("watch", "watch", "poll", "early", "early", "credential"))}}
	s.Limit = []time.Duration{0, 20 * time.Second, 3 * time.Minute}[r.IntN(3)]
	maybe := func(o Option, oneIn int, possible bool) {
		if r.IntN(oneIn) == 0 && possible {
			s.Options = append(s.Options, o)
		}
	}
	maybe(Dynamic, 3, true)
	maybe(Once, 8, !s.with(Dynamic))
	maybe(Shared, 3, s.Kind == Watch)
	maybe(Exit, 8, true)
	maybe(StaleReboot, 2, true)
	maybe(Uncached, 10, true)
	maybe(Perishable, 4, s.Kind == Poll)
	maybe(Kills, 4, s.Kind != Watch)
	maybe(Batch, 12, s.Kind != Watch)
	maybe(MayExpire, 12, s.Kind != Watch)

	// Each script keeps to some of the commands, so that they meet each other often.
	commands := []string{"change KEY", "link LINK", "heal"}
	for _, group := range [][]string{
		{"start TASK KEYS"}, {"use TASK KEYS", "use TASK KEYS"}, {"touch KEY"}, {"delete KEY", "delete-soon KEY"},
		{"fail KEY", "mend KEY"}, {"deny KEY", "mend KEY"}, {"link LINK", "link ok"},
		{"revoke TASK"}, {"role lost", "role back"}, {"servers away", "servers back"},
		{"change KEY", "link lagging", "restart"},
		{"restart"}, {"crash"}, {"reboot TIME"}, {"purge"},
		{"override TASK KEY", "override TASK KEY", "clear TASK KEY"}, {"freeze", "change KEY", "thaw"},
	} {
		if r.IntN(3) == 0 {
			commands = append(commands, group...)
		}
	}
	add := func(line string) {
		s.Lines = append(s.Lines, strings.NewReplacer(
			"TASK", pick("web", "web", "api"), "KEYS", pick("blue", "green", "red", "blue green", "blue red"),
			"KEY", pick("blue", "blue", "green", "red"), "LINK", pick("refused", "refused", "silent", "silent", "slow", "lagging"),
			"TIME", pick("50ms", "1s", "3s", "12s", "30s", "30s", "70s", "70s", "4m", "4m", "15m"),
		).Replace(line))
	}
	add("start web " + pick("blue", "blue green"))
	add("wait TIME")
	for range 5 + r.IntN(20) {
		if add(pick(commands...)); r.IntN(5) > 0 {
			add("wait TIME")
		}
	}
	s.Lines = append(s.Lines, "heal", "thaw", "wait 14m")
	return s
}

// Shrink drops every line and option without which a script still breaks the same invariant.
func Shrink(s Script, broken Invariant) Script {
	for shrunk := true; shrunk; {
		shrunk = false
		try := func(smaller Script) {
			if result, err := Run(smaller); err == nil && result.Broken == broken {
				s, shrunk = smaller, true
			}
		}
		for i := len(s.Lines) - 1; i >= 0; i-- {
			try(Script{s.Setup, slices.Delete(slices.Clone(s.Lines), i, i+1)})
		}
		for i := len(s.Options) - 1; i >= 0; i-- {
			try(Script{Setup{s.Seed, s.Kind, s.Limit, slices.Delete(slices.Clone(s.Options), i, i+1)}, s.Lines})
		}
		if s.Limit != 0 {
			try(Script{Setup{s.Seed, s.Kind, 0, s.Options}, s.Lines})
		}
	}
	return s
}
