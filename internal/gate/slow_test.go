package gate_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestAnAnswerWithinTheGraceBeatsTheCacheThoughTheUpstreamIsDown(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut()
		s := r.script()
		got := r.ask(r.task, 0, s.use)
		mustWait(t, r.up.View().Grace()-time.Millisecond, got)
		s.saw(query.Read).answer(value("two", 11))
		must.Eq(t, "live two", now(t, got))
	})
}

func TestACallThatIsStoodInForGoesOnForAMinute(t *testing.T) {
	for want, edit := range map[string]func(*request){"cached one": func(*request) {}, "error": uncached} {
		scenario(t, policy.Policy{StaleOK: true, Exit: true}, func(t *testing.T, r *rig) {
			r.cut()
			s := r.script()
			got := r.ask(r.task, 0, s.use, edit)
			pass(r.up.View().Grace())
			must.Eq(t, want, now(t, got))
			pass(59 * time.Second)
			must.True(t, s.saw(query.Read).open(), must.Sprint(want))
			pass(time.Second)
			must.False(t, s.saw(query.Read).open())
		})
	}
}

func TestASlowAnswerReachesWhoeverWaitsThoughTheUpstreamIsDown(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut()
		ask := map[string]func(*script) <-chan string{
			"a first render":  func(s *script) <-chan string { return r.ask(r.AddTask("new", allocrunner.Task{}), 0, s.use) },
			"a new query":     func(s *script) <-chan string { return r.ask(r.task, 0, s.use, uncached) },
			"a blocking read": func(s *script) <-chan string { return r.ask(r.task, 10, s.use) },
		}
		for name, ask := range ask {
			s := r.script()
			got := ask(s)
			mustWait(t, 2*time.Minute, got)
			must.SliceLen(t, 1, s.all())
			s.all()[0].answer(value("two", 11))
			must.Eq(t, "live two", now(t, got), must.Sprint(name))
		}
	})
}

func TestWhatMayHaveAnEffectIsAwaitedAndNeverSentTwice(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script()
		got := r.ask(r.task, 0, s.use, write, uncached)
		mustWait(t, time.Minute, got)
		must.Eq(t, 0, r.Gate.Held())
		r.cut()
		mustWait(t, time.Minute, got)
		must.Eq(t, 1, r.Gate.Held())
		r.mend()
		mustWait(t, time.Minute, got)
		must.Eq(t, 1, r.Gate.Held()) // only an answer ends its outage
		s.saw(query.Read).answer(value("two", 0))
		must.Eq(t, "live two", now(t, got))
		must.Eq(t, 0, r.Gate.Held())
	})
}

func TestAnOverdueReadIsStoodInFor(t *testing.T) {
	for roundTrip, overdue := range map[time.Duration]time.Duration{0: 15 * time.Second, 8 * time.Second: 64 * time.Second} {
		scenario(t, on, func(t *testing.T, r *rig) {
			sent := time.Now()
			pass(roundTrip)
			r.up.Measure(sent)
			got := r.ask(r.task, 0, r.script().use)
			mustWait(t, overdue-time.Second, got)
			pass(time.Second)
			must.Eq(t, "cached one", now(t, got))
			must.Eq(t, "no answer in time", r.outages()[r.key()].Cause)
			must.Eq(t, roundTrip+overdue, r.age()) // nothing has watched since the last answer
		})
	}
}

func TestAWatchIsOverdueOnlyAfterItsWaitAndTheServersJitter(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script()
		got := r.ask(r.task, 10, s.use)
		mustWait(t, 5*time.Minute+33*time.Second, got)
		must.False(t, r.stale())
		pass(time.Second)
		must.Eq(t, "cached one", now(t, got))
		s.saw(query.Block, query.Beside)
	})
}

func TestASlowFirstRenderIsNoOutage(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		mustWait(t, 16*time.Second, r.ask(r.AddTask("new", allocrunner.Task{}), 0, r.script().use))
		must.MapEmpty(t, r.outages())
	})
}

func TestAnOverdueReadThatIsHeldGetsOneBesideItAtATime(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script()
		got := r.ask(r.task, 0, s.use, uncached)
		mustWait(t, 15*time.Second, got)
		second := s.saw(query.Read, query.Beside)
		mustWait(t, 59*time.Second, got)
		must.True(t, second.open())
		mustWait(t, time.Second, got)
		must.False(t, second.open())
		s.saw(query.Read, query.Beside, query.Beside).answer(value("two", 0))
		must.Eq(t, "live two", now(t, got))
		must.False(t, s.all()[0].open())
	})
}

// parkThroughAnOutage returns at the moment that the upstream is back.
func (r *rig) parkThroughAnOutage() (*script, <-chan string) {
	s := r.script()
	got := r.ask(r.task, 10, s.use)
	mustWait(r.t, time.Minute, got)
	r.cut()
	mustWait(r.t, 5*time.Second, got)
	must.Between(r.t, 5*time.Second, r.age(), 7*time.Second)
	s.saw(query.Block)
	r.mend()
	return s, got
}

func TestAParkedWatchStaysWhileOneIsReadBesideIt(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		hear := r.connection()
		s, got := r.parkThroughAnOutage()
		hear()
		mustWait(t, 12*time.Second, got)
		must.Eq(t, 1, r.Gate.Held())
		s.saw(query.Block, query.Beside).answer(value("one", 10))
		must.Eq(t, 0, r.Gate.Held())
		must.False(t, r.stale())

		mustWait(t, time.Minute, got)
		s.saw(query.Block, query.Beside)
		s.all()[0].answer(value("two", 11))
		must.Eq(t, "live two", now(t, got))
	})
}

func TestNewsBesideAParkedWatchEndsIt(t *testing.T) {
	for want, news := range map[string]gate.Result{"live two": value("two", 11), "live one": {Verdict: query.Expected, Answer: value("one", 10).Answer}} {
		scenario(t, on, func(t *testing.T, r *rig) {
			s, got := r.parkThroughAnOutage()
			s.saw(query.Block, query.Beside).answer(news)
			must.Eq(t, want, now(t, got))
			must.False(t, s.all()[0].open())
		})
	}
}

func TestTheReadBesideAWatchEndsWithIt(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s, got := r.parkThroughAnOutage()
		s.all()[0].answer(value("one", 10))
		must.Eq(t, "live one", now(t, got))
		must.False(t, s.saw(query.Block, query.Beside).open())
	})
}

func TestTheReadBesideAWatchTakesOverIfThatFails(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s, got := r.parkThroughAnOutage()
		s.all()[0].answer(http500)
		mustWait(t, 5*time.Second, got)
		s.saw(query.Block, query.Beside).answer(value("one", 10))
		must.False(t, r.stale())
		s.saw(query.Block, query.Beside, query.Block).answer(value("two", 11))
		must.Eq(t, "live two", now(t, got))
	})
}

func TestAReadBesideAWatchThatFailsIsRepeated(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		hear := r.connection()
		s, got := r.parkThroughAnOutage()
		hear()
		s.saw(query.Block, query.Beside).answer(http500)
		s.saw(query.Block, query.Beside)
		must.Eq(t, 1, r.Gate.Held())
		pass(250 * time.Millisecond)
		s.saw(query.Block, query.Beside, query.Beside).answer(value("one", 10))
		mustWait(t, time.Minute, got)
		must.SliceLen(t, 3, s.all())
		must.MapEmpty(t, r.outages())
	})
}

func TestAReadBesideAWatchIsReplacedAfterAnotherOutage(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s, _ := r.parkThroughAnOutage()
		second := s.saw(query.Block, query.Beside)
		r.cut()
		must.True(t, second.open())
		r.mend()
		must.False(t, second.open())
		s.saw(query.Block, query.Beside, query.Beside)
	})
}

// loseConnections gives the rig an upstream that answers only on a new
// connection, once, without ever being down.
func (r *rig) loseConnections() (use func(*request), lose func()) {
	m, lost := r.Monitor(elsewhere), new(atomic.Bool)
	r.Go(func(ctx context.Context) {
		m.Run(ctx, func(context.Context, bool) error {
			if lost.Swap(false) {
				return errors.New("reset")
			}
			return nil
		})
	})
	m.Settled(r.t.Context())
	must.Eq(r.t, "live one", <-r.ask(r.task, 0, toElsewhere))
	return toElsewhere, func() {
		lost.Store(true)
		must.True(r.t, m.Confirm(r.t.Context()).Up())
	}
}

func TestAWatchOnADoubtedConnectionIsCheckedEveryTenSeconds(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		use, lose := r.loseConnections()
		s := r.script()
		got := r.ask(r.task, 10, s.use, use)
		mustWait(t, 5*time.Second, got)
		lose()
		s.always(value("one", 10)).saw(query.Block)
		mustWait(t, 30*time.Second, got)
		s.saw(query.Block, query.Beside, query.Beside, query.Beside)
		must.False(t, r.stale())
		s.always(value("two", 11))
		pass(10 * time.Second)
		must.Eq(t, "live two", now(t, got))
	})
}

func TestAReadOnADoubtedConnectionIsRepeatedAtOnce(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		use, lose := r.loseConnections()
		s := r.script()
		got := r.ask(r.task, 0, s.use, use)
		s.saw(query.Read)
		lose()
		s.saw(query.Read, query.Beside).answer(value("two", 11))
		must.Eq(t, "live two", now(t, got))
	})
}

func TestAnAskerThatLeavesTakesItsCallWithItAfterAMinute(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut()
		s := r.script()
		q := r.request(r.task, 10, s.use)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		must.Eq(t, "error", gate.Ask(ctx, r.Gate, q))
		must.Eq(t, 0, r.Gate.Held())
		pass(59 * time.Second)
		must.True(t, s.saw(query.Block).open())
		pass(time.Second)
		must.False(t, s.all()[0].open())
	})
}

func TestAPollIsOverdueAsSoonAsAnyRead(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.ask(r.task, 0, r.script().use, poll)
		pass(15 * time.Second)
		must.Eq(t, "no answer in time", r.outages()[r.key()].Cause)
	})
}

func TestATryGetsNoneBesideItForWhatCameBeforeIt(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut()
		r.mend()
		s := r.script()
		mustWait(t, upstream.Recovery+2*time.Second, r.ask(r.task, 0, s.use))
		must.True(t, r.up.View().Up())
		s.saw(query.Read)
	})
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script()
		held := r.ask(r.task, 10, s.use)
		s.saw(query.Block).answer(http500)
		mustWait(t, time.Second, held)
		r.AddTask("other", allocrunner.Task{}) // any change has it look up
		s.saw(query.Block, query.Read)
	})
}

func TestAWatchGetsNoneBesideItWhileItsUpstreamIsDown(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script()
		held := r.ask(r.task, 10, s.use)
		mustWait(t, time.Minute, held)
		r.cut()
		mustWait(t, time.Minute, held)
		r.AddTask("other", allocrunner.Task{})
		s.saw(query.Block)
	})
}

func TestASharedQueryInDoubtIsHeldWhileItsTryHangs(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		var fromFile allocrunner.Task
		fromFile.Templates.Add("", "", "")
		r.AddTask("new", fromFile)
		r.cut()
		mustWait(t, time.Second, r.ask(servicecache.Owner{}, 0, r.script().use))
		must.SliceLen(t, 1, r.blocked())
	})
}

func TestATaskThatOptsOutDuringACallGetsThatCallsReply(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script()
		got := r.ask(r.task, 0, s.use, write)
		s.saw(query.Read)
		r.AddTask(r.task.AllocID, allocrunner.Task{Meta: map[string]string{structs.MetaStaleOK: "false"}})
		r.cut()
		s.saw(query.Read).answer(value("two", 11))
		must.Eq(t, "live two", now(t, got))
	})
}
