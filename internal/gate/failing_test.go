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
	"github.com/nomad-holdover/holdover/internal/query"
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
		outage := r.outages()[r.key()]
		must.Eq(t, "HTTP 500", outage.Cause)
		must.Eq(t, began, outage.Since)
		must.Eq(t, templates.Label("key", "app"), r.shown().Label)
		must.LessEq(t, r.Retry.MaxBackoff, r.Clock.Since(outage.Last))
		must.Eq(t, 1, r.Gate.Held())
		must.Eq(t, 0, r.Gate.Served(r.up.ID))

		s.always(value("one", 10))
		pass(r.Retry.MaxBackoff)
		must.Eq(t, "live one", now(t, held))
		must.MapEmpty(t, r.outages())
		must.False(t, r.stale())
	})
}

func TestAFailingQueryBacksOffAndNoLongerBlocks(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script().always(http500)
		mustWait(t, 4*time.Minute, r.ask(r.task, 10, s.use))
		tries := s.all()
		must.Eq(t, query.Block, tries[0].mode)
		var gap, most time.Duration
		for i, try := range tries[1:] {
			most = min(max(2*most, r.Retry.Backoff), r.Retry.MaxBackoff)
			gap = try.at.Sub(tries[i].at)
			must.Eq(t, most, gap)
			must.Eq(t, query.Read, try.mode)
		}
		must.Eq(t, time.Minute, gap)
	})
}

func TestAStaleAnswerIsConfirmedWithoutBlocking(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		must.Eq(t, "cached one", <-r.ask(r.task, 0, r.script().always(http500).use))
		must.Eq(t, 1, r.Gate.Served(r.up.ID))
		s := r.script()
		got := r.ask(r.task, 10, s.use)
		pass(r.Retry.Backoff)
		s.saw(query.Read).answer(value("one", 10))
		must.False(t, r.stale())
		s.saw(query.Read, query.Block).answer(value("two", 11))
		must.Eq(t, "live two", now(t, got))
	})
}

func TestAQueryWithNothingCachedIsTriedAgainWithoutBlocking(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script().always(http500)
		mustWait(t, 300*time.Millisecond, r.ask(r.task, 0, s.use, uncached))
		s.saw(query.Read, query.Read)
	})
}

func TestTheBackoffHoldsForASharedQueryButNotForAFirstRender(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		var fromFile allocrunner.Task
		fromFile.Templates.Add("", "", "")
		task, s := r.AddTask("new", fromFile), r.script().always(gate.Result{Cause: "HTTP 429"})
		for range 2 {
			must.Eq(t, "live HTTP 429", now(t, r.ask(task, 0, s.use)))
		}
		s.saw(query.Read, query.Read)
		must.MapEmpty(t, r.outages())

		// It is tried at once, and after each of five pauses that double from 250 ms.
		mustWait(t, 10*time.Second, r.ask(servicecache.Owner{}, 0, s.use))
		must.SliceLen(t, 2+6, s.all())
	})
}

func TestOnlyAnAnswerEndsAnOutage(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s, began := r.script(), r.Clock.Now()
		held := r.ask(r.task, 10, s.use)
		s.saw(query.Block).answer(http500)
		for range 24 { // its later tries hang
			mustWait(t, 5*time.Second, held)
			must.Eq(t, began, r.outages()[r.key()].Since)
			must.True(t, r.stale())
		}
	})
}

func TestAnOutageIsRetriedWithNobodyWaiting(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script().always(http500)
		must.Eq(t, "cached one", <-r.ask(r.task, 0, s.use))
		pass(2 * time.Second)
		must.MapLen(t, 1, r.outages())
		s.always(value("one", 10))
		pass(2 * time.Second)
		must.MapEmpty(t, r.outages())
		must.False(t, r.stale())
	})
}

func TestTheLimitHoldsForAFailingQueryOfAnUpstreamThatIsUp(t *testing.T) {
	for _, exit := range []bool{false, true} {
		scenario(t, policy.Policy{StaleOK: true, Limit: time.Minute, Exit: exit}, func(t *testing.T, r *rig) {
			s := r.script().always(http500)
			held := r.ask(r.task, 0, s.use, poll)
			mustWait(t, 59*time.Second, held)
			must.SliceEmpty(t, r.blocked())
			must.Eq(t, 1, r.Gate.Served(r.up.ID))
			pass(time.Second + time.Millisecond)
			if exit {
				must.Eq(t, "live HTTP 500", now(t, held))
				return
			}
			for range 36 {
				must.Eq(t, structs.StateExpired, r.shown().State)
				mustWait(t, 10*time.Second, held)
			}
			s.always(value("two", 11))
			must.Eq(t, "live two", <-held)
			must.False(t, r.stale())
		})
	}
}

func TestAgeCountsFromWhenATryBeganThatFailedSlowly(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script()
		got := r.ask(r.task, 0, s.use, write)
		mustWait(t, time.Minute, got)
		s.saw(query.Read).answer(gate.Result{Cause: "no answer in time"})
		must.Eq(t, "cached one", now(t, got))
		must.Eq(t, time.Minute, r.age())
	})
}

func TestAgeCountsFromWhenAParkedWatchFailed(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script()
		mustWait(t, time.Minute, r.ask(r.task, 10, s.use))
		s.saw(query.Block).answer(http500)
		must.True(t, r.stale())
		must.LessEq(t, time.Second, r.age())
	})
}

func TestAnAnswerThatIsOfNoUseIsNotServed(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut()
		mustWait(t, time.Minute, r.ask(r.task, 0, func(q *request) {
			q.replay = func(servicecache.Answer) (string, bool) { return "expired", false }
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
		mustWait(t, 3*time.Minute-time.Millisecond, held)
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

func TestWhatMayHaveAnEffectIsHeldWhenItFails(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script().always(http500)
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
		"one that is withheld": func(r *rig, _ *script) { r.withhold() },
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
		r.Cache.MarkStale(r.key(), r.Clock.Now())
		r.restart()
		s := r.script()
		r.ask(r.task, 10, s.use)
		return s
	}
	scenario(t, on, func(t *testing.T, r *rig) {
		s := stale(r)
		pass(10 * time.Second)
		s.saw(query.Read).answer(http500)
		must.Eq(t, 10*time.Second, r.age())
	})
	scenario(t, on, func(t *testing.T, r *rig) {
		stale(r)
		pass(15 * time.Second)
		must.Eq(t, "no answer in time", r.outages()[r.key()].Cause)
	})
}

func TestAFirstRenderDoesNotInheritABackoff(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.Tasks.SetReplaying(true)
		task := r.AddTask("new", allocrunner.Task{Meta: map[string]string{structs.MetaStaleOK: "false"}})
		mustWait(t, 2*time.Minute, r.ask(task, 0, r.script().always(http500).use))
		r.AddTask("new", allocrunner.Task{})
		must.Eq(t, "live one", now(t, r.ask(task, 0)))
	})
}

func TestAPollThatMayHaveAnEffectGetsNoError(t *testing.T) {
	scenario(t, policy.Policy{StaleOK: true, Limit: time.Minute}, func(t *testing.T, r *rig) {
		must.Eq(t, "cached one", now(t, r.ask(r.task, 0, r.script().always(http500).use, poll, write)))
		r.cut()
		pass(2 * time.Minute)
		s := r.script()
		held := r.ask(r.task, 0, s.use, poll, write)
		mustWait(t, 2*time.Minute, held) // the cache can no longer answer, but a try is under way
		s.saw(query.Read).answer(value("two", 11))
		must.Eq(t, "live two", now(t, held))
	})
}

func TestAHeldQuerySleepsWhileItsUpstreamIsDown(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut()
		var looks atomic.Int64
		r.ask(r.task, 10, func(q *request) {
			q.replay = func(servicecache.Answer) (string, bool) { return "", looks.Add(1) > 0 }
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
		"once": {func(r *rig) {
			s := r.script()
			r.ask(r.task, 0, s.use)
			s.saw(query.Read).answer(http500)
			s.always(value("one", 10))
		}, false},
		"withheld": {func(r *rig) {
			r.withhold()
			r.ask(r.task, 10)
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

func TestAgeOutlastsABriefReturnAndARestart(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut()
		s := r.script().always(http500)
		must.Eq(t, "cached one", now(t, r.ask(r.task, 0, s.use)))
		pass(time.Hour)
		r.mend()
		r.cut()
		r.restart()
		must.Between(t, time.Hour, r.age(), time.Hour+time.Minute)
		must.Eq(t, "live one", now(t, r.ask(r.task, 0, s.always(value("one", 10)).use)))
		r.mend()
		must.False(t, r.stale())
	})
}
