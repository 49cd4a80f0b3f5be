package allocs

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// reconnect has the servers lose touch, and returns what the client is told.
func (c *cluster) reconnect() rpcwire.Value {
	c.link.Node.HeartbeatFailed()
	c.set("ClientStatus", rpcwire.Text("unknown"))
	c.link.Node.HeartbeatAccepted("")
	alloc, _ := c.stored()
	for told := range c.Reconnect(rpcwire.Map{"Allocs": rpcwire.Array(alloc)}.Value()).Get("Allocs").Items() {
		return told
	}
	return nil
}

func TestAReconnectIsReportedInTheClientsPlaceEvenAfterAKill(t *testing.T) {
	for name, forget := range map[string]func(*cluster){
		"from its last report":     func(*cluster) {},
		"from the servers' record": func(c *cluster) { c.latest.Delete("a") },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			forget(c)
			must.Eq(t, "running", c.reconnect().Get("ClientStatus").Text())
			c.Updates = NewUpdates(c.link, c.tasks)
			for range 3 {
				must.True(t, c.deliver(t.Context()))
			}
			c.mustHave("running", "Client reconnected")
			_, updates := c.stored()
			must.Eq(t, 2, updates)
			must.MapEmpty(t, c.owed.All())
		})
	}
}

func TestAReconnectRevivesNothing(t *testing.T) {
	for want, meanwhile := range map[string]func(*cluster){
		"lost": func(c *cluster) { c.set("ClientStatus", rpcwire.Text("lost")) },
		"unknown": func(c *cluster) { // it has failed, which the client has yet to get through
			c.intercept(updateMethod, func(rpcwire.Value) string { return "No cluster leader" })
			must.Error(c.t, c.report("failed"))
			c.Updates = NewUpdates(c.link, c.tasks)
		},
	} {
		t.Run(want, func(t *testing.T) {
			c := newCluster(t)
			c.reconnect()
			meanwhile(c)
			c.deliver(t.Context())
			c.mustHave(want)
		})
	}
}

func TestAnAllocationThatTheServersHaveStoppedIsPassedOnAsItIs(t *testing.T) {
	c := newCluster(t)
	c.set("DesiredStatus", rpcwire.Text("stop"))
	must.Eq(t, "unknown", c.reconnect().Get("ClientStatus").Text())
	must.MapEmpty(t, c.owed.All())
}
