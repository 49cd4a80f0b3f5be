package gate_test

import (
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func private(text string, index uint64) gate.Result {
	result := value(text, index)
	result.Private = true
	return result
}

// privateFiles returns the allocation that has each private answer.
func (r *rig) privateFiles() (allocs []string) {
	synctest.Wait()
	r.Dirs.Each(func(task servicecache.Owner, _ string, _ []byte) { allocs = append(allocs, task.AllocID) })
	return allocs
}

func TestWhatATaskLastHadOutlastsTheAgentButNotThePowerOrAPurge(t *testing.T) {
	for how, result := range map[string]gate.Result{"denied": denied, "never cached": private("one", 10)} {
		for end, lose := range map[string]func(*rig){
			"a reboot": (*rig).reboot,
			"a purge": func(r *rig) {
				r.Tasks.Forget(r.task.AllocID, allocrunner.Purged)
				r.restart()
			},
		} {
			t.Run(how+" until "+end, func(t *testing.T) {
				scenario(t, anHour, func(t *testing.T, r *rig) {
					r.set(result, result)
					<-r.ask(r.task, 0)
					must.Eq(t, 0, r.cached())
					r.cut()
					for range 2 {
						pass(2 * time.Hour)
						r.restart()
						must.Eq(t, "cached one", now(t, r.ask(r.task, 0)))
					}
					lose(r)
					mustWait(t, time.Minute, r.ask(r.task, 0))
					must.SliceEmpty(t, r.privateFiles())
				})
			})
		}
	}
}

func TestAnExpiredAnswerIsGivenOnlyToTheTemplateThatARestartRestores(t *testing.T) {
	scenario(t, anHour, func(t *testing.T, r *rig) {
		r.cut()
		pass(2 * time.Hour)
		r.restart()
		must.Eq(t, "cached one", now(t, r.ask(r.task, 0)))
		must.Eq(t, structs.StateExpired, r.shown().State)
		r.reboot()
		mustWait(t, time.Minute, r.ask(r.task, 0))
	})
}

func TestANewVaultTokenTakesNoExpiredAnswerOfAnotherUpstreamAway(t *testing.T) {
	scenario(t, anHour, func(t *testing.T, r *rig) {
		var shared servicecache.Owner
		other := r.AddTask("other", running(`{{ key "other" }}`))
		must.Eq(t, "live one", <-r.ask(shared, 0))
		r.cut()
		pass(2 * time.Hour)
		r.Gate.Rebuilt(other)
		mustWait(t, time.Second, r.ask(shared, 0))
		mustWait(t, time.Second, r.ask(r.task, 0))

		r.Gate.Rebuilt(r.task)
		must.Eq(t, "cached one", now(t, r.ask(r.task, 0)))
		must.Eq(t, "cached one", now(t, r.ask(shared, 0)))
		pass(2 * time.Minute)
		mustWait(t, time.Second, r.ask(r.task, 0))
	})
}

// In an outage the client tells of a start only at its next retry.
func TestADenialKeepsWhatATaskHasStartedOnBeforeItsStartIsKnown(t *testing.T) {
	for name, render := range map[string]func(*testing.T, *rig){
		"its first start": func(t *testing.T, r *rig) {
			r.Tasks.End(r.task.AllocID, false)
			r.task = r.AddTask("new", allocrunner.Task{})
			must.Eq(t, "live one", <-r.ask(r.task, 0))
			r.cut()
		},
		"after a reboot": func(t *testing.T, r *rig) {
			r.cut()
			r.reboot()
			must.Eq(t, "cached one", now(t, r.ask(r.task, 0)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, anHour, func(t *testing.T, r *rig) {
				render(t, r)
				r.set(denied, denied)
				r.mend()
				pass(time.Minute)
				r.ask(r.task, 10)
				pass(time.Second)
				must.Eq(t, 0, r.cached())

				started := node.Running
				started.StartedAt = time.Now().UnixNano()
				r.Tasks.Report(r.task.AllocID, map[string]allocrunner.Progress{r.task.Task: started})
				r.cut()
				r.restart()
				must.Eq(t, "cached one", now(t, r.ask(r.task, 0)))
			})
		})
	}
}

func TestASharedPrivateAnswerMovesHomeWhenItsTaskEnds(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		var shared servicecache.Owner
		r.set(private("two", 11), private("two", 11))
		must.Eq(t, "live two", <-r.ask(shared, 0))
		r.AddTask("other", running(`{{ key "app" }}`))
		must.Eq(t, []string{"old"}, r.privateFiles())
		r.Tasks.End("old", false)
		must.Eq(t, []string{"other"}, r.privateFiles())

		r.cut()
		r.restart()
		must.Eq(t, "cached two", now(t, r.ask(shared, 0)))
		r.Tasks.End("other", false)
		must.SliceEmpty(t, r.privateFiles())
	})
}

func TestALargeAnswerIsFetchedOnceForEachChange(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script()
		for i := range 5 {
			got := r.ask(r.task, uint64(10+i), s.use)
			pass(time.Minute)
			tries, text := s.all(), strings.Repeat(strconv.Itoa(i), 5<<20)
			must.SliceLen(t, i+1, tries)
			must.Eq(t, query.Block, tries[i].mode)
			tries[i].answer(value(text, uint64(11+i)))
			must.True(t, now(t, got) == "live "+text)
			must.Eq(t, 0, r.cached())
		}
	})
}
