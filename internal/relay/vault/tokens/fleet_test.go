//go:build full

package tokens

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"
)

const (
	fleetNodes    = 1000
	tokensPerNode = 20
)

// fleetLoad is what a recovery does to Vault and to the tasks.
type fleetLoad struct {
	peak, peakRestarts int // in one second
	requests, restarts int
	took               time.Duration
}

// recoverFleet runs real Keepers and Monitors against models of Nomad and Vault.
// Every token has missed a renewal. Vault answers at once, whatever its load.
// Renewals and logins are counted, not probes or templates' reads. Unpaced, each
// token goes to Vault at Nomad's next try, within 5 s.
func recoverFleet(t *testing.T, expired, unpaced bool) (load fleetLoad) {
	synctest.Test(t, func(t *testing.T) {
		random, w := rand.New(rand.NewPCG(1, 0)), newWorld(t)
		w.unpaced = unpaced
		for range fleetNodes {
			time.Sleep(time.Second / fleetNodes) // so that nodes do not probe in step
			n := w.addNode(random.Float64())
			for range tokensPerNode {
				life := 20*time.Second + within(random, ttl/2-20*time.Second)
				if expired {
					life = -life
				}
				n.addTask(life).run(within(random, LocalLease/2))
			}
		}
		time.Sleep(LocalLease / 2)
		back := time.Now()
		w.down.Store(false)
		// The recovery is over when Vault has been left alone for a while.
		for quiet := -1; quiet != len(w.log()); time.Sleep(LocalLease) {
			quiet = len(w.log())
		}
		w.stop()
		log := w.log()
		load = fleetLoad{peak(log), peak(w.restarts), len(log), len(w.restarts), log[len(log)-1].at.Sub(back).Round(time.Second)}
	})
	t.Logf("expired=%-5t paced=%-5t peak %5d requests/s, %4d restarts/s; %5d requests and %5d restarts in %s",
		expired, !unpaced, load.peak, load.peakRestarts, load.requests, load.restarts, load.took)
	return load
}

func TestFullFleetSimulation(t *testing.T) {
	paced, unpaced := recoverFleet(t, false, false), recoverFleet(t, false, true)
	must.Eq(t, 0, paced.restarts)
	must.Less(t, unpaced.peak/3, paced.peak)

	paced, unpaced = recoverFleet(t, true, false), recoverFleet(t, true, true)
	must.Eq(t, fleetNodes*tokensPerNode, paced.restarts)
	must.Less(t, unpaced.peak/3, paced.peak)
	must.Less(t, unpaced.peakRestarts/5, paced.peakRestarts)
}
