package gate_test

import (
	"context"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func leaderless(text string, index uint64) gate.Result {
	result := value(text, index)
	result.Verdict = gate.Leaderless
	return result
}

func TestOnlyADenialOrWhatCannotBeStoredEvicts(t *testing.T) {
	for verdict, kept := range map[gate.Verdict]string{gate.Rejected: "one", gate.Moot: "one", gate.Denied: "", gate.Unstorable: ""} {
		scenario(t, on, func(t *testing.T, r *rig) {
			s := r.script().always(gate.Result{Verdict: verdict, Cause: "refusal"})
			must.Eq(t, "live refusal", <-r.ask(r.task, 0, s.use))
			must.Eq(t, kept, string(r.entry().Body))
			must.False(t, r.entry().Stale())
			must.MapEmpty(t, r.troubles())
		})
	}
}

func TestARejectionByAnUpstreamThatIsDownIsAnOutage(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut()
		must.Eq(t, "cached one", <-r.ask(r.task, 0, r.script().always(gate.Result{Verdict: gate.Rejected}).use))
		must.StrContains(t, r.troubles()[r.key()].Cause, "takes back")
	})
}

func TestADenialThatCannotBeCheckedEvictsNothing(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		stopped := r.Monitor(upstream.Servers)
		ctx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		stopped.Run(ctx, func(context.Context, bool) error { return nil })
		r.set(denied, denied)
		must.Eq(t, "cached one", <-r.ask(r.task, 0, func(q *query) { q.Upstream = stopped }))
	})
}

func TestTheLeaderIsAskedOnlyAboutWhatTakesAnAnswerBack(t *testing.T) {
	noLeader := func(q *query) { q.HasLeader = false }
	for name, c := range map[string]struct {
		cached, result gate.Result
		edit           func(*query)
	}{
		"a newer value":           {value("one", 10), value("two", 11), poll},
		"a value at equal index":  {value("one", 10), value("two", 10), poll},
		"the same, but older":     {value("one", 10), value("one", 5), poll},
		"another kind of empty":   {value("", 10), gate.Result{Verdict: gate.Answered, Answer: &servicecache.Answer{Index: 11, Empty: true}}, poll},
		"a rejection":             {value("one", 10), gate.Result{Verdict: gate.Rejected}, poll},
		"with nothing cached":     {value("one", 10), denied, uncached},
		"where there is no other": {value("one", 10), denied, noLeader},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, on, func(t *testing.T, r *rig) {
				r.Cache.Put(r.key(), servicecache.Label{}, *c.cached.Answer)
				s := r.script().always(c.result)
				<-r.ask(r.task, 0, s.use, c.edit)
				s.saw(gate.AsAsked)
			})
		})
	}
}

func TestAnEmptyAnswerThatTakesNothingBackNeedsNoRecovery(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut()
		s := r.script().always(value("", 11))
		for range 2 {
			must.Eq(t, "live ", now(t, r.ask(r.task, 0, s.use, uncached)))
		}
	})
}

func TestAnAnswerWithNoLeaderIsPassedOnAndStaysStale(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		must.Eq(t, "cached one", <-r.ask(r.task, 0, r.script().always(http500).use))
		pass(10 * time.Second)
		s := r.script().always(leaderless("two", 11))
		must.Eq(t, "live two", now(t, r.ask(r.task, 10, s.use)))
		must.Eq(t, "two", string(r.entry().Body))
		must.Eq(t, 10*time.Second, r.age())
		must.Eq(t, "no leader", r.troubles()[r.key()].Cause)

		// Passing it on again would make the template spin.
		mustWait(t, time.Minute, r.ask(r.task, 11, s.use))
		must.Eq(t, "live two", now(t, r.ask(r.AddTask("new", allocrunner.Task{}), 0, s.use)))
		must.Eq(t, "live ", now(t, r.ask(r.task, 0, r.script().always(leaderless("", 0)).use, uncached)))
	})
}

func TestAnAnswerWithNoLeaderTakesNothingBack(t *testing.T) {
	for _, result := range []gate.Result{leaderless("", 11), leaderless("older", 5)} {
		scenario(t, policy.Policy{StaleOK: true, Limit: time.Minute, Exit: true}, func(t *testing.T, r *rig) {
			s := r.script().always(result)
			must.Eq(t, "cached one", now(t, r.ask(r.task, 0, s.use)))
			pass(2 * time.Minute)
			must.Eq(t, "error", now(t, r.ask(r.task, 0, s.use)))
		})
	}
}

func TestAWithheldQueryAgesFromItsOwnOutageAndWaitsForItsSign(t *testing.T) {
	scenario(t, policy.Policy{StaleOK: true, Limit: time.Minute}, func(t *testing.T, r *rig) {
		changed := make(chan struct{})
		s := r.script().always(gate.Result{Verdict: gate.Withheld, Since: r.Clock.Now(), Changed: changed})
		pass(30 * time.Second)
		must.Eq(t, "cached one", now(t, r.ask(r.task, 0, s.use)))
		must.Eq(t, 30*time.Second, r.age())
		pass(31 * time.Second)

		held := r.ask(r.task, 0, s.use, write)
		mustWait(t, 61*time.Second, held)
		must.SliceLen(t, 2, s.all())
		must.MapEmpty(t, r.troubles())
		s.always(value("two", 11))
		close(changed)
		must.Eq(t, "live two", now(t, held))
	})
}

func TestAWithheldQueryFailsWithTheRelaysOwnError(t *testing.T) {
	scenario(t, policy.Policy{StaleOK: true, Exit: true}, func(t *testing.T, r *rig) {
		s := r.script().always(gate.Result{Verdict: gate.Withheld, Since: r.Clock.Now()})
		must.Eq(t, "error", now(t, r.ask(r.task, 0, s.use, uncached)))
	})
}

// Simulated time stands still while a goroutine spins, so this would never end.
func TestAWithheldQuerySleepsThroughARetryAfter(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		changed := make(chan struct{})
		s := r.script().always(gate.Result{Verdict: gate.Withheld, Since: r.Clock.Now(), Changed: changed})
		held := r.ask(r.task, 10, s.use)
		s.saw(gate.AsAsked)
		<-r.ask(r.task, 0, r.script().always(gate.Result{RetryAfter: time.Minute}).use)
		s.always(value("two", 11))
		close(changed)
		mustWait(t, 59*time.Second, held)
		pass(time.Second)
		must.Eq(t, "live two", now(t, held))
	})
}

func TestOnlyABlockingQueryWithNothingCachedRefills(t *testing.T) {
	for name, c := range map[string]struct {
		refill gate.Result
		want   string
	}{
		"what the asker has": {value("one", 10), "one"},
		"something older":    {value("older", 9), ""},
		"with no leader":     {leaderless("one", 10), ""},
	} {
		scenario(t, on, func(t *testing.T, r *rig) {
			r.Cache.Evict(r.key())
			s := r.script()
			r.ask(r.task, 10, s.use)
			s.saw(gate.Immediate).answer(c.refill)
			s.saw(gate.Immediate, gate.AsAsked)
			must.Eq(t, c.want, string(r.entry().Body), must.Sprint(name))

			// It has an answer, so it is not blocked, and a try that does not block refills by itself.
			s.all()[1].answer(http500)
			pass(250 * time.Millisecond)
			s.saw(gate.Immediate, gate.AsAsked, gate.Immediate).answer(value("two", 11))
			must.SliceLen(t, 3, s.all())
			must.Eq(t, "two", string(r.entry().Body))
		})
	}
}

func TestAnAnswerForATaskThatHasEndedIsNotKept(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script()
		got := r.ask(r.task, 10, s.use)
		call := s.saw(gate.AsAsked)
		r.Tasks.End(r.task.AllocID, false)
		call.answer(value("two", 11))
		must.Eq(t, "live two", now(t, got))
		must.Nil(t, r.entry().Body)
	})
}

func TestATaskThatOptsOutGetsExactlyItsOwnCall(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		off := r.AddTask("off", allocrunner.Task{Progress: node.Running, Meta: map[string]string{structs.MetaStaleOK: "false"}})
		r.cut()
		s := r.script()
		got := r.ask(off, 10, s.use)
		mustWait(t, 6*time.Minute, got)
		s.saw(gate.AsAsked).answer(leaderless("older", 5))
		must.Eq(t, "live older", now(t, got))

		// Started from a replayed list, it must not fail before the servers are back.
		r.Tasks.SetReplaying(true)
		s = r.script()
		got = r.ask(off, 10, s.use)
		s.saw(gate.AsAsked).answer(http500)
		mustWait(t, time.Minute, got)
		must.Eq(t, 1, r.Gate.Held())
		must.SliceEmpty(t, r.Gate.Blocked())
		r.Tasks.SetReplaying(false)
		call := s.saw(gate.AsAsked, gate.AsAsked)
		must.Eq(t, 0, r.Gate.Held())
		call.answer(http500)
		must.Eq(t, "live HTTP 500", now(t, got))
	})
}

func TestATaskThatEndsAsItsAnswerIsStoredLeavesNothing(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		// Put reads the time just before it stores.
		atPut, file := func() {}, durable.Open(durable.Options{})
		r.Cache = servicecache.Open(file, node.Clock(file, func() time.Time {
			atPut()
			return time.Now()
		}))
		r.Gate = gate.New(r.Cache, r.Tasks, r.Clock, hclog.NewNullLogger())
		atPut = func() { r.Tasks.End(r.task.AllocID, false) }
		must.Eq(t, "live one", now(t, r.ask(r.task, 0)))
		must.True(t, r.Tasks.Alloc(r.task.AllocID).Ended)
		entries, _ := r.Cache.Size()
		must.Eq(t, 0, entries)

		// If it has ended sooner, its secret does not even touch the disk.
		task, s := r.AddTask("next", allocrunner.Task{Progress: node.Running}), r.script()
		got := r.ask(task, 0, s.use)
		try := s.saw(gate.AsAsked)
		r.Tasks.End(task.AllocID, false)
		atPut = func() { t.Error("it was stored") }
		try.answer(value("two", 11))
		must.Eq(t, "live two", now(t, got))
	})
}
