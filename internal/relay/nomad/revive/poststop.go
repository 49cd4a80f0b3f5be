package revive

import (
	"github.com/nomad-holdover/holdover/client/allocrunner"
)

// waitsForAnswers reports whether a task is a poststop task that the outage keeps
// from starting. It is at its first render, so the cache gives it nothing.
func waitsForAnswers(t allocrunner.Task) bool {
	return t.Poststop && t.State == "pending" && (t.Vault != nil || t.Templates.Opaque || len(t.Templates.Calls) > 0)
}

// Unwanted returns the poststop tasks that the client must give up before it can
// destroy an allocation. Nomad waits for a poststop task for ever, and kills it
// only when an update of the allocation lacks it.
func (r *Reviver) Unwanted(id string) (tasks []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.unwantedLocked(id)
}

func (r *Reviver) unwantedLocked(id string) (tasks []string) {
	rec, _ := r.table.Get(id)
	if a := r.Tasks.Alloc(id); a != nil && rec.Phase == decided && !r.fetched[id] {
		for _, t := range a.Tasks {
			if waitsForAnswers(t) {
				tasks = append(tasks, t.Name)
			}
		}
	}
	return tasks
}
