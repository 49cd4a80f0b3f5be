package gate_test

import (
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestAFailingQueryIsStaleWithItsCauseWhileItsUpstreamIsUp(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s, began := r.script().always(http500), r.Clock.Now()
		held := r.ask(r.task, 10, s.use)
		mustWait(t, time.Minute, held)
		must.True(t, r.up.View().Up())
		must.Between(t, time.Minute, r.age(), time.Minute+time.Second)
		trouble := r.troubles()[r.key()]
		must.Eq(t, gate.Trouble{Cause: "HTTP 500", Since: began, Last: trouble.Last, Label: templates.Label("key", "app")}, trouble)
		must.LessEq(t, 15*time.Second, r.Clock.Since(trouble.Last))
		must.Eq(t, 1, r.Gate.Held())
		must.Eq(t, 0, r.Gate.Served(r.up.ID))

		s.always(value("one", 10))
		pass(15 * time.Second)
		must.Eq(t, "live one", now(t, held))
		must.MapEmpty(t, r.troubles())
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
			must.MapLen(t, 1, r.troubles())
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
		must.MapEmpty(t, r.troubles())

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
		must.MapLen(t, 1, r.troubles())
		pass(2 * time.Second)
		must.MapEmpty(t, r.troubles())

		// Its second try hangs, so only the waiting keeps it known.
		s, began := r.script(), r.Clock.Now()
		held := r.ask(r.task, 10, s.use)
		s.saw(gate.Immediate).answer(http500)
		for range 12 {
			mustWait(t, 5*time.Second, held)
			r.Cache.Sweep(r.up.String(), r.up.View().Since)
			must.Eq(t, began, r.troubles()[r.key()].Since)
			must.Eq(t, "HTTP 500", r.troubles()[r.key()].Cause)
			must.True(t, r.entry().Stale())
		}
	})
}

func TestTheLimitHoldsForAFailingQueryOfAnUpstreamThatIsUp(t *testing.T) {
	for _, exit := range []bool{false, true} {
		scenario(t, policy.Policy{StaleOK: true, Limit: time.Minute, Exit: exit}, func(t *testing.T, r *rig) {
			r.Cache.Put(r.key(), servicecache.Label{}, *value("one", 0).Answer)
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
		// Just after a try, the next is more than ten seconds away.
		before := len(s.all()) + 1
		for len(s.all()) < before {
			pass(100 * time.Millisecond)
		}
		r.cut()
		mustWait(t, time.Second, held)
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

func TestAWatchThatIsBehindTheCacheIsServedAtOnce(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut()
		must.Eq(t, "cached one", now(t, r.ask(r.task, 9)))
		must.Eq(t, 1, r.Gate.Served(r.up.ID))
	})
}

func TestATryInALongOutageDoesNotShortenTheAge(t *testing.T) {
	for name, edit := range map[string]func(*rig, *script){
		"one that hangs":       func(*rig, *script) {},
		"one that is withheld": func(r *rig, s *script) { s.always(gate.Result{Verdict: gate.Withheld, Since: r.Clock.Now()}) },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, policy.Policy{StaleOK: true, Limit: time.Minute}, func(t *testing.T, r *rig) {
				r.cut()
				pass(2 * time.Minute)
				s := r.script()
				edit(r, s)
				mustWait(t, 5*time.Second, r.ask(r.task, 0, s.use))
			})
		})
	}
}

func TestTheReadThatConfirmsAStaleWatchIsNoWatch(t *testing.T) {
	stale := func(r *rig) *script {
		r.Cache.MarkStale(r.key(), r.Clock.Now().Add(time.Hour), true) // which leaves the age to the try
		s := r.script()
		r.ask(r.task, 10, s.use)
		return s
	}
	scenario(t, on, func(t *testing.T, r *rig) {
		s := stale(r)
		pass(10 * time.Second)
		s.saw(gate.Immediate).answer(http500)
		must.Eq(t, 10*time.Second, r.age())
	})
	scenario(t, on, func(t *testing.T, r *rig) {
		stale(r)
		pass(15 * time.Second)
		must.Eq(t, "no answer in time", r.troubles()[r.key()].Cause)
	})
}

func TestAQueryWhoseRetryAfterIsOverIsHeldNoLonger(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		must.Eq(t, "cached one", now(t, r.ask(r.task, 0, r.script().always(gate.Result{RetryAfter: time.Minute}).use)))
		s := r.script()
		r.ask(r.task, 10, s.use)
		pass(time.Second)
		must.Eq(t, 1, r.Gate.Held())
		pass(time.Minute)
		s.saw(gate.Immediate)
		must.Eq(t, 0, r.Gate.Held())
	})
}

func TestAFirstRenderDoesNotInheritARetryAfter(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.Tasks.SetReplaying(true)
		task := r.AddTask("new", allocrunner.Task{Meta: map[string]string{structs.MetaStaleOK: "false"}})
		mustWait(t, time.Second, r.ask(task, 0, r.script().always(gate.Result{RetryAfter: time.Hour}).use))
		r.AddTask("new", allocrunner.Task{})
		must.Eq(t, "live one", now(t, r.ask(task, 0)))
	})
}

func TestAPollThatMayHaveAnEffectGetsNoErrorWhileThereIsHope(t *testing.T) {
	scenario(t, policy.Policy{StaleOK: true, Limit: time.Minute}, func(t *testing.T, r *rig) {
		s := r.script()
		held := r.ask(r.task, 10, s.use, write)
		s.saw(gate.AsAsked).answer(http500)
		mustWait(t, time.Second, held) // the cache could answer
		r.cut()
		mustWait(t, 2*time.Minute, held) // it no longer could, but a try is under way
		s.saw(gate.AsAsked, gate.Immediate).answer(value("two", 11))
		must.Eq(t, "live two", now(t, held))
	})
}

func TestAHeldQuerySleepsWhileItsUpstreamIsDown(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut()
		var looks atomic.Int64
		r.ask(r.task, 10, func(q *query) {
			q.Replay = func(servicecache.Answer) (string, bool) { return "", looks.Add(1) > 0 }
		})
		pass(time.Second)
		looks.Store(0)
		pass(2 * time.Minute)
		must.Eq(t, 0, looks.Load())
	})
}

// A checkpoint is a write to the disk, so it is made only where nothing else would be.
func TestOnlyTheStartOfARepeatedFailureOfAnUpstreamThatIsUpIsCheckpointed(t *testing.T) {
	for name, c := range map[string]struct {
		fail func(*rig)
		want bool
	}{
		"again and again": {func(r *rig) { r.ask(r.task, 10, r.script().always(http500).use) }, true},
		"once":            {func(r *rig) { r.ask(r.task, 0, r.script().always(http500).use) }, false},
		"withheld": {func(r *rig) {
			sign := make(chan struct{})
			s := r.script().always(gate.Result{Verdict: gate.Withheld, Since: r.Clock.Now(), Changed: sign})
			r.ask(r.task, 10, s.use)
			s.saw(gate.AsAsked)
			s.always(gate.Result{Verdict: gate.Withheld, Since: r.Clock.Now()})
			close(sign)
		}, false},
		"in a recovery": {func(r *rig) {
			r.cut()
			r.mend()
			r.ask(r.task, 10, r.script().always(http500).use)
		}, false},
	} {
		scenario(t, on, func(t *testing.T, r *rig) {
			// After a boot with no clock, the present is a fixed time after the last checkpoint.
			boots := 0
			reboot := func() clock.Instant {
				boots++
				return clock.Open(r.File, clock.Source{
					BootID: strconv.Itoa(boots), Uptime: func() time.Duration { return 0 }, Wall: func() time.Time { return time.Unix(0, 0) },
				}).Now()
			}
			began := r.Clock.Now()
			pass(time.Second)
			c.fail(r)
			pass(time.Minute)
			first := reboot()
			saved := first.Sub(began) - reboot().Sub(first)
			must.Eq(t, c.want, saved > 0, must.Sprint(name))
			must.Less(t, 4*time.Second, saved, must.Sprint(name))
		})
	}
}
