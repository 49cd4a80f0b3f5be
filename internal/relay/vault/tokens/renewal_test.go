package tokens

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/wait"
)

func healthyNode(t *testing.T) *host {
	w := newWorld(t)
	w.down.Store(false)
	return w.addNode(0)
}

func TestARevocationReachesNomadAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := healthyNode(t)
		for _, fatal := range []bool{false, true} {
			task := n.addTask(ttl)
			must.Eq(t, ttl, task.renew(task.first, fatal))
			n.world.revoke(task.first)
			must.Eq(t, 0, task.renew(task.first, fatal))
		}
	})
}

// Nomad would log in again without restarting the process that holds the token.
func TestTheFirstRenewalAfterAStartIsNotRefusedForExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		task := healthyNode(t).addTask(-time.Minute)
		must.Positive(t, task.renew(task.first, false))
		time.Sleep(LocalLease / 2)
		must.Eq(t, 0, task.renew(task.first, false))
	})
}

func TestNomadLearnsOfTheLifeThatATurnGave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		task := w.addNode(0).addTask(time.Minute)
		must.Eq(t, LocalLease, task.renew(task.first, false))
		w.down.Store(false)
		time.Sleep(LocalLease / 2)
		must.Eq(t, time.Until(w.log()[0].at.Add(ttl)), task.renew(task.first, false))
		must.SliceLen(t, 1, w.log())
		must.Eq(t, ttl, task.renew(task.first, false))
		must.SliceLen(t, 2, w.log())
	})
}

// Nomad 2.0.5 backs off after our errors, and kills the task on a refusal.
func TestATokenThatExpiresWhileNomadBacksOffIsStranded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		n := w.addNode(0)
		task := n.addTask(time.Minute)
		task.renew(task.first, true)
		w.down.Store(false)
		time.Sleep(ttl + time.Minute)
		for range 3 {
			must.Positive(t, task.renew(task.first, true))
			time.Sleep(time.Minute)
		}
		token, _ := n.Token(task.owner)
		must.Eq(t, Stranded, token.State)
	})
}

func TestAStalledRenewalDoesNotHoldUpShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := healthyNode(t)
		stopping, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		n.Stopping = stopping
		task, start := n.addTask(ttl), time.Now()
		local := n.Renew(t.Context(), Renewal{Owner: task.owner, Value: task.first, Send: func(ctx context.Context, _ Token) (Outcome, time.Duration) {
			wait.For(ctx, time.Minute)
			return NoAnswer, 0
		}})
		must.Eq(t, LocalLease, local)
		must.Eq(t, time.Second+stopGrace, time.Since(start))

		// A drain can take long, and Vault goes on renewing meanwhile.
		task = n.addTask(ttl)
		must.Eq(t, ttl, task.renew(task.first, false))
	})
}

func TestALoginIsReplayedOnceAndOnlyForItsRole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newWorld(t).addNode(0)
		rebooted, refused := n.addTask(ttl), n.addTask(ttl)
		_, act := n.Replay(rebooted.owner, "another role")
		must.NotEq(t, gate.Serve, act)
		token, _ := n.Replay(rebooted.owner, "role")
		must.Eq(t, rebooted.first, token)
		_, act = n.Replay(rebooted.owner, "role")
		must.NotEq(t, gate.Serve, act)

		refused.renew(refused.first, false)
		_, act = n.Replay(refused.owner, "role")
		must.NotEq(t, gate.Serve, act)
	})
}

func TestANewAllocationWaitsOnceForAsLongAsRetriesWould(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		n := w.addNode(0)
		n.Patience = 5 * time.Minute
		owner, start := n.addAlloc(false), time.Now()
		n.Admit(t.Context(), owner.AllocID)
		must.False(t, n.AwaitVault(t.Context(), owner))
		must.Eq(t, n.Patience, time.Since(start))

		start = time.Now()
		time.AfterFunc(time.Minute+time.Millisecond, func() { w.down.Store(false) })
		n.Admit(t.Context(), n.addAlloc(false).AllocID)
		must.Between(t, time.Minute, time.Since(start), time.Minute+time.Second)
	})
}

// From Nomad 2.0.5 on, templates run first. Vault's refusal would evict the
// answers that the task is about to be stranded on.
func TestAnExpiredTokenIsKeptFromVaultBeforeItsFirstRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := healthyNode(t)
		time.Sleep(time.Second)
		live, expired := n.addTask(ttl), n.addTask(-time.Minute)
		since, _ := n.Deferred(live.owner, live.first)
		must.Zero(t, since)
		since, _ = n.Deferred(expired.owner, expired.first)
		must.NonZero(t, since)

		time.Sleep(15 * time.Second)
		must.Positive(t, expired.renew(expired.first, true))
		token, _ := n.Token(expired.owner)
		must.Eq(t, Stranded, token.State)
	})
}
