package gate_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// keyed is an edit of a query.
func keyed(name string) func(*request) {
	return func(q *request) { q.Key.Query, q.Label = servicecache.Sum(name), templates.Label("key", name) }
}

func TestASharedAnswerIsKeptOnlyWhileAProtectedTaskMayAskIt(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		var shared servicecache.Owner
		off := running(`{{ key "secret" }}`)
		off.Meta = map[string]string{structs.MetaStaleOK: "false"}
		r.AddTask("off", off)
		stored := func() bool { return len(slices.Collect(r.Gate.Queries(shared))) > 0 || len(r.Cache.All()) > 1 }
		must.Eq(t, "live one", <-r.ask(shared, 0, keyed("secret")))
		must.False(t, stored())

		for _, id := range []string{"a", "b"} {
			r.AddTask(id, running(`{{ key "secret" }}`))
		}
		must.Eq(t, "live one", <-r.ask(shared, 0, keyed("secret")))
		r.Tasks.End("a", false)
		must.Eq(t, 2, r.cached())
		r.Tasks.End("b", false)
		must.False(t, stored())
	})
}

func TestTheSharedAnswerOfAOnceTemplateOutlastsTheLimitWhileAllIsWell(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		var shared servicecache.Owner
		task := allocrunner.Task{Progress: node.Running}
		task.Templates.AddTemplate(templates.Template{Text: `{{ key "once" }}`, Once: true})
		r.AddTask("once", task)
		must.Eq(t, "live one", <-r.ask(shared, 0, keyed("once")))
		r.up.SetInterval(time.Minute) // or the probes take seconds to simulate
		pass(on.Limit + time.Hour)
		r.cut()
		must.Eq(t, "cached one", now(t, r.ask(shared, 0, keyed("once"))))
	})
}

// watch asks for a query as a template does. Once it is no longer used, the last
// request stays open, and is not followed by another.
func (r *rig) watch(owner servicecache.Owner, name string, used func() bool) {
	r.Go(func(ctx context.Context) {
		for index := uint64(0); ctx.Err() == nil && used(); index = 10 {
			gate.Ask(ctx, r.Gate, r.request(owner, index, keyed(name), parks))
		}
	})
}

func TestQueriesThatAreRenamedAgainAndAgainDoNotPileUp(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		const queries = 80
		task := r.AddTask("churn", running(`{{ key (env "K") }}`))
		var present atomic.Int64
		for round := range int64(28) {
			present.Store(round)
			for i := range queries {
				r.watch(task, fmt.Sprint(round, "/", i), func() bool { return present.Load() == round })
			}
			pass(15 * time.Second)
			must.Eq(t, 1+queries, r.cached())
			must.Eq(t, 1+queries, r.Gate.Records())
			r.Cache.Each(task, func(e servicecache.Entry) { must.StrHasPrefix(t, fmt.Sprint(round, "/"), e.Label.Arg) })
		}
	})
}

func TestATemplateThatMovesBackInAnOutageDoesNotGetItsOldAnswer(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		task := r.AddTask("moves", running(`{{ key (env "K") }}`))
		var moved atomic.Bool
		r.watch(task, "blue", func() bool { return !moved.Load() })
		pass(time.Minute)
		moved.Store(true)
		r.watch(task, "green", moved.Load)
		pass(time.Minute)
		r.cut()
		must.Eq(t, "cached one", now(t, r.ask(task, 0, keyed("green"))))
		mustWait(t, time.Minute, r.ask(task, 0, keyed("blue")))
	})
}
