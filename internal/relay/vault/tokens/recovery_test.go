package tokens

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/servicecache"
)

func within(random *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(d)))
}

func TestTwoHundredTokensGoBackInOrderAndNoneIsLost(t *testing.T) {
	const outage = 20 * time.Second
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			random, w := rand.New(rand.NewPCG(seed, 0)), newWorld(t)
			n := w.addNode(random.Float64())
			// Vault's return is seen within 1 s, and 100 turns take 4 s at the least.
			var lives []time.Duration
			for i := range 100 {
				lives = append(lives, outage+1100*time.Millisecond+time.Duration(i)*minGap+within(random, 3*time.Second))
			}
			for range 70 {
				lives = append(lives, outage+10*time.Second+within(random, ttl/3))
			}
			for range 30 {
				lives = append(lives, within(random, outage))
			}
			random.Shuffle(len(lives), func(i, j int) { lives[i], lives[j] = lives[j], lives[i] })
			life := map[string]time.Duration{}
			var tasks []*task
			for i, left := range lives {
				tasks = append(tasks, n.addTask(left).run(within(random, LocalLease/2)))
				life[tasks[i].first] = left
			}

			time.Sleep(outage)
			w.down.Store(false)
			time.Sleep(3 * time.Minute)
			must.True(t, n.Monitor.View().Up())

			for i, task := range tasks {
				want := int32(0)
				if lives[i] < outage {
					want = 1
				}
				must.Eq(t, want, task.restarts.Load(), must.Sprintf("seed %d: a token with %s left", seed, lives[i]-outage))
			}
			log := w.log()
			must.LessEq(t, int(time.Second/minGap), peak(log))

			var saved []time.Duration
			var lastSaved time.Time
			for _, r := range log {
				if life[r.token] > outage {
					saved, lastSaved = append(saved, life[r.token]), r.at
				}
			}
			must.SliceLen(t, 170, saved, must.Sprint("each live token costs one request"))
			must.True(t, slices.IsSorted(saved))
			previous := lastSaved.Add(-restartGap)
			for _, login := range logins(log) {
				must.GreaterEq(t, restartGap, login.at.Sub(previous))
				previous = login.at
			}
		})
	}
}

func TestAnOutageOfDaysCostsOneRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		n := w.addNode(0.5)
		n.serversDown.Store(true)
		task := n.addTask(ttl).run(0)
		time.Sleep(49 * time.Hour)
		since := n.Use(task.owner).Since
		must.Eq(t, 49*time.Hour, n.Clock.Since(since))

		// With no identity to log in with, a refusal would fail the task.
		w.down.Store(false)
		time.Sleep(time.Hour)
		must.True(t, n.Monitor.View().Up())
		must.Eq(t, 0, task.restarts.Load())
		must.SliceLen(t, 1, w.log())
		must.Eq(t, since, n.Use(task.owner).Since)

		n.serversDown.Store(false)
		time.Sleep(LocalLease)
		must.Eq(t, 1, task.restarts.Load())
		time.Sleep(3 * ttl)
		must.Eq(t, 1, task.restarts.Load())
	})
}

func TestAnUrgentLeaseGetsItsTokenATurnAtVault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		n := w.addNode(0.99)
		urgent, easy := n.addTask(ttl), n.addTask(ttl)
		for task, life := range map[*task]time.Duration{urgent: 2 * time.Second, easy: time.Minute} {
			n.Cache.Put(servicecache.Entry{Key: servicecache.Key{Owner: task.owner}, Answer: servicecache.Answer{Lease: "lease", Expires: n.Clock.Now().Add(life)}})
		}
		synctest.Wait() // for the one try that is made while Vault is down
		ends := time.Now().Add(2 * time.Second)
		w.down.Store(false)
		time.Sleep(time.Minute)
		log := w.log()
		must.SliceLen(t, 1, log)
		must.Eq(t, urgent.first, log[0].token)
		must.True(t, log[0].at.Before(ends))
	})
}

func TestALinkThatFlapsLosesNoToken(t *testing.T) {
	for life := 20 * time.Second; life < 30*time.Second; life += time.Second {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t)
			task := w.addNode(0.99).addTask(life).run(0)
			// Vault never stays for as long as this node's jitter.
			for range 10 {
				time.Sleep(6 * time.Second)
				w.down.Store(false)
				time.Sleep(2 * time.Second)
				w.down.Store(true)
			}
			w.down.Store(false)
			time.Sleep(time.Minute)
			must.Eq(t, 0, task.restarts.Load(), must.Sprint(life))
		})
	}
}
