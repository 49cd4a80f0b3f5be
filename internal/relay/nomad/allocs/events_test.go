package allocs

import (
	"strconv"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestEventsAreSentOnceAndLastThroughLaterUpdates(t *testing.T) {
	c := newCluster(t)
	c.TaskEvent("a", "app", structs.EventStale, "stale")
	for range 3 {
		must.True(t, c.deliver(t.Context()))
	}
	c.mustHave("running", "stale")
	_, updates := c.stored()
	must.Eq(t, 2, updates)

	must.NoError(t, c.report("running"))
	c.mustHave("running", "stale")
	c.Updates = NewUpdates(c.link, c.tasks) // an agent restart
	must.NoError(t, c.report("complete"))
	c.mustHave("complete", "stale")
	must.Eq(t, structs.EventStale, c.LastTaskEvent("a", "app"))
}

func TestOnlyTheLatestEventsAreKept(t *testing.T) {
	c := newCluster(t)
	for i := range 9 {
		c.TaskEvent("a", "app", structs.EventStale, strconv.Itoa(i))
		c.deliver(t.Context())
	}
	c.mustHave("running", "5", "6", "7", "8")
}

func TestNodeEventsWaitForTheServersAndAreBounded(t *testing.T) {
	c := newCluster(t)
	for i := range 9 {
		c.NodeEvent(strconv.Itoa(i))
	}
	c.intercept("Node.EmitEvents", func(rpcwire.Value) string { return "No cluster leader" })
	must.False(t, c.deliver(t.Context()))
	must.True(t, c.deliver(t.Context()))
	c.mu.Lock()
	defer c.mu.Unlock()
	must.Eq(t, []string{"4", "5", "6", "7", "8"}, c.nodeEvents)
}

func TestAFailedUpdateShowsLocallyAndIsSentAgain(t *testing.T) {
	c := newCluster(t)
	c.TaskEvent("a", "app", structs.EventStale, "stale")
	c.intercept(updateMethod, func(rpcwire.Value) string { return "No cluster leader" })
	must.Error(t, c.report("failed"))
	c.mustHave("running")
	alloc, _ := c.stored()
	must.Eq(t, "failed", c.Current(alloc).Get("ClientStatus").Text())
	must.Eq(t, []string{"started", "stale"}, messagesOf(c.Current(alloc)))

	c.deliver(t.Context())
	c.mustHave("failed", "stale")
}

func TestAReportIsOnTheLastEventAloneUntilItIsTakenAway(t *testing.T) {
	c := newCluster(t)
	mustCarry := func(want ...string) {
		t.Helper()
		must.True(t, c.deliver(t.Context()))
		alloc, _ := c.stored()
		var got []string
		for e := range alloc.Get("TaskStates", "app", "Events").Items() {
			got = append(got, e.Get("Details", structs.DetailForecast).Text())
		}
		must.Eq(t, want, got)
	}
	c.SetReport("a", "app", "one")
	mustCarry("one")
	must.NoError(t, c.report("running"))
	mustCarry("one")
	c.TaskEvent("a", "app", structs.EventStale, "stale")
	mustCarry("", "one")
	c.SetReport("a", "app", "")
	mustCarry("", "")
	c.mustHave("running", "stale")
}
