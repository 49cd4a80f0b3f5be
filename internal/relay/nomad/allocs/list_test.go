package allocs

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/gate/adopt"
	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/workload"
)

const listMethod = "Node.GetClientAllocs"

var kept, collected = servers.AllocID(1), servers.AllocID(2)

func newWatch(c *servers.Cluster) *Watch {
	return NewWatch(NewUpdates(c.Link, c.Tasks), NewReplay(ReplayConfig{
		Enabled: true, StateDir: c.Link.StateDir, AllocDir: c.AllocDir, Tasks: c.Tasks, Host: &Host{Tasks: c.Tasks, Workloads: func(string) (none workload.Workload) { return none }}, File: c.Link.File, Clock: c.Link.Clock, Log: c.Link.Log,
	}), adopt.New(c.Tasks, c.Link.Monitor, c.AllocDir))
}

func listOf(index uint64, ids ...string) rpcwire.Value {
	allocs := rpcwire.Map{}
	for _, id := range ids {
		allocs[id] = rpcwire.Uint(index)
	}
	return rpcwire.Map{"Allocs": allocs.Value(), "Index": rpcwire.Uint(index)}.Value()
}

func serve(c *servers.Cluster, list rpcwire.Value) {
	c.Handle(listMethod, func(rpcwire.Value) (rpcwire.Value, error) { return list, nil })
}

// ask is the client's call. It allows stale reads after its first list.
func ask(c *servers.Cluster, w *Watch, after uint64) *servers.Pending {
	return c.Begin(w.List, rpcwire.Map{"MinQueryIndex": rpcwire.Uint(after), "AllowStale": rpcwire.Bool(after > 0)}.Value())
}

func mustGet(t *testing.T, call *servers.Pending, want rpcwire.Value) {
	t.Helper()
	must.True(t, call.Done())
	must.NoError(t, call.Err)
	must.Eq(t, want.Canonical(), call.Reply.Canonical())
}

func TestTheFirstListAfterAReplayComesFromTheLeader(t *testing.T) {
	servers.Run(t, 1, func(t *testing.T, c *servers.Cluster) {
		serve(c, listOf(50, kept, collected))
		ask(c, newWatch(c), 0)
		c.Cut()
		c.Restart()
		w := newWatch(c)

		mustGet(t, ask(c, w, 0), listOf(ReplayedIndex, kept, collected))
		fetch := c.Begin(w.Fetch, rpcwire.Map{"AllocIDs": rpcwire.Array(rpcwire.Text(collected))}.Value())
		must.True(t, fetch.Done())
		mustGet(t, ask(c, w, 0), listOf(ReplayedIndex, kept))

		// A follower that knows the leader can still be far behind it.
		c.Handle(listMethod, func(request rpcwire.Value) (rpcwire.Value, error) {
			if request.Get("AllowStale").Bool() {
				return listOf(20), nil
			}
			return listOf(60, kept), nil
		})
		c.Set(servers.Healthy)
		servers.Pass(time.Minute)
		must.True(t, c.Link.View().Up())
		mustGet(t, ask(c, w, ReplayedIndex), listOf(60, kept))
		must.False(t, c.Tasks.Replaying())
	})
}

func TestAListThatTheClientIgnoresChangesNothing(t *testing.T) {
	servers.Run(t, 1, func(t *testing.T, c *servers.Cluster) {
		w := newWatch(c)
		c.Place(kept, nil)
		serve(c, listOf(50, kept))
		ask(c, w, 0)
		serve(c, listOf(20))
		ask(c, w, 50)
		must.SliceLen(t, 1, c.Tasks.Allocs())

		c.Cut()
		c.Restart()
		mustGet(t, ask(c, newWatch(c), 0), listOf(ReplayedIndex, kept))
	})
}

func TestAWatchIsHeldThroughAnOutageAndABriefDenial(t *testing.T) {
	servers.Run(t, 1, func(t *testing.T, c *servers.Cluster) {
		w := newWatch(c)
		serve(c, listOf(50, kept))
		ask(c, w, 0)
		c.Cut()
		watch := ask(c, w, 50)
		servers.Pass(time.Hour)

		c.Handle(listMethod, func(rpcwire.Value) (rpcwire.Value, error) { return nil, servers.ErrDenied })
		c.Set(servers.Healthy)
		servers.Pass(2 * time.Second)
		must.False(t, watch.Done())
		serve(c, listOf(60, kept))
		servers.Pass(time.Second)
		mustGet(t, watch, listOf(60, kept))

		// It must return soon, to wake the client's heartbeat.
		calls := c.Calls(listMethod)
		must.Eq(t, wakeEvery, time.Duration(calls[len(calls)-1].Get("MaxQueryTime").Uint()))
	})
}
