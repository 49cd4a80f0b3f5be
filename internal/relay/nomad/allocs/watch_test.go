package allocs

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"go.etcd.io/bbolt"

	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/durable/seal"
	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

var failing, other = servers.AllocID(3), servers.AllocID(4)

// clientSide is a Watch, and the calls that a client makes of it.
type clientSide struct {
	*servers.Cluster
	t     *testing.T
	watch *Watch
	state *bbolt.DB
	has   uint64           // the index of the last list that it took
	call  *servers.Pending // for the next
}

// asClient begins with failing and other running, and the list at index 50.
func asClient(t *testing.T, test func(*testing.T, *clientSide)) {
	servers.Run(t, 1, func(t *testing.T, cluster *servers.Cluster) {
		// A revival begins only if its record reaches a disk.
		sealer, err := seal.New(bytes.Repeat([]byte("k"), 32))
		must.NoError(t, err)
		cluster.Link.File = durable.Open(durable.Options{Path: filepath.Join(t.TempDir(), "cache.db"), Sealer: sealer, Log: cluster.Link.Log})
		defer cluster.Link.File.Close()

		c := &clientSide{Cluster: cluster, t: t, watch: newWatch(cluster)}
		c.state, err = bbolt.Open(string(c.watch.replay.state), 0o600, &bbolt.Options{NoSync: true})
		must.NoError(t, err)
		defer c.state.Close()
		c.watch.replay.Host.Registers(rpcwire.Map{"Drivers": rpcwire.Map{"exec": rpcwire.Map{"Healthy": rpcwire.Bool(true)}.Value()}.Value()}.Value())
		c.Handle("Alloc.GetAllocs", func(request rpcwire.Value) (rpcwire.Value, error) {
			var bodies []rpcwire.Value
			for id := range request.Get("AllocIDs").Items() {
				bodies = append(bodies, bodyOf(id.Text()))
			}
			return rpcwire.Map{"Allocs": rpcwire.Array(bodies...)}.Value(), nil
		})
		c.Go(c.watch.Reviver.Run)

		c.serve(listOf(50, failing, other))
		c.mustTake(50, failing, other)
		must.SliceLen(t, 2, c.fetch(failing, other))
		for _, id := range []string{failing, other} {
			must.NoError(t, os.Mkdir(filepath.Join(c.AllocDir, id), 0o700))
			must.NoError(t, c.report(updateOf(id, "running", 0)))
		}
		test(t, c)
	})
}

func bodyOf(id string) rpcwire.Value {
	task := rpcwire.Map{"Name": rpcwire.Text("app"), "Driver": rpcwire.Text("exec")}.Value()
	group := rpcwire.Map{"Name": rpcwire.Text("group"), "Tasks": rpcwire.Array(task)}.Value()
	return rpcwire.Map{
		"ID": rpcwire.Text(id), "TaskGroup": rpcwire.Text("group"), "Job": rpcwire.Map{"TaskGroups": rpcwire.Array(group)}.Value(),
		"DesiredStatus": rpcwire.Text("run"), "ClientStatus": rpcwire.Text("running"), "PreviousAllocation": rpcwire.Text("earlier"),
		identities: rpcwire.Map{"app": rpcwire.Text("jwt of " + id)}.Value(),
	}.Value()
}

func updateOf(id, status string, restarts uint64) rpcwire.Value {
	state := rpcwire.Map{"State": rpcwire.Text("dead"), "Failed": rpcwire.Bool(status == "failed"), "Restarts": rpcwire.Uint(restarts), "StartedAt": rpcwire.Time(time.Now())}
	if status == "running" {
		state["State"] = rpcwire.Text(status)
	}
	return rpcwire.Map{"ID": rpcwire.Text(id), "ClientStatus": rpcwire.Text(status), "TaskStates": rpcwire.Map{"app": state.Value()}.Value()}.Value()
}

// serve has the servers hold a query until their list is newer.
func (c *clientSide) serve(list rpcwire.Value) {
	c.Handle(listMethod, func(request rpcwire.Value) (rpcwire.Value, error) {
		if request.Get("MinQueryIndex").Uint() >= list.Get("Index").Uint() {
			select {
			case <-time.After(time.Minute):
			case <-c.t.Context().Done():
			}
		}
		return list, nil
	})
}

func (c *clientSide) ask() {
	if c.call == nil {
		c.call = ask(c.Cluster, c.watch, c.has)
	}
}

// mustBeGiven checks the next list, which the client does not take yet.
func (c *clientSide) mustBeGiven(index uint64, ids ...string) {
	c.t.Helper()
	c.ask()
	servers.Pass(2 * time.Second)
	must.True(c.t, c.call.Done(), must.Sprint("there is no list"))
	must.NoError(c.t, c.call.Err)
	must.Eq(c.t, ids, slices.Sorted(maps.Keys(maps.Collect(c.call.Reply.Get("Allocs").Fields()))))
	must.Eq(c.t, index, c.call.Reply.Get("Index").Uint())
	c.call = nil
}

func (c *clientSide) mustTake(index uint64, ids ...string) {
	c.t.Helper()
	c.mustBeGiven(index, ids...)
	c.has = index
}

func (c *clientSide) fetch(ids ...string) []rpcwire.Value {
	c.t.Helper()
	reply, err := c.watch.Fetch(c.t.Context(), rpcwire.Map{"AllocIDs": rpcwire.Texts(ids)}.Value())
	must.NoError(c.t, err)
	return slices.Collect(reply.Get("Allocs").Items())
}

func (c *clientSide) report(updates ...rpcwire.Value) error {
	_, err := c.watch.updates.FromClient(c.t.Context(), rpcwire.Map{"Alloc": rpcwire.Array(updates...)}.Value())
	return err
}

// store writes the state of failing's task, or with nil destroys the allocation.
func (c *clientSide) store(update rpcwire.Value) {
	must.NoError(c.t, c.state.Update(func(tx *bbolt.Tx) error {
		bucket, _ := tx.CreateBucketIfNotExists([]byte("allocations"))
		if update == nil {
			must.NoError(c.t, os.RemoveAll(filepath.Join(c.AllocDir, failing)))
			return bucket.DeleteBucket([]byte(failing))
		}
		bucket, _ = bucket.CreateBucketIfNotExists([]byte(failing))
		bucket, _ = bucket.CreateBucketIfNotExists([]byte("task-app"))
		return bucket.Put([]byte("task_state"), update.Get("TaskStates", "app"))
	}))
}

// failAndRevive returns once a list is due that lacks the allocation.
func (c *clientSide) failAndRevive(restarts uint64) {
	c.t.Helper()
	c.store(updateOf(failing, "failed", restarts))
	must.Error(c.t, c.report(updateOf(failing, "failed", restarts)))
	servers.Pass(time.Second)
	must.NoError(c.t, c.watch.Reviver.Revive(failing))
	servers.Pass(time.Second)
}

// revive takes the client through a whole revival in an outage.
func (c *clientSide) revive() {
	c.t.Helper()
	c.Cut()
	c.failAndRevive(0)
	c.mustTake(51, other)
	c.store(nil)
	c.mustTake(52, failing, other)
	must.SliceLen(c.t, 1, c.fetch(failing))
	c.store(updateOf(failing, "running", 1))
	servers.Pass(time.Second)
}

func (c *clientSide) reconnect() {
	c.Set(servers.Healthy)
	servers.Pass(time.Minute)
	must.True(c.t, c.Link.View().Up())
}

// told returns what the servers have heard of an allocation since it first ran.
func (c *clientSide) told(id string) (statuses []string) {
	for _, request := range c.Calls(updateMethod) {
		for update := range request.Get("Alloc").Items() {
			if update.Get("ID").Text() == id {
				statuses = append(statuses, update.Get("ClientStatus").Text())
			}
		}
	}
	return append([]string(nil), statuses[1:]...)
}

func TestARevivalDropsAnAllocationAndOffersItAsNew(t *testing.T) {
	asClient(t, func(t *testing.T, c *clientSide) {
		c.Cut()
		c.failAndRevive(2)
		c.mustBeGiven(51, other)
		c.mustTake(51, other) // the first did not arrive
		c.ask()
		servers.Pass(10 * time.Second)
		must.False(t, c.call.Done(), must.Sprint("it is listed before it is destroyed"))

		c.store(nil)
		c.mustTake(52, failing, other)
		body := c.fetch(failing)[0]
		must.Eq(t, "pending", body.Get("ClientStatus").Text())
		must.Eq(t, "pending", body.Get("TaskStates", "app", "State").Text())
		must.Eq(t, 3, body.Get("TaskStates", "app", "Restarts").Uint())
		must.Eq(t, structs.EventRevived, slices.Collect(body.Get("TaskStates", "app", "Events").Items())[0].Get("Type").Text())
		must.Eq(t, "jwt of "+failing, body.Get(identities, "app").Text())
		must.Nil(t, body.Get("PreviousAllocation"))
		must.Nil(t, c.watch.Stored(failing).Get(identities))

		c.ask()
		servers.Pass(10 * time.Second)
		must.False(t, c.call.Done())
	})
}

func TestIndexesAreTranslatedAfterListsOfOurOwn(t *testing.T) {
	asClient(t, func(t *testing.T, c *clientSide) {
		lastAsked := func() rpcwire.Value { return c.Calls(listMethod)[len(c.Calls(listMethod))-1] }
		c.revive()
		c.reconnect()
		c.mustTake(53, failing, other)
		must.Eq(t, ReplayedIndex, lastAsked().Get("MinQueryIndex").Uint())
		must.False(t, lastAsked().Get("AllowStale").Bool())

		// The servers' next index is one that the client has had from us.
		c.serve(listOf(51, failing))
		c.mustTake(54, failing)
		must.Eq(t, 50, lastAsked().Get("MinQueryIndex").Uint())

		// A server that is behind must not have the client destroy anything.
		serve(c.Cluster, listOf(40))
		c.mustBeGiven(40)
		must.SliceLen(t, 1, c.Tasks.Allocs())

		c.serve(listOf(90, failing))
		c.mustTake(90, failing)
	})
}

func TestTheServersListIsEditedUntilARevivalIsFinished(t *testing.T) {
	asClient(t, func(t *testing.T, c *clientSide) {
		c.Cut()
		c.failAndRevive(0)
		c.serve(listOf(60, failing, other))
		c.reconnect()
		c.mustTake(60, other)
		must.False(t, c.Tasks.Alloc(failing).Ended)
		c.store(nil)
		c.mustBeGiven(61, failing, other)

		c.serve(listOf(70, failing, other))
		c.mustTake(70, failing, other)
		must.Eq(t, "pending", c.fetch(failing)[0].Get("ClientStatus").Text())
	})
}

func TestAnOutlivedFailureIsHeldBackAndTheNextIsNot(t *testing.T) {
	asClient(t, func(t *testing.T, c *clientSide) {
		c.revive()
		c.reconnect()
		must.ErrorIs(t, c.report(updateOf(failing, "failed", 0)), errOutlived)
		must.ErrorIs(t, c.report(updateOf(failing, "failed", 0), updateOf(other, "complete", 0)), errOutlived)
		c.watch.updates.deliver(t.Context())
		must.SliceEmpty(t, c.told(failing))
		must.SliceContains(t, c.told(other), "complete")
		must.False(t, c.Tasks.Alloc(failing).Failing())

		must.NoError(t, c.report(updateOf(failing, "failed", 1)))
		must.Eq(t, []string{"failed"}, c.told(failing))
		must.True(t, c.Tasks.Alloc(failing).Ended)
	})
}

func TestAFailureIsReportedAfterTheClientHasLostItsCount(t *testing.T) {
	asClient(t, func(t *testing.T, c *clientSide) {
		c.revive()
		c.reconnect()
		// It has lost its record, and runs the servers' copy from before the revival.
		must.NoError(t, c.report(updateOf(failing, "running", 0)))
		servers.Pass(time.Second)
		must.NoError(t, c.report(updateOf(failing, "failed", 0)))
		must.Eq(t, []string{"running", "failed"}, c.told(failing))
	})
}

func TestAFailureReachesTheServersIfItsFilesCannotBeKept(t *testing.T) {
	asClient(t, func(t *testing.T, c *clientSide) {
		logs := filepath.Join(c.AllocDir, failing, "alloc/logs")
		must.NoError(t, os.MkdirAll(logs, 0o700))
		must.NoError(t, os.WriteFile(filepath.Join(c.AllocDir, "holdover-kept-"+failing), nil, 0o600)) // as good as a full disk
		c.Cut()
		c.failAndRevive(0)
		must.StrContains(t, c.watch.Reviver.Outlook(failing), "holdover-kept-")

		c.reconnect()
		must.NoError(t, c.report(updateOf(failing, "failed", 0)))
		must.Eq(t, []string{"failed"}, c.told(failing))
		must.DirExists(t, logs)
	})
}

func TestARevivalEndsThoughNomadsStateCannotBeRead(t *testing.T) {
	asClient(t, func(t *testing.T, c *clientSide) {
		c.Cut()
		c.failAndRevive(0)
		c.mustTake(51, other)
		must.NoError(t, os.Remove(c.state.Path()))
		c.ask()
		c.reconnect()
		servers.Pass(2 * time.Minute)
		must.NoError(t, c.report(updateOf(failing, "failed", 0)))
	})
}

func TestAnAllocationNeverStartsWithoutItsFiles(t *testing.T) {
	asClient(t, func(t *testing.T, c *clientSide) {
		must.NoError(t, os.MkdirAll(filepath.Join(c.AllocDir, failing, "alloc/logs"), 0o700))
		c.Cut()
		c.failAndRevive(0)
		c.mustTake(51, other)
		c.store(nil)
		kept := filepath.Join(c.AllocDir, "holdover-kept-"+failing)
		must.NoError(t, os.Rename(kept, kept+"-moved"))
		must.NoError(t, os.WriteFile(kept, nil, 0o600)) // as good as a disk that cannot be read
		c.ask()
		servers.Pass(10 * time.Second)
		must.Eq(t, "", c.watch.Reviver.Offered(failing))

		c.reconnect()
		must.Eq(t, "", c.watch.Reviver.Offered(failing))
		must.NoError(t, os.Remove(kept))
		must.NoError(t, os.Rename(kept+"-moved", kept))
		must.NoError(t, c.report(updateOf(failing, "failed", 0)))
		must.Eq(t, []string{"failed"}, c.told(failing))
		servers.Pass(time.Second)
		must.DirExists(t, filepath.Join(c.AllocDir, failing, "alloc/logs"))
	})
}

// Without its runner, the client would take the servers' copy for new work.
func TestAListOfOursKeepsAFinishedAllocationThatHasBeenCollected(t *testing.T) {
	asClient(t, func(t *testing.T, c *clientSide) {
		c.Cut()
		must.Error(t, c.report(updateOf(other, "complete", 0)))
		must.NoError(t, os.Remove(filepath.Join(c.AllocDir, other)))
		c.failAndRevive(0)
		c.mustTake(51, other)
	})
}

// The client asks for the next list before it has added what it fetched.
func TestAListOfOursKeepsAnAllocationThatTheClientIsStillAdding(t *testing.T) {
	asClient(t, func(t *testing.T, c *clientSide) {
		added := servers.AllocID(5)
		c.Cut()
		c.failAndRevive(0)
		c.serve(listOf(60, failing, other, added))
		c.reconnect()
		c.mustTake(60, other, added)
		c.store(nil)
		must.SliceLen(t, 1, c.fetch(added))
		c.mustBeGiven(61, failing, other, added)
		must.SliceLen(t, 1, c.fetch(failing, added))
		c.mustBeGiven(61, failing, other, added)

		// One that it still lacks much later must not hold up the revival.
		servers.Pass(2 * time.Minute)
		c.fetch(failing, added)
		c.mustTake(61, failing, other)
	})
}
