package allocs

import (
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// ending is how a task came to be dead.
type ending int

const (
	notEnded ending = iota
	succeeded
	released // Nomad stopped it since the tasks that it served had ended
	cutShort
)

// FinishedWell returns the tasks that came to their end by themselves, with
// success, by the client's last word. It includes those of ended allocations.
func (u *Updates) FinishedWell() (tasks []servicecache.Owner) {
	for id, update := range u.latest.All() {
		by := map[ending][]servicecache.Owner{}
		for name, state := range update.Get("TaskStates").Fields() {
			how := endingOf(state)
			by[how] = append(by[how], servicecache.Owner{AllocID: id, Task: name})
		}
		if tasks = append(tasks, by[succeeded]...); len(by[cutShort]) == 0 {
			tasks = append(tasks, by[released]...)
		}
	}
	return tasks
}

// endingOf goes by events, since a task that was stopped is dead and not failed
// too, and may well exit with 0.
func endingOf(state rpcwire.Value) ending {
	how := notEnded
	for event := range state.Get("Events").Items() {
		switch kind := event.Get("Type").Text(); {
		case kind == "Started" || kind == "Restarting":
			how = notEnded
		case how != notEnded: // the first cause counts
		case kind == "Terminated" && event.Get("ExitCode").Uint() == 0 && event.Get("Signal").Uint() == 0:
			how = succeeded
		case kind == "Main Tasks Dead" || kind == "Leader Task Dead":
			how = released
		case kind == "Terminated" || kind == "Killing":
			how = cutShort
		}
	}
	switch progress := readProgress(state); {
	case progress.State != "dead":
		return notEnded
	case progress.Failed || how == notEnded:
		return cutShort
	}
	return how
}
