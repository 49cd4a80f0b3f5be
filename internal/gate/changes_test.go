package gate_test

import (
	"context"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/test/node"
)

// setChangeMode gives the rig's task a template with that change_mode.
func (r *rig) setChangeMode(mode string) {
	task := allocrunner.Task{Progress: node.Running}
	task.Templates.AddTemplate(templates.Template{Text: `{{ key "app" }}`, ChangeMode: mode})
	r.AddTask(r.task.AllocID, task)
	pass(time.Second)
}

func (r *rig) report(p allocrunner.Progress) {
	r.Tasks.Report(r.task.AllocID, map[string]allocrunner.Progress{r.task.Task: p})
}

// change answers a watch that has that index with something new.
func (r *rig) change(has uint64, text string) <-chan string {
	return r.ask(r.task, has, r.script().always(value(text, has+1)).use)
}

var starting = allocrunner.Progress{State: "pending", Starting: true}

func TestAChangeWaitsForTheRestartThatTheLastOneCauses(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.setChangeMode("restart")
		must.Eq(t, "live two", now(t, r.change(10, "two")))
		got := r.change(11, "three")
		mustWait(t, 500*time.Millisecond, got)
		r.report(allocrunner.Progress{State: "running", StartedAt: time.Now().Add(-time.Second).UnixNano()})
		mustWait(t, 500*time.Millisecond, got)
		r.report(starting)
		mustWait(t, 5*time.Second, got)
		r.report(allocrunner.Progress{State: "running", StartedAt: time.Now().UnixNano()})
		must.Eq(t, "live three", now(t, got))
	})
}

func TestAChangeWaitsOnlyABoundedTime(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.setChangeMode("restart")
		r.report(starting)
		began := time.Now()
		must.Eq(t, "live two", <-r.change(10, "two"))
		must.Eq(t, 10*time.Second, time.Since(began))

		// The client never tells of this one's restart.
		r.report(node.Running)
		pass(100 * time.Millisecond)
		must.Eq(t, "live three", <-r.change(11, "three"))
		must.Eq(t, 12*time.Second, time.Since(began))
	})
}

func TestNeitherAFirstReadNorAChangeWithNoEffectWaitsForAStart(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.setChangeMode("noop")
		r.report(starting)
		must.Eq(t, "live two", now(t, r.change(10, "two")))

		r.setChangeMode("restart")
		r.set(value("three", 12), value("three", 12))
		must.Eq(t, "live three", now(t, r.ask(r.task, 0)))
	})
}

func TestChangesToTwoQueriesPassOneAtATime(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.setChangeMode("restart")
		must.Eq(t, "live two", now(t, r.change(10, "two")))
		other := func(q *request) { q.Key.Query, q.Label = servicecache.Sum("other"), templates.Label("key", "other") }
		got := r.ask(r.task, 10, other, r.script().always(value("two", 11)).use)
		mustWait(t, time.Second, got)
		r.report(allocrunner.Progress{State: "running", StartedAt: time.Now().UnixNano()})
		must.Eq(t, "live two", now(t, got))
	})
}

func TestOneChangeReachesAllWhoShareItsQueryAtOnce(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.setChangeMode("restart")
		slowly := func(q *request) {
			q.fetch = func(context.Context, gate.Try) (string, gate.Result) {
				time.Sleep(time.Second)
				return "live two", value("two", 11)
			}
		}
		first, second := r.ask(servicecache.Owner{}, 10, slowly), r.ask(servicecache.Owner{}, 10, slowly)
		pass(time.Second)
		must.Eq(t, "live two", now(t, first))
		must.Eq(t, "live two", now(t, second))
	})
}
