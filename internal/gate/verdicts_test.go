package gate_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// elsewhere is a second upstream.
var elsewhere = upstream.ID{Kind: structs.KindConsul, Name: "default"}

func toElsewhere(q *request) { q.Key.Upstream = elsewhere.String() }

func leaderless(text string, index uint64) gate.Result {
	result := value(text, index)
	result.Verdict = query.Leaderless
	return result
}

func TestOnlyADenialOrWhatCannotBeStoredEvicts(t *testing.T) {
	for name, c := range map[string]struct {
		result gate.Result
		reply  string
		cached int
	}{
		"a failure":           {http500, "cached one", 1},
		"a denial":            {denied, "cached one", 0},
		"an expected refusal": {gate.Result{Verdict: query.Expected, Cause: "refusal"}, "live refusal", 0},
		"a private answer":    {private("two", 11), "live two", 0},
	} {
		scenario(t, on, func(t *testing.T, r *rig) {
			must.Eq(t, c.reply, <-r.ask(r.task, 0, r.script().always(c.result).use), must.Sprint(name))
			must.Eq(t, c.cached, r.cached(), must.Sprint(name))
		})
	}
}

func TestADenialByAnUpstreamThatIsDownIsAnOutage(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut()
		must.Eq(t, "cached one", <-r.ask(r.task, 0, r.script().always(denied).use))
		must.StrContains(t, r.outages()[r.key()].Cause, "takes back")
		must.Eq(t, 1, r.cached())
	})
}

func TestADenialThatCannotBeCheckedEvictsNothing(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		stopped := r.Monitor(elsewhere)
		ctx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		stopped.Run(ctx, func(context.Context, bool) error { return nil })
		must.Eq(t, "live one", <-r.ask(r.task, 0, toElsewhere))
		r.set(denied, denied)
		must.Eq(t, "cached one", <-r.ask(r.task, 0, toElsewhere))
		must.Eq(t, 2, r.cached())
	})
}

func TestTheLeaderIsAskedOnlyAboutWhatTakesAnAnswerBack(t *testing.T) {
	noLeader := func(q *request) { q.Shape.HasLeader = false }
	for name, c := range map[string]struct {
		cached, result gate.Result
		edit           func(*request)
	}{
		"a newer value":           {value("one", 10), value("two", 11), poll},
		"a value at equal index":  {value("one", 10), value("two", 10), poll},
		"another kind of empty":   {value("", 10), gate.Result{Verdict: query.Answered, Answer: &servicecache.Answer{Index: 11, Empty: true}}, poll},
		"a failure":               {value("one", 10), http500, poll},
		"with nothing cached":     {value("one", 10), denied, uncached},
		"where there is no other": {value("one", 10), denied, noLeader},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, on, func(t *testing.T, r *rig) {
				r.set(c.cached, c.cached)
				<-r.ask(r.task, 0)
				s := r.script().always(c.result)
				r.ask(r.task, 0, s.use, c.edit)
				s.saw(query.Read)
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
		began := time.Now()
		pass(10 * time.Second)
		s := r.script().always(leaderless("two", 11))
		must.Eq(t, "live two", <-r.ask(r.task, 10, s.use))
		must.Eq(t, "two", string(r.entry().Body))
		must.Eq(t, time.Since(began), r.age())
		must.Eq(t, "no leader", r.outages()[r.key()].Cause)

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
		r.withhold()
		s := r.script()
		pass(30 * time.Second)
		must.Eq(t, "cached one", now(t, r.ask(r.task, 0, s.use)))
		must.Eq(t, 30*time.Second, r.age())
		pass(31 * time.Second)

		held := r.ask(r.task, 0, s.use, write)
		mustWait(t, 61*time.Second, held)
		must.SliceEmpty(t, s.all())
		must.Eq(t, "", r.shown().Outage.Cause)
		s.always(value("two", 11))
		r.setToken(query.Token{})
		must.Eq(t, "live two", now(t, held))
	})
}

func TestAWithheldQueryFailsWithTheRelaysOwnError(t *testing.T) {
	scenario(t, policy.Policy{StaleOK: true, Exit: true}, func(t *testing.T, r *rig) {
		r.withhold()
		must.Eq(t, "error", now(t, r.ask(r.task, 0, uncached)))
	})
}

func TestABlockingQueryWithNothingCachedRefillsWithNothingOlder(t *testing.T) {
	for name, c := range map[string]struct {
		refill gate.Result
		want   string
		next   query.Mode
	}{
		"what the asker has":    {value("one", 10), "one", query.Block},
		"something older":       {value("older", 9), "", query.FromLeader},
		"older, with no leader": {leaderless("older", 9), "", query.Read},
	} {
		scenario(t, on, func(t *testing.T, r *rig) {
			r.Gate.Evict(r.key())
			s := r.script()
			got := r.ask(r.task, 10, s.use)
			s.saw(query.Read).answer(c.refill)
			must.Eq(t, c.want, string(r.entry().Body), must.Sprint(name))
			mustWait(t, r.Retry.Backoff, got)
			s.saw(query.Read, c.next).answer(value("two", 11))
			must.Eq(t, "live two", now(t, got))
			must.Eq(t, "two", string(r.entry().Body))
		})
	}
}

func TestAnAnswerForATaskThatHasEndedIsNotKept(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script()
		got := r.ask(r.task, 0, s.use)
		call := s.saw(query.Read)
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
		s.saw(query.Block).answer(leaderless("older", 5))
		must.Eq(t, "live older", now(t, got))

		// Started from a replayed list, it must not fail before the servers are back.
		r.Tasks.SetReplaying(true)
		s = r.script()
		got = r.ask(off, 10, s.use)
		s.saw(query.Read).answer(http500)
		mustWait(t, time.Minute, got)
		must.Eq(t, 1, r.Gate.Held())
		must.SliceEmpty(t, r.blocked())
		r.Tasks.SetReplaying(false)
		call := s.saw(query.Read, query.Block)
		must.Eq(t, 0, r.Gate.Held())
		call.answer(http500)
		must.Eq(t, "live HTTP 500", now(t, got))
	})
}

func TestATaskThatEndsAsItsAnswerIsStoredLeavesNothing(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		for i := range 50 {
			task, s := r.AddTask(strconv.Itoa(i), allocrunner.Task{Progress: node.Running}), r.script()
			got := r.ask(task, 0, s.use)
			try := s.saw(query.Read)
			if i > 0 {
				go r.Tasks.End(task.AllocID, false)
			} else {
				r.Tasks.End(task.AllocID, false)
			}
			try.answer(value("two", 11))
			must.Eq(t, "live two", now(t, got))
			must.Eq(t, 1, r.cached())
		}
	})
}
