package allocrunner

import (
	"context"
	"slices"

	"github.com/nomad-holdover/holdover/client/privatedir"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// Fate is what has become of a task that once started.
type Fate int

// The fates. The last two end when the task runs again.
const (
	// Lives is for one that has its files, if not at each moment its process.
	Lives Fate = iota
	// Died is for one that has lost both, in a reboot or a revival.
	Died
	// Unconfirmed is for one that died with the machine, while the servers may have
	// stopped or replaced it. Nomad waits for them only at its first start after that.
	Unconfirmed
)

// mark is the file that a task's private directory has until the next reboot. The
// boot's ID alone would miss a container that starts again on the same kernel.
const mark = "alive"

// NoteReboot finds the tasks that died with the machine. It must be called before
// Nomad starts. With restartsOffline, they need not wait for the servers.
func (r *Registry) NoteReboot(dirs *privatedir.Dirs, newBoot, restartsOffline bool) {
	r.restartsOffline = restartsOffline
	r.editTasks("", func(a *Alloc, t *Task) {
		if t.Marked {
			_, t.Marked = dirs.Read(servicecache.Owner{AllocID: a.ID, Task: t.Name}, mark)
		} else if !newBoot {
			return
		}
		if t.Started && !t.Marked {
			t.Fate = Unconfirmed
		}
	})
	r.Sync()
}

// MarkRunning gives each task that runs its mark, until ctx ends.
func (r *Registry) MarkRunning(ctx context.Context, dirs *privatedir.Dirs) {
	wait.Loop(ctx, wait.Forever, func(context.Context) bool {
		for _, a := range r.Allocs() {
			for _, t := range a.Tasks {
				if owner := (servicecache.Owner{AllocID: a.ID, Task: t.Name}); t.Runs() && !t.Marked && t.Policy.StaleOK {
					dirs.Write(owner, mark, nil)
					_, marked := dirs.Read(owner, mark)
					r.editTasks(a.ID, func(_ *Alloc, now *Task) { now.Marked = now.Marked || marked && now.Name == t.Name })
				}
			}
		}
		return true
	}, r.Changed)
}

// Confirm takes the servers' word that an allocation is at that index. If it is as we
// know it, and wanted, its tasks may start again.
func (r *Registry) Confirm(id string, index uint64) {
	r.editTasks(id, func(a *Alloc, t *Task) {
		if t.Fate == Unconfirmed && !a.Stopping && index <= a.ModifyIndex {
			t.Fate = Died
		}
	})
}

// Unconfirmed reports whether an allocation must get nothing from the cache until
// the servers have confirmed it.
func (r *Registry) Unconfirmed(a *Alloc) bool {
	return slices.ContainsFunc(a.Tasks, func(t Task) bool { return !t.Dead() && r.unconfirmed(&t) })
}

func (r *Registry) unconfirmed(t *Task) bool { return t.Fate == Unconfirmed && !r.restartsOffline }

// editTasks changes the fates and marks of one allocation's tasks, or with no ID of all.
func (r *Registry) editTasks(id string, edit func(*Alloc, *Task)) {
	ids := []string{id}
	if id == "" {
		ids = nil
		for _, a := range r.Allocs() {
			ids = append(ids, a.ID)
		}
	}
	for _, id := range ids {
		r.update(id, false, func(old *Alloc) *Alloc {
			if old == nil {
				return nil
			}
			a := old.clone()
			for i := range a.Tasks {
				edit(a, &a.Tasks[i])
			}
			if slices.EqualFunc(a.Tasks, old.Tasks, func(t, was Task) bool { return t.Fate == was.Fate && t.Marked == was.Marked }) {
				return nil
			}
			return a
		})
	}
}
