package allocs

import (
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/relay/nomad/revive"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// keptEvents is one fewer than Nomad keeps for a task.
const keptEvents = 9

// client is the revive.Client.
type client struct {
	*Replay
	updates *Updates
}

func (c client) Holds(id string) (revive.Holding, error) { return c.state.holds(id) }

func (c client) Healthy(driver string) bool { return c.Host.Healthy(driver) }

func (c client) Quietly(id string, do func()) {
	c.updates.dispatching.Lock()
	defer c.updates.dispatching.Unlock()
	if !slices.ContainsFunc(c.updates.underWay, func(update rpcwire.Value) bool { return update.Get("ID").Text() == id && Finished(update) }) {
		do()
	}
}

// dispatch notes which updates are under way, and returns them. It leaves out those
// that a revival has outlived.
func (u *Updates) dispatch(batch []rpcwire.Value) []rpcwire.Value {
	u.dispatching.Lock()
	defer u.dispatching.Unlock()
	u.underWay = slices.DeleteFunc(slices.Clone(batch), u.outlived)
	return u.underWay
}

// reborn returns an allocation that is being revived as one that has yet to run.
// Given a task in any other state, the client would never start it.
func (w *Watch) reborn(body rpcwire.Value) (_ rpcwire.Value, ok bool) {
	id := body.Get("ID").Text()
	message, a := rpcwire.Text(w.Reviver.Offered(id)), w.tasks.Alloc(id)
	if message.Text() == "" || a == nil || a.Ended {
		return body, false
	}
	revived := rpcwire.Map{
		"Type": rpcwire.Text(structs.EventRevived), "Time": rpcwire.Uint(uint64(time.Now().UnixNano())),
		"Message": message, "DisplayMessage": message,
	}
	before, states := w.updates.Current(body), rpcwire.Map{}
	for _, t := range a.Tasks {
		events := slices.Collect(before.Get("TaskStates", t.Name, "Events").Items())
		states[t.Name] = rpcwire.Map{
			"State": rpcwire.Text("pending"), "Restarts": rpcwire.Uint(t.Restarts), "LastRestart": rpcwire.Time(time.Now()),
			"Events": rpcwire.Array(append(events[max(len(events)-keptEvents, 0):], revived.Value())...),
		}.Value()
	}
	// The client would ask the servers about the allocations that came before.
	body = body.Without("PreviousAllocation", "PreemptedAllocations", "ClientDescription", "NetworkStatus")
	return body.With("ClientStatus", rpcwire.Text("pending")).With("TaskStates", states.Value()), true
}

// withoutTasks returns an update of a failed allocation that makes the client
// kill those tasks. It says failed, so that the client runs no other hook for it.
func withoutTasks(body rpcwire.Value, names []string) rpcwire.Value {
	group := groupOf(body)
	tasks := slices.DeleteFunc(slices.Collect(group.Get("Tasks").Items()), func(task rpcwire.Value) bool {
		return slices.Contains(names, task.Get("Name").Text())
	})
	job := body.Get("Job").With("TaskGroups", rpcwire.Array(group.With("Tasks", rpcwire.Array(tasks...))))
	return body.With("Job", job).With("ClientStatus", rpcwire.Text("failed")).
		With("AllocModifyIndex", rpcwire.Uint(body.Get("AllocModifyIndex").Uint()+1))
}

// outlived reports whether an update tells of a failure that a revival undoes.
func (u *Updates) outlived(update rpcwire.Value) bool {
	var restarts uint64
	for _, state := range update.Get("TaskStates").Fields() {
		restarts += readProgress(state).Restarts
	}
	return u.watch != nil && failed(update) && u.watch.Reviver.Outlived(update.Get("ID").Text(), restarts)
}
