package gate_test

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/upstream"
)

func TestAFailingQueryIsStaleWithItsCauseWhileItsUpstreamIsUp(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s, began := r.script().always(http500), r.Clock.Now()
		held := r.ask(r.task, 10, s.use)
		mustWait(t, time.Minute, held)
		must.True(t, r.up.View().Up())
		must.Between(t, time.Minute, r.age(), time.Minute+time.Second)
		trouble := r.Gate.Troubles()[r.key()]
		must.Eq(t, gate.Trouble{Cause: "HTTP 500", Since: began, Last: trouble.Last, Label: templates.Label("key", "app")}, trouble)
		must.LessEq(t, 15*time.Second, r.Clock.Since(trouble.Last))
		must.Eq(t, 1, r.Gate.Held())
		must.Eq(t, 0, r.Gate.Served(r.up.ID))

		s.always(value("one", 10))
		pass(15 * time.Second)
		must.Eq(t, "live one", now(t, held))
		must.MapEmpty(t, r.Gate.Troubles())
		must.False(t, r.entry().Stale())
	})
}

func TestAFailingQueryBacksOffAndNoLongerBlocks(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script().always(http500)
		mustWait(t, 2*time.Minute, r.ask(r.task, 10, s.use))
		tries := s.all()
		must.Eq(t, gate.AsAsked, tries[0].mode)
		var gap time.Duration
		for i, try := range tries[1:] {
			most := min(max(2*gap, 250*time.Millisecond), 15*time.Second)
			gap = try.at.Sub(tries[i].at)
			must.Between(t, most*3/4, gap, most)
			must.Eq(t, gate.Immediate, try.mode)
		}
		must.Between(t, 11*time.Second, gap, 15*time.Second-1, must.Sprint("a fleet's tries are spread"))
	})
}

func TestAStaleAnswerIsConfirmedWithoutBlocking(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		must.Eq(t, "cached one", <-r.ask(r.task, 0, r.script().always(http500).use))
		must.Eq(t, 1, r.Gate.Served(r.up.ID))
		s := r.script()
		got := r.ask(r.task, 10, s.use)
		s.saw(gate.Immediate).answer(value("one", 10))
		must.Eq(t, "live one", now(t, got))
	})
}

func TestAQueryWithNothingCachedIsTriedAgainWithoutBlocking(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script().always(http500)
		mustWait(t, 300*time.Millisecond, r.ask(r.task, 0, s.use, uncached))
		s.saw(gate.AsAsked, gate.Immediate)
	})
}

func TestRetryAfterIsHonouredUpToAnHour(t *testing.T) {
	for asked, kept := range map[time.Duration]time.Duration{2 * time.Minute: 2 * time.Minute, 24 * time.Hour: time.Hour} {
		scenario(t, on, func(t *testing.T, r *rig) {
			s := r.script().always(gate.Result{Cause: "HTTP 429", RetryAfter: asked})
			must.Eq(t, "cached one", <-r.ask(r.task, 0, s.use))
			pass(kept - time.Second)
			must.MapLen(t, 1, r.Gate.Troubles())
			must.Eq(t, "cached one", <-r.ask(r.task, 0, s.use))
			held := r.ask(r.task, 10, s.use)
			s.always(value("two", 11)).saw(gate.AsAsked)
			pass(time.Second)
			must.Eq(t, "live two", now(t, held))
		})
	}
}

func TestRetryAfterHoldsForASharedQueryButNotForAFirstRender(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		var fromFile allocrunner.Task
		fromFile.Templates.Add("", "", "")
		task, s := r.AddTask("new", fromFile), r.script().always(gate.Result{Cause: "HTTP 429", RetryAfter: time.Minute})
		for range 2 {
			must.Eq(t, "live HTTP 429", now(t, r.ask(task, 0, s.use)))
		}
		s.saw(gate.AsAsked, gate.AsAsked)
		must.MapEmpty(t, r.Gate.Troubles())

		for range 2 {
			mustWait(t, 10*time.Second, r.ask(servicecache.Owner{}, 0, s.use))
		}
		must.SliceLen(t, 3, s.all())
	})
}

func TestATroubleIsForgottenOnlyOnceNobodyAsks(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		must.Eq(t, "cached one", <-r.ask(r.task, 0, r.script().always(http500).use))
		pass(19 * time.Second)
		must.MapLen(t, 1, r.Gate.Troubles())
		pass(2 * time.Second)
		must.MapEmpty(t, r.Gate.Troubles())

		// Its second try hangs, so only the waiting keeps it known.
		s, began := r.script(), r.Clock.Now()
		held := r.ask(r.task, 10, s.use)
		s.saw(gate.Immediate).answer(http500)
		for range 12 {
			mustWait(t, 5*time.Second, held)
			r.Cache.Sweep(r.up.String(), r.up.View().Since)
			must.Eq(t, began, r.Gate.Troubles()[r.key()].Since)
			must.Eq(t, "HTTP 500", r.Gate.Troubles()[r.key()].Cause)
			must.True(t, r.entry().Stale())
		}
	})
}

func TestTheLimitHoldsForAFailingQueryOfAnUpstreamThatIsUp(t *testing.T) {
	for _, exit := range []bool{false, true} {
		scenario(t, policy.Policy{StaleOK: true, Limit: time.Minute, Exit: exit}, func(t *testing.T, r *rig) {
			r.Cache.Put(r.key(), servicecache.Label{}, value("one", 0).Answer)
			s := r.script().always(http500)
			held := r.ask(r.task, 0, s.use, poll)
			mustWait(t, 59*time.Second, held)
			must.SliceEmpty(t, r.Gate.Blocked())
			must.Eq(t, 1, r.Gate.Served(r.up.ID))
			pass(time.Second + time.Millisecond)
			if exit {
				must.Eq(t, "live HTTP 500", now(t, held))
				return
			}
			must.Eq(t, []gate.Blocked{{Key: r.key(), Label: templates.Label("key", "app")}}, r.Gate.Blocked())
			mustWait(t, 6*time.Minute, held)
			s.always(value("two", 11))
			must.Eq(t, "live two", <-held)
			must.SliceEmpty(t, r.Gate.Blocked())
		})
	}
}

func TestAgeCountsFromWhenATryBeganThatFailedSlowly(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script()
		got := r.ask(r.task, 0, s.use, write)
		mustWait(t, time.Minute, got)
		s.saw(gate.AsAsked).answer(gate.Result{Cause: "no answer in time"})
		must.Eq(t, "cached one", now(t, got))
		must.Eq(t, time.Minute, r.age())
	})
}

func TestAgeCountsFromWhenAParkedWatchFailed(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script()
		mustWait(t, time.Minute, r.ask(r.task, 10, s.use))
		s.saw(gate.AsAsked).answer(http500)
		must.True(t, r.entry().Stale())
		must.LessEq(t, time.Second, r.age())
	})
}

func TestAnAnswerThatIsOfNoUseIsNotServed(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut()
		mustWait(t, time.Minute, r.ask(r.task, 0, func(q *query) {
			q.Replay = func(servicecache.Answer) (string, bool) { return "expired", false }
		}))
		must.Eq(t, 0, r.Gate.Served(r.up.ID))
	})
}

func TestAHeldPollEndsWithItsWaitAndCountsOnce(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.set(value("one", 0), value("one", 0))
		must.Eq(t, "live one", <-r.ask(r.task, 0))
		r.cut()
		held := r.ask(r.task, 0, poll)
		mustWait(t, 5*time.Minute-time.Second, held)
		pass(time.Second)
		must.Eq(t, "cached one", now(t, held))
		must.Eq(t, 1, r.Gate.Served(r.up.ID))

		held = r.ask(r.task, 0, poll)
		mustWait(t, time.Minute, held)
		r.set(value("two", 0), value("two", 0))
		r.mend()
		must.Eq(t, "live two", now(t, held))
	})
}

func TestADeadLinkIsTriedRarelyButStillTried(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut()
		s := r.script().always(http500)
		for range 5 {
			must.Eq(t, "cached one", now(t, r.ask(r.task, 0, s.use)))
		}
		must.SliceLen(t, 1, s.all())
		pass(time.Second)

		held := r.ask(r.task, 0, s.use, uncached)
		mustWait(t, 3*time.Minute, held)
		must.SliceLen(t, 2, s.all())
		s.always(value("two", 11))
		pass(time.Second)
		must.Eq(t, "live two", now(t, held))
		must.Eq(t, "live two", now(t, r.ask(r.task, 0, s.use)))
		must.True(t, r.up.View().Down())
	})
}

func TestAFallOfTheUpstreamPromptsNoTryButItsReturnDoes(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script().always(http500)
		held := r.ask(r.task, 10, s.use)
		mustWait(t, time.Minute, held)
		r.cut()
		before := len(s.all())
		mustWait(t, time.Minute, held)
		must.SliceLen(t, before, s.all())
		s.always(value("two", 11))
		r.mend()
		must.Eq(t, "live two", now(t, held))
	})
}

func TestWhatMayHaveAnEffectIsHeldInAKnownOutage(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut()
		mustWait(t, time.Minute, r.ask(r.task, 0, write, uncached))
	})
}

func TestWhatMayHaveAnEffectIsHeldOnceItIsKnownToFail(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script().always(http500)
		must.Eq(t, "live HTTP 500", now(t, r.ask(r.task, 0, s.use, write, uncached)))
		mustWait(t, upstream.Recovery, r.ask(r.task, 0, s.use, write, uncached))
	})
}
