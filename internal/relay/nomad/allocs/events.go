package allocs

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	// Nomad keeps ten events of its own for a task, and ten for a node.
	maxTaskEvents = 4
	maxNodeEvents = 5
)

// eventReconnected is Nomad's own, which we add in the client's place.
const eventReconnected = "Reconnected"

var ourTypes = []string{
	eventReconnected, structs.EventStale, structs.EventFresh, structs.EventExpired, structs.EventBlocked, structs.EventDenied,
	structs.EventOverridden, structs.EventOverrideEnded, structs.EventFrozen, structs.EventThawed, structs.EventStopped,
}

// event is one of our task events.
type event struct {
	Type    string
	Message string
	Time    int64    // Unix nanoseconds
	Details []string // keys and values in turn
}

// history is our events for one allocation.
type history struct {
	Events map[string][]event // by task
	// Notices are by task and topic; see Notice.
	Notices map[string]map[string]event `codec:",omitempty"`
	Reports map[string]string           `codec:",omitempty"` // by task; see SetReport
	// Reconnected is when the servers last took it back, in Unix nanoseconds.
	Reconnected int64
	Added       int
	Delivered   int // how many of those added the servers have had
}

// TaskEvent adds an event to a task. The servers get it as soon as is safe.
func (u *Updates) TaskEvent(allocID, task, eventType, message string, details ...string) {
	u.editHistory(allocID, func(h *history) {
		events := append(slices.Clone(h.Events[task]), event{eventType, message, time.Now().UnixNano(), details})
		all := map[string][]event{}
		maps.Copy(all, h.Events)
		all[task] = events[max(len(events)-maxTaskEvents, 0):]
		h.Events, h.Added = all, h.Added+1
	})
}

func (u *Updates) editHistory(allocID string, change func(*history)) {
	defer u.work.Broadcast()
	u.mu.Lock()
	defer u.mu.Unlock()
	h, _ := u.history.Get(allocID)
	change(&h)
	u.history.Set(allocID, h)
}

// LastTaskEvent returns the type of our last event for a task, if there is one.
func (u *Updates) LastTaskEvent(allocID, task string) (last string) {
	if h, _ := u.history.Get(allocID); len(h.Events[task]) > 0 {
		last = h.Events[task][len(h.Events[task])-1].Type
	}
	return last
}

// NodeEvent adds an event to the node.
func (u *Updates) NodeEvent(message string) {
	defer u.work.Broadcast()
	e := rpcwire.Map{"Message": rpcwire.Text(message), "Subsystem": rpcwire.Text("Holdover"), "Timestamp": rpcwire.Time(time.Now())}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.nodeEvents = append(u.nodeEvents[max(len(u.nodeEvents)-maxNodeEvents+1, 0):], e.Value())
}

func (u *Updates) markDelivered(carried map[string]int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for id, added := range carried {
		if h, ok := u.history.Get(id); ok && h.Delivered < added {
			h.Delivered = added
			u.history.SetLater(id, h)
		}
	}
}

// fits reports whether an update has a state for each task that has events. An
// allocation has none until its first hooks have run.
func (h history) fits(update rpcwire.Value) bool {
	for _, task := range slices.AppendSeq(slices.Collect(maps.Keys(h.Events)), maps.Keys(h.Notices)) {
		if update.Get("TaskStates", task).Absent() {
			return false
		}
	}
	return true
}

// addTo returns an allocation or update with our events among Nomad's.
func (h history) addTo(update rpcwire.Value) rpcwire.Value {
	for task, state := range update.Get("TaskStates").Fields() {
		ours := h.of(task)
		if h.Reconnected != 0 {
			ours = append(slices.Clip(ours), event{eventReconnected, "Client reconnected", h.Reconnected, nil})
		}
		if state.Absent() || len(ours) == 0 {
			continue
		}
		events := slices.DeleteFunc(slices.Collect(state.Get("Events").Items()), func(e rpcwire.Value) bool {
			return slices.Contains(ourTypes, e.Get("Type").Text())
		})
		for _, e := range ours {
			message := rpcwire.Text(e.Message)
			encoded := rpcwire.Map{"Type": rpcwire.Text(e.Type), "Time": rpcwire.Uint(uint64(e.Time)), "Message": message, "DisplayMessage": message}
			if len(e.Details) > 0 {
				details := rpcwire.Map{}
				for pair := range slices.Chunk(e.Details, 2) {
					details[pair[0]] = rpcwire.Text(pair[1])
				}
				encoded["Details"] = details.Value()
			}
			events = append(events, encoded.Value())
		}
		slices.SortStableFunc(events, func(a, b rpcwire.Value) int { return cmp.Compare(a.Get("Time").Uint(), b.Get("Time").Uint()) })
		state = state.With("Events", rpcwire.Array(events...))
		update = update.With("TaskStates", update.Get("TaskStates").With(task, state))
	}
	return h.addReports(update)
}
