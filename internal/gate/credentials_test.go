package gate_test

import (
	"context"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

var anHour = policy.Policy{StaleOK: true, Limit: time.Hour}

func TestACredentialObeysTheRuleForAnswers(t *testing.T) {
	scenario(t, anHour, func(t *testing.T, r *rig) {
		atLimit := r.Clock.Now().Add(-time.Hour)
		must.Eq(t, query.Serve, r.Gate.Decide(r.task, "token", true, atLimit))
		must.Eq(t, query.Hold, r.Gate.Decide(r.task, "token", true, atLimit-1))
		must.Eq(t, query.Hold, r.Gate.Decide(r.task, "token", false, atLimit))
		must.Eq(t, query.Pass, r.Gate.Decide(r.AddTask("new", allocrunner.Task{}), "token", true, atLimit))
	})
}

func TestAnAllocationsCredentialIsServedIfAnyOfItsTasksMayBe(t *testing.T) {
	scenario(t, anHour, func(t *testing.T, r *rig) {
		off := allocrunner.Task{Name: "off", Progress: node.Running, Meta: map[string]string{structs.MetaStaleOK: "false"}}
		brief := allocrunner.Task{Name: "brief", Progress: node.Running, Meta: map[string]string{structs.MetaStaleLimit: "1m"}}
		r.Tasks.Learn(&allocrunner.Alloc{ID: "mixed", Tasks: []allocrunner.Task{off, brief}})
		healthy := r.Clock.Now()
		must.True(t, r.Gate.ServesAlloc("mixed", "login", healthy))
		must.False(t, r.Gate.ServesAlloc("mixed", "login", healthy.Add(-2*time.Minute)))
		must.False(t, r.Gate.ServesAlloc("unknown", "login", healthy))
	})
}

func TestALeaseThatCannotBeRenewedIsStaleAndServedUpToTheLimit(t *testing.T) {
	scenario(t, anHour, func(t *testing.T, r *rig) {
		must.Eq(t, "live one", <-r.ask(r.task, 0, write))
		must.False(t, r.Gate.Servable(servicecache.Key{Owner: r.task}))
		must.False(t, r.stale())

		r.Gate.Renewed(r.key(), query.Renewed{Healthy: r.Clock.Now().Add(-time.Hour)})
		must.True(t, r.Gate.Servable(r.key()))
		must.Eq(t, time.Hour, r.age())
		pass(time.Second)
		must.False(t, r.Gate.Servable(r.key()))

		expires := r.Clock.Now().Add(time.Hour)
		r.Gate.Renewed(r.key(), query.Renewed{Expires: expires})
		must.False(t, r.stale())
		r.restart()
		must.Eq(t, expires, r.entry().Expires)
	})
}

func TestAwaitEndsWithTheOutageOrTheAllocation(t *testing.T) {
	for name, c := range map[string]struct {
		event func(*rig, context.CancelFunc)
		after time.Duration
	}{
		"the upstream returns": {func(r *rig, _ context.CancelFunc) { r.mend() }, 0},
		"the allocation ends":  {func(r *rig, _ context.CancelFunc) { r.Tasks.End("old", false) }, 2 * time.Second},
		"it is stopped":        {func(r *rig, _ context.CancelFunc) { r.Tasks.Learn(&allocrunner.Alloc{ID: "old", Stopping: true}) }, 2 * time.Second},
		"the caller leaves":    {func(_ *rig, cancel context.CancelFunc) { cancel() }, 0},
	} {
		scenario(t, on, func(t *testing.T, r *rig) {
			r.cut()
			r.Gate.Await(t.Context(), r.up.Monitor, "unknown")
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			got := make(chan time.Time, 1)
			go func() {
				r.Gate.Await(ctx, r.up.Monitor, "old")
				got <- time.Now()
			}()
			pass(time.Minute)
			must.Eq(t, 0, len(got))
			c.event(r, cancel)
			happened := time.Now()
			must.Eq(t, c.after, max((<-got).Sub(happened), 0), must.Sprint(name))
		})
	}
}

func TestARenewalOfALeaseShowsThatItsTemplateRuns(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.restart()
		must.False(t, r.shown().Given)
		r.Gate.Renewed(r.key(), query.Renewed{Healthy: r.Clock.Now()})
		must.True(t, r.shown().Given)
	})
}
