package allocs

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestAnAllocationThatFinishesDuringOurUpdateStaysFinished(t *testing.T) {
	for during, updates := range map[string]int{"Alloc.GetAllocs": 2, updateMethod: 3} {
		t.Run(during, func(t *testing.T) {
			c := newCluster(t)
			c.TaskEvent("a", "app", structs.EventStale, "stale")
			reported := make(chan error, 1)
			c.intercept(during, func(rpcwire.Value) string {
				ended := c.tasks.Changed()
				go func() { reported <- c.report("complete") }()
				<-ended
				// The client's update must wait its turn, so this always times out.
				select {
				case err := <-reported:
					reported <- err
				case <-time.After(300 * time.Millisecond):
				}
				return ""
			})
			c.deliver(t.Context())
			must.NoError(t, <-reported)
			c.mustHave("complete", "stale")
			_, got := c.stored()
			must.LessEq(t, updates, got)
		})
	}
}

func TestAnUpdateThatLandsLateIsUndone(t *testing.T) {
	for before, after := range map[string]string{"running": "complete", "pending": "running"} {
		t.Run(after, func(t *testing.T) {
			c := newCluster(t)
			must.NoError(t, c.report(before))
			c.TaskEvent("a", "app", structs.EventStale, "stale")
			inFlight := make(chan rpcwire.Value, 1)
			c.intercept(updateMethod, func(request rpcwire.Value) string {
				inFlight <- request
				return "rpc error: EOF" // from a follower that has passed it on
			})
			c.deliver(t.Context())
			must.NoError(t, c.report(after))
			c.apply(<-inFlight)
			c.mustHave(before, "stale")

			must.False(t, c.deliver(t.Context()))
			c.mustHave(after, "stale")
			c.doubts[doubt{"a", before}] = time.Time{} // the time has passed
			c.deliver(t.Context())
			must.True(t, c.deliver(t.Context()))
		})
	}
}

func TestWeSendNothingUnlessTheServersHaveItLive(t *testing.T) {
	for name, change := range map[string]func(*cluster){
		"lost":           func(c *cluster) { c.set("ClientStatus", rpcwire.Text("lost")) },
		"complete":       func(c *cluster) { c.set("ClientStatus", rpcwire.Text("complete")) },
		"unknown":        func(c *cluster) { c.set("ClientStatus", rpcwire.Text("unknown")) },
		"stopping":       func(c *cluster) { c.set("DesiredStatus", rpcwire.Text("stop")) },
		"no task states": func(c *cluster) { c.set("TaskStates", rpcwire.Nil) },
		"no heartbeat":   func(c *cluster) { c.link.Node.HeartbeatFailed() },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			change(c)
			c.TaskEvent("a", "app", structs.EventStale, "stale")
			c.deliver(t.Context())
			_, updates := c.stored()
			must.Eq(t, 1, updates)
		})
	}
}

func TestOurUpdateRepeatsTheServersDeploymentHealth(t *testing.T) {
	c := newCluster(t)
	c.set("DeploymentStatus", rpcwire.Map{"Healthy": rpcwire.Bool(true)}.Value()) // as an operator can
	c.TaskEvent("a", "app", structs.EventStale, "stale")
	c.deliver(t.Context())
	c.mustHave("running", "stale")
	alloc, _ := c.stored()
	must.True(t, alloc.Get("DeploymentStatus", "Healthy").Bool())
}

// The task may have started since, and a power cut would then cost it its allocation.
func TestAFailedPendingIsLeftToTheClient(t *testing.T) {
	for _, servers := range []string{"running", "unknown"} {
		t.Run(servers, func(t *testing.T) {
			c := newCluster(t)
			c.set("ClientStatus", rpcwire.Text(servers))
			c.intercept(updateMethod, func(rpcwire.Value) string { return "No cluster leader" })
			must.Error(t, c.report("pending"))
			must.True(t, c.deliver(t.Context()))
			c.mustHave(servers)
		})
	}
}

func TestARevivalWaitsOnlyForAReportOfItsOwnEnd(t *testing.T) {
	for status, waits := range map[string]bool{"failed": true, "pending": false} {
		t.Run(status, func(t *testing.T) {
			c := newCluster(t)
			decides := func(id string) (decided bool) {
				client{updates: c.Updates}.Quietly(id, func() { decided = true })
				return decided
			}
			during := make(chan [2]bool, 1)
			c.intercept(updateMethod, func(rpcwire.Value) string {
				during <- [2]bool{decides("a"), decides("other")}
				return "rpc error: EOF"
			})
			must.Error(t, c.report(status))
			must.Eq(t, [2]bool{!waits, true}, <-during)
			must.True(t, decides("a"))
		})
	}
}
