package allocs

import (
	"slices"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

func TestAStopIsReportedAsUnknownFirstAndOnlyOnce(t *testing.T) {
	c := newCluster(t)
	c.stops.Set("a", Stop{By: "root"})
	var first string
	c.intercept(updateMethod, func(request rpcwire.Value) string {
		for update := range request.Get("Alloc").Items() {
			first = update.Get("ClientStatus").Text()
		}
		return ""
	})
	_, before := c.stored()
	must.NoError(t, c.report("complete"))
	must.NoError(t, c.report("complete"))
	_, after := c.stored()
	must.Eq(t, "unknown", first)
	must.Eq(t, 3, after-before)
	c.mustHave("complete")
	stop, _ := c.stops.Get("a")
	must.True(t, stop.Reported)
}

func TestOnlyBatchWorkThatFinishedByItselfIsASuccess(t *testing.T) {
	for want, types := range map[string][]string{
		"failed":   {"Started", "Killing", "Terminated"},
		"complete": {"Started", "Terminated", "Killing"},
	} {
		var events []rpcwire.Value
		for _, kind := range types {
			events = append(events, rpcwire.Map{"Type": rpcwire.Text(kind)}.Value())
		}
		state := rpcwire.Map{"State": rpcwire.Text("dead"), "Events": rpcwire.Array(events...)}.Value()
		update := failCutShort(rpcwire.Map{"ClientStatus": rpcwire.Text("complete"), "TaskStates": rpcwire.Map{"app": state}.Value()}.Value(), Stop{})
		must.Eq(t, want, update.Get("ClientStatus").Text())
		must.Eq(t, want == "failed", update.Get("TaskStates", "app", "Failed").Bool())
	}
}

func TestANoticeIsNotPushedOutOrRepeated(t *testing.T) {
	c := newCluster(t)
	for range 2 * maxTaskEvents {
		c.Notice("a", "app", "topic", "Notice", "frozen")
		c.TaskEvent("a", "app", "Event", "stale")
	}
	must.Eq(t, "Event", c.LastTaskEvent("a", "app"))
	must.NoError(t, c.report("running"))
	c.mustHave("running", "frozen", "stale", "stale", "stale", "stale")
}

func TestAStopThatTheClientHasMissedIsInTheServersListToo(t *testing.T) {
	asClient(t, func(t *testing.T, c *clientSide) {
		c.watch.updates.stops.Set(other, Stop{By: "root"})
		c.serve(listOf(60, failing, other))
		list, err := c.watch.List(t.Context(), rpcwire.Map{"MinQueryIndex": rpcwire.Uint(50)}.Value())
		must.NoError(t, err)
		must.Eq(t, fetchAgain, list.Get("Allocs", other).Uint())

		c.Handle("Alloc.GetAllocs", func(request rpcwire.Value) (rpcwire.Value, error) {
			test.Zero(t, request.Get("MinQueryIndex").Uint())
			return rpcwire.Map{"Allocs": rpcwire.Array(bodyOf(other)), "Index": rpcwire.Uint(60)}.Value(), nil
		})
		reply, err := c.watch.Fetch(t.Context(), rpcwire.Map{"AllocIDs": rpcwire.Texts([]string{other}), "MinQueryIndex": rpcwire.Uint(fetchAgain - 1)}.Value())
		must.NoError(t, err)
		must.Eq(t, fetchAgain, reply.Get("Index").Uint())
		must.Eq(t, "stop", slices.Collect(reply.Get("Allocs").Items())[0].Get("DesiredStatus").Text())
		must.True(t, c.Tasks.Alloc(other).Stopping, must.Sprint("it could be revived"))
		must.SliceEmpty(t, c.watch.updates.stops.allDue())
	})
}
