package allocs

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestOnlyAStartOvertakesAnUpdateOfOurs(t *testing.T) {
	const slow = 500 * time.Millisecond
	for name, tc := range map[string]struct {
		before, after string
		waits         bool
	}{
		"a start":   {"pending", "running", false},
		"a restart": {"running", "pending", true},
		"an end":    {"pending", "complete", true},
		"no change": {"running", "running", true},
	} {
		for _, during := range []string{"Alloc.GetAllocs", updateMethod} {
			t.Run(name+" during "+during, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					c := newCluster(t)
					must.NoError(t, c.report(tc.before))
					c.TaskEvent("a", "app", structs.EventStale, "stale")
					c.intercept(during, func(rpcwire.Value) string {
						time.Sleep(slow)
						return ""
					})
					go c.publish(t.Context())
					synctest.Wait()

					began := time.Now()
					must.NoError(t, c.report(tc.after))
					must.Eq(t, tc.waits, time.Since(began) >= slow)
					c.mustHave(tc.after, "stale")

					time.Sleep(2 * slow) // ours lands, even if it was overtaken
					c.deliver(t.Context())
					c.mustHave(tc.after, "stale")
				})
			})
		}
	}
}

func TestAStartWaitsIfItComesWithAnEnd(t *testing.T) {
	c := newCluster(t)
	update := func(id, status string) rpcwire.Value {
		return rpcwire.Map{"ID": rpcwire.Text(id), "ClientStatus": rpcwire.Text(status)}.Value()
	}
	must.True(t, c.urgent([]rpcwire.Value{update("a", "running"), update("new", "running")}))
	must.False(t, c.urgent([]rpcwire.Value{update("a", "complete"), update("new", "running")}))
}

func TestADoubtCostsNoFetchWhileTheClientAgreesWithIt(t *testing.T) {
	c := newCluster(t)
	c.doubts[doubt{"a", "running"}] = time.Now().Add(doubtFor)
	c.intercept("Alloc.GetAllocs", func(rpcwire.Value) string {
		t.Error("the allocation was fetched")
		return ""
	})
	must.False(t, c.deliver(t.Context()))
}
