package allocs

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// restartOf runs a test from the moment that an allocation with that lost_after is pending again.
func restartOf(t *testing.T, lostAfter time.Duration, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		c.tasks.Learn(&allocrunner.Alloc{ID: "a", ModifyIndex: 2, LostAfter: lostAfter, Tasks: []allocrunner.Task{{Name: "app"}}})
		must.NoError(t, c.report("pending"))
		test(t, c)
	})
}

func TestTheServersHearOfARestartOnlyIfItLasts(t *testing.T) {
	restartOf(t, time.Hour, func(t *testing.T, c *cluster) {
		time.Sleep(restartGrace - time.Second)
		must.NoError(t, c.report("pending"))
		must.False(t, c.deliver(t.Context()))
		c.mustHave("running")

		time.Sleep(time.Second)
		must.True(t, c.deliver(t.Context()))
		c.mustHave("pending")
		must.NoError(t, c.report("pending"))
		c.mustHave("pending")
		must.MapEmpty(t, c.restarting)
	})
}

func TestAShortRestartCostsNoCallOfOurs(t *testing.T) {
	restartOf(t, time.Hour, func(t *testing.T, c *cluster) {
		must.NoError(t, c.report("running"))
		c.intercept("Alloc.GetAllocs", func(rpcwire.Value) string {
			t.Error("the allocation was fetched")
			return ""
		})
		time.Sleep(restartGrace)
		must.True(t, c.deliver(t.Context()))
		_, updates := c.stored()
		must.Eq(t, 3, updates)
	})
}

func TestARestartShowsAtOnceWithoutLostAfter(t *testing.T) {
	restartOf(t, 0, func(_ *testing.T, c *cluster) { c.mustHave("pending") })
}

func TestARestartThatOutlastsAnOutageIsReportedAtTheReconnect(t *testing.T) {
	restartOf(t, time.Hour, func(t *testing.T, c *cluster) {
		time.Sleep(time.Minute)
		c.reconnect()
		c.retrying.Store(true)
		must.False(t, c.deliver(t.Context()))
		c.mustHave("unknown")

		c.retrying.Store(false)
		must.True(t, c.deliver(t.Context()))
		c.mustHave("pending", "Client reconnected")
	})
}
