//go:build full

package soak

import (
	"iter"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// An action is what a step does.
type action struct {
	name string
	play func(*soak, step)
}

// A step is an action, and the draws that settle its choices.
type step struct {
	action
	kind  structs.Kind
	pick  int
	lasts time.Duration // if it is a fault
	pause time.Duration // before the next step
}

// deck is shuffled and dealt again and again, so that every action comes round.
var deck = slices.Concat(
	[]action{
		cut.on(nil), stall.on(nil), slow.on(nil), stutter.on(nil), flap.on(nil),
		cut.onAll(), stall.onAll(), slow.onAll(), stutter.onAll(),
		errorPage.on(allKinds[1:]), // Nomad's RPC is not HTTP
		lostServer.on(allKinds[:1]), lostQuorum.on(allKinds[:1]), failingKey.on(allKinds[1:2]),
		seal.on(allKinds[2:]), rateLimit.on(allKinds[2:]),
		lostPolicy.on(nomad), lostPolicy.on(consul), lostPolicy.on(vault), deletedSecret.on(vault), lostRole.on(vault),

		{"SIGTERM", func(s *soak, _ step) { s.restart(syscall.SIGTERM, s.twin, s.control) }},
		{"SIGKILL", func(s *soak, _ step) { s.restart(syscall.SIGKILL, s.twin, s.control) }},
		{"reboot", func(s *soak, _ step) { s.reboot(s.twin, s.control) }},
		{"reboot with a late driver", (*soak).rebootWithLateDriver},
		{"restart a neighbour", (*soak).restartNeighbour},
		{"power off a neighbour", (*soak).powerOffNeighbour},
		{"revoke tokens", (*soak).revokeTokens},
		{"freeze", (*soak).freeze},
		{"stop on the node", (*soak).stopOnNode},
		{"purge", (*soak).purge},
		{"fail", func(s *soak, _ step) { s.crash(func(j *job) bool { return j.fragile }) }},
	},
	slices.Repeat([]action{
		{"crash", func(s *soak, step step) { s.crash(func(j *job) bool { return j == pickFrom(s.jobs, step) }) }},
		{"deploy", func(s *soak, step step) { s.deploy(s.pairedJob(step), s.control, s.twin) }},
		{"redeploy the fallen", func(s *soak, _ step) { s.redeployTheFallen(s.control, s.twin) }},
		{"override", (*soak).override},
		{"churn", func(s *soak, _ step) { s.churn() }},
		{"replace a job", func(s *soak, step step) { s.replace(s.pairedJob(step)) }},
	}, 2),
	slices.Repeat([]action{{"change", func(s *soak, step step) { s.change(step.kind) }}}, 8),
)

// schedule has no end. It follows from the seed alone, so that a seed repeats its
// steps on any machine, and a longer run begins as a shorter one does.
func schedule(seed uint64) iter.Seq[step] {
	rng := rand.New(rand.NewPCG(seed, 0))
	// Mostly short, and one in three is longer by that much.
	draw := func(least, most, longer time.Duration) time.Duration {
		return least + time.Duration(rng.Int64N(int64(most-least))) + longer*time.Duration(rng.IntN(3)/2)
	}
	return func(yield func(step) bool) {
		for {
			for _, i := range rng.Perm(len(deck)) {
				if !yield(step{
					action: deck[i], kind: allKinds[rng.IntN(len(allKinds))], pick: rng.IntN(1 << 20),
					lasts: draw(2*time.Second, 25*time.Second, identityTTL), // the longest outlast tokens and identities
					pause: draw(200*time.Millisecond, 5*time.Second, 8*time.Second),
				}) {
					return
				}
			}
		}
	}
}

func pickFrom[T any](choices []T, step step) T { return choices[step.pick%len(choices)] }

// A timer ends something that a step began. It fires between two checks.
type timer struct {
	due  time.Time
	fire func()
}

func (s *soak) after(period time.Duration, fire func()) {
	s.timers = append(s.timers, timer{time.Now().Add(period), fire})
}

func (s *soak) fireTimers(by time.Time) {
	due := func(t timer) bool { return t.due.Before(by) }
	for i := slices.IndexFunc(s.timers, due); i >= 0; i = slices.IndexFunc(s.timers, due) {
		fire := s.timers[i].fire
		s.timers = slices.Delete(s.timers, i, i+1)
		fire()
	}
}

// watch lets time pass, and checks all the while.
func (s *soak) watch(period time.Duration) {
	for start := time.Now(); time.Since(start) < period; time.Sleep(200 * time.Millisecond) {
		s.check()
		s.fireTimers(time.Now())
		s.endControls(time.Now())
	}
}
