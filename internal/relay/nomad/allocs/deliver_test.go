package allocs

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

func TestARepairRepeatsPendingOnlyIfTheClientWillNot(t *testing.T) {
	c := newCluster(t)
	c.doubts[doubt{"a", "running"}] = time.Now().Add(doubtFor)
	c.intercept(updateMethod, func(rpcwire.Value) string { return "No cluster leader" })
	must.Error(t, c.report("pending"))
	c.deliver(t.Context())
	c.mustHave("running")

	must.NoError(t, c.report("pending"))
	c.set("ClientStatus", rpcwire.Text("running")) // ours, applied late
	c.deliver(t.Context())
	c.mustHave("pending")
}

func TestAnUpdateThatArrivedLateIsNotSentAgain(t *testing.T) {
	c := newCluster(t)
	latest, _ := c.latest.Get("a")
	c.setUnsent([]rpcwire.Value{latest})
	must.True(t, c.deliver(t.Context()))
	_, updates := c.stored()
	must.Eq(t, 1, updates)
}

func TestAnUpdateOnAReplacedConnectionIsSentAgain(t *testing.T) {
	c := newCluster(t)
	lost := make(chan rpcwire.Value, 1)
	c.intercept(updateMethod, func(request rpcwire.Value) string {
		lost <- request
		c.link.Reconnect()
		return "never heard"
	})
	must.NoError(t, c.report("pending"))
	c.mustHave("pending")

	must.NoError(t, c.report("running"))
	c.apply(<-lost) // by a server that had only paused
	c.deliver(t.Context())
	c.mustHave("running")
}
