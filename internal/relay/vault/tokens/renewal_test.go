package tokens

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func healthyNode(t *testing.T) *host {
	w := newWorld(t)
	w.down.Store(false)
	return w.addNode(0)
}

func TestARevocationReachesNomadAtOnceWithANewTokenReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := healthyNode(t)
		task := n.addTask(ttl)
		must.Eq(t, ttl, task.renew(task.first))
		n.world.revoke(task.first)
		began := time.Now()
		must.Eq(t, 0, task.renew(task.first))
		must.Less(t, time.Second, time.Since(began))
		grant, _ := n.HandOver(task.owner)
		must.Eq(t, []string{grant.Value}, n.world.live())
	})
}

func TestATaskWhoseRoleIsGoneRunsOnUntilItIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := healthyNode(t)
		task := n.addTask(ttl).run(0)
		time.Sleep(time.Second)
		n.world.noRole.Store(true)
		n.world.revoke(task.first)
		time.Sleep(ttl/2 + 10*time.Minute)
		must.False(t, task.failed.Load())
		must.Eq(t, 0, task.restarts.Load())
		shown := task.token().Show(n.World(task.owner))
		must.Eq(t, structs.StateDenied, shown.State)
		must.Eq(t, "no role", shown.Outage.Cause)
		must.Between(t, 10, len(logins(n.world.log())), 5+int(10*time.Minute/maxPause))

		n.world.noRole.Store(false)
		time.Sleep(maxPause + LocalLease)
		must.Eq(t, 1, task.restarts.Load())
		must.Eq(t, []string{task.token().Value}, n.world.live())
	})
}

func TestWithExitOnRetryFailureARefusalReachesEveryNomad(t *testing.T) {
	for _, habits := range []Habits{{}, {Kills: true}, {Kills: true, Touchy: true}} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t)
			w.down.Store(false)
			w.noRole.Store(true)
			n := w.addNodeUnder(policy.Policy{StaleOK: true, Exit: true}, 0)
			n.SetHabits(habits)
			task := n.addTask(ttl).run(0)
			time.Sleep(time.Second)
			w.revoke(task.first)
			time.Sleep(ttl/2 + time.Minute)
			must.True(t, task.failed.Load(), must.Sprintf("%+v", habits))
		})
	}
}

func TestNoLoginLeaksAToken(t *testing.T) {
	events := map[string]func(*task) (kept []string){
		"the task ends": func(task *task) []string {
			task.node.Tasks.End(task.owner.AllocID, false)
			return nil
		},
		"Nomad logs in": func(task *task) []string {
			value := task.node.world.issue(ttl)
			task.node.LoggedIn(task.owner, LoggedIn{Grant{Value: value, TTL: ttl, Renewable: true}, role})
			return []string{value}
		},
	}
	for name, event := range events {
		// The event comes while our login is under way, or after it.
		for _, after := range []time.Duration{5 * time.Second, time.Minute} {
			synctest.Test(t, func(t *testing.T) {
				n := healthyNode(t)
				n.world.slowLogin = 10 * time.Second
				task := n.addTask(-time.Minute)
				time.Sleep(after)
				must.SliceLen(t, 1, n.world.live())
				kept := event(task)
				time.Sleep(time.Minute)
				must.Eq(t, kept, n.world.live(), must.Sprint(name, " after ", after))
			})
		}
	}
}

func TestATokenThatWasMeantToEndGetsNoNewLogin(t *testing.T) {
	now := World{Now: clock.Instant(2 * ttl), Healthy: clock.Instant(2 * ttl), Settled: true, CanLogIn: true, Replaces: true}
	for _, renewable := range []bool{false, true} {
		now.MayExpire = renewable
		token := Token{Grant: Grant{Value: "token", Renewable: renewable, Granted: ttl, Expires: clock.Instant(ttl)}, Phase: Waiting}
		token, _ = Step(token, now, Tick{})
		must.Eq(t, Nothing, token.Needs(now))
		must.Eq(t, query.SendAll, token.Use(now).Use, must.Sprint("Vault's refusal is to show as a denial"))
	}
}

func TestAPurgedTokenLeavesTheDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newWorld(t).addNode(0)
		task := n.addTask(ttl)
		n.Tasks.Forget(task.owner.AllocID, allocrunner.Purged)
		stored, _ := n.table.Get(Row(task.owner))
		must.Eq(t, "", stored.Value)
		must.NotEq(t, query.Serve, n.DecideReplay(task.owner, role))
		must.Eq(t, LocalLease, task.renew(task.first))
	})
}

// Nomad would log in again without restarting the process that holds the token.
func TestTheFirstRenewalAfterAStartIsNotRefusedForExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		task := healthyNode(t).addTask(-time.Minute)
		must.Positive(t, task.renew(task.first))
		time.Sleep(LocalLease / 2)
		must.Eq(t, 0, task.renew(task.first))
	})
}

// Nomad skips the restart of a task that is starting, whose process then keeps the dead token.
func TestATaskThatStartsOnADeadTokenGetsTheNewOneOnceItRuns(t *testing.T) {
	for _, starts := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			task := healthyNode(t).addTask(-time.Minute)
			report := func(state string) {
				task.node.Tasks.Report(task.owner.AllocID, map[string]allocrunner.Progress{task.owner.Task: {Started: true, State: state}})
			}
			report("pending")
			must.Positive(t, task.renew(task.first))
			time.Sleep(startTime / 2)
			must.Positive(t, task.renew(task.first))
			if starts {
				report("running")
			} else {
				time.Sleep(startTime / 2) // it waits for something else, and can start on the new one
			}
			must.Eq(t, 0, task.renew(task.first))
		})
	}
}

func TestNomadLearnsOfTheLifeThatATurnGave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		task := w.addNode(0).addTask(time.Minute)
		must.Eq(t, LocalLease, task.renew(task.first))
		synctest.Wait() // for the try that is made even while Vault is down
		w.down.Store(false)
		time.Sleep(LocalLease / 2)
		must.Eq(t, time.Until(w.log()[0].at.Add(ttl)), task.renew(task.first))
		must.SliceLen(t, 1, w.log())
		must.Eq(t, ttl, task.renew(task.first))
		must.SliceLen(t, 2, w.log())
	})
}

// Nomad 2.0.5 is told of no renewal, and backs off for minutes.
func TestUnderNomad205TheRenewalsAreOurs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		n := w.addNode(0)
		n.SetHabits(Habits{Kills: true, Touchy: true})
		task := n.addTask(time.Minute)
		task.renew(task.first)
		synctest.Wait()
		w.down.Store(false)
		time.Sleep(3*ttl + time.Minute)
		must.Eq(t, []string{task.first}, w.live())
		must.SliceLen(t, 7, w.log())
	})
}

// From 2.0.5 on, Nomad kills the task on a refusal.
func TestANomadThatKillsLeavesTheTemplatesOnATokenOfOurs(t *testing.T) {
	for _, touchy := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			n := healthyNode(t)
			n.SetHabits(Habits{Kills: true, Touchy: touchy})
			task := n.addTask(ttl).run(0)
			// The second time, it is our own token that is revoked.
			for range 2 {
				time.Sleep(time.Second)
				n.world.revoke(n.InUse(task.owner, task.first))
				time.Sleep(3 * ttl)
				must.Eq(t, 0, task.restarts.Load())
				must.Eq(t, []string{n.InUse(task.owner, task.first)}, n.world.live())
				must.Eq(t, query.SendAll, n.Use(task.owner).Use)
			}
			must.SliceLen(t, 2, logins(n.world.log()))
		})
	}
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
		must.Eq(t, LocalLease, local.Grant.Granted)
		must.Eq(t, time.Second+stopGrace, time.Since(start))

		// A drain can take long, and Vault goes on renewing meanwhile.
		task = n.addTask(ttl)
		must.Eq(t, ttl, task.renew(task.first))
	})
}

func TestALoginIsReplayedOnceAndOnlyForItsRole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newWorld(t).addNode(0)
		rebooted, refused := n.addTask(ttl), n.addTask(ttl)
		_, act := n.Replay(rebooted.owner, Login{Role: "another"})
		must.NotEq(t, query.Serve, act)
		token, _ := n.Replay(rebooted.owner, role)
		must.Eq(t, rebooted.first, token.Value)
		_, act = n.Replay(rebooted.owner, role)
		must.NotEq(t, query.Serve, act)

		refused.renew(refused.first)
		_, act = n.Replay(refused.owner, role)
		must.NotEq(t, query.Serve, act)
	})
}

func TestANewAllocationWaitsOnceForAsLongAsRetriesWould(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		n := w.addNode(0)
		n.Patience = 5 * time.Minute
		owner, start := n.addAlloc(false), time.Now()
		n.Admit(t.Context(), owner.AllocID)
		must.Eq(t, GiveUp, n.HoldLogin(t.Context(), owner, role))
		must.Eq(t, n.Patience, time.Since(start))

		start = time.Now()
		time.AfterFunc(time.Minute+time.Millisecond, func() { w.down.Store(false) })
		n.Admit(t.Context(), n.addAlloc(false).AllocID)
		must.Between(t, time.Minute, time.Since(start), time.Minute+time.Second)
	})
}

// From Nomad 2.0.5 on, templates run first. Vault's refusal of the token would say
// nothing of what the next one may read.
func TestAnExpiredTokenIsKeptFromVaultBeforeItsFirstRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := healthyNode(t)
		n.SetHabits(Habits{Kills: true})
		n.serversDown.Store(true)
		time.Sleep(time.Second)
		live, expired := n.addTask(ttl), n.addTask(-time.Minute)
		must.Eq(t, query.SendAll, n.Use(live.owner).Use)
		must.Eq(t, query.SendNone, n.Use(expired.owner).Use)

		time.Sleep(15 * time.Second)
		must.Positive(t, expired.renew(expired.first))
		must.Eq(t, Dead, expired.token().Phase)
	})
}
