package tokens

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
)

// rebooted returns a node that has lost its power and Vault, with two tasks that had tokens.
func rebooted(t *testing.T, restartsOffline bool) (n *host, first, second *task) {
	n = healthyNode(t)
	first, second = n.addTask(ttl), n.addTask(ttl)
	n.world.down.Store(true)
	time.Sleep(5 * time.Second)
	n.Tasks.NoteReboot(nil, true, restartsOffline)
	n.mu.Lock()
	defer n.mu.Unlock()
	for owner, token := range n.tokens {
		token.Run = Run{}
		n.tokens[owner] = token
	}
	return n, first, second
}

func (n *host) edit(owner servicecache.Owner, edit func(*allocrunner.Alloc)) {
	a := *n.Tasks.Alloc(owner.AllocID)
	a.Tasks = []allocrunner.Task{a.Tasks[0]}
	edit(&a)
	n.Tasks.Learn(&a)
}

func mayExpire(a *allocrunner.Alloc) {
	a.Tasks[0].Vault = &allocrunner.Vault{Cluster: "default", AllowTokenExpiration: true}
}

// hold returns how a login's wait ends, and after how long. It gives up after an hour.
func (n *host) hold(t *testing.T, owner servicecache.Owner) (Next, time.Duration) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	start := time.Now()
	return n.HoldLogin(ctx, owner, role), time.Since(start)
}

func TestAHeldLoginIsDecidedAgainWhenTheServersConfirmItsTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, first, _ := rebooted(t, false)
		time.AfterFunc(time.Minute, func() { n.Tasks.Confirm(first.owner.AllocID, 0) })
		next, took := n.hold(t, first.owner)
		must.Eq(t, TryAgain, next)
		must.Eq(t, time.Minute, took)
	})
}

func TestAHeldLoginStepsAsideWhenAnotherCouldBeAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, first, second := rebooted(t, false)
		time.AfterFunc(time.Minute, func() { n.Tasks.Confirm(second.owner.AllocID, 0) })
		next, took := n.hold(t, first.owner)
		must.Eq(t, StepAside, next)
		must.Eq(t, time.Minute, took)

		// The other task is through only with its first renewal.
		n.Replay(second.owner, role)
		next, _ = n.hold(t, first.owner)
		must.Eq(t, StepAside, next)
		second.renew(second.first)
		_, took = n.hold(t, first.owner)
		must.Eq(t, time.Hour, took)
	})
}

func TestALoginThatCannotStepAsideFailsOnlyWhereItBlocksOthers(t *testing.T) {
	for name, c := range map[string]struct {
		kills bool
		waits time.Duration
	}{"one queue": {}, "no queue": {true, time.Hour}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n, purged, _ := rebooted(t, true)
				n.SetHabits(Habits{Kills: c.kills})
				n.edit(purged.owner, mayExpire)
				n.Tasks.Forget(purged.owner.AllocID, allocrunner.Purged)
				next, took := n.hold(t, purged.owner)
				must.Eq(t, GiveUp, next)
				must.Eq(t, c.waits, took)
			})
		})
	}
}

func TestAStopEndsTheWaitOfAllButAPoststopTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newWorld(t).addNode(0)
		n.Patience = 5 * time.Minute
		stopped, poststop := n.addAlloc(false), n.addAlloc(false)
		time.AfterFunc(time.Minute, func() { n.edit(stopped, func(a *allocrunner.Alloc) { a.Stopping = true }) })
		start := time.Now()
		n.Admit(t.Context(), stopped.AllocID)
		must.Eq(t, time.Minute+2*time.Second, time.Since(start))
		next, took := n.hold(t, stopped)
		must.Eq(t, StepAside, next)
		must.Zero(t, took)

		n.edit(poststop, func(a *allocrunner.Alloc) { a.Stopping, a.Tasks[0].Poststop = true, true })
		_, took = n.hold(t, poststop)
		must.Eq(t, n.Patience, took)
	})
}
