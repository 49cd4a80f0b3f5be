package allocrunner

import (
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/policy"
)

// Standing is what an asker may expect when its upstream fails.
type Standing struct {
	policy.Policy
	// Started is set when the asker is known not to be at its first render.
	Started bool
	// Doubtful is set when it may or may not be. It must then get neither an
	// old answer nor an error.
	Doubtful bool
}

// Standing returns the standing of owner for one query. A task that is gone
// has none, so it is treated as on stock Nomad.
func (r *Registry) Standing(owner servicecache.Owner, label servicecache.Label) Standing {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if owner == (servicecache.Owner{}) {
		doubtful := r.node.StaleOK && r.firstRenderMayAsk(label)
		return Standing{Policy: r.node, Started: !doubtful, Doubtful: doubtful}
	}
	if r.strangers[owner.AllocID] {
		return Standing{Doubtful: r.node.StaleOK}
	}
	t := r.allocs[owner.AllocID].Task(owner.Task)
	if t == nil {
		return Standing{}
	}
	// Stock Nomad would not have tried to start this task, so do not fail it.
	return Standing{Policy: t.Policy, Started: t.Started, Doubtful: r.replaying && !t.Policy.StaleOK}
}

func (r *Registry) firstRenderMayAsk(label servicecache.Label) bool {
	for _, allocs := range []map[string]*Alloc{r.allocs, r.leaving} {
		for _, a := range allocs {
			for i := range a.Tasks {
				if t := &a.Tasks[i]; t.sharesAtFirstRender() && t.Templates.MayAsk(label) {
					return true
				}
			}
		}
	}
	return len(r.strangers) > 0
}

func (t *Task) sharesAtFirstRender() bool { return !t.Started && t.Shares() }

// lingerFor is far longer than Nomad takes to stop a task that has not started.
const lingerFor = 10 * time.Second

// lingerLocked keeps the doubt that an ending allocation casts. We hear of the end
// before Nomad does, and an answer in between could still start its task.
func (r *Registry) lingerLocked(a *Alloc) {
	if a == nil || !slices.ContainsFunc(a.Tasks, func(t Task) bool { return t.sharesAtFirstRender() }) {
		return
	}
	r.leaving[a.ID] = a
	time.AfterFunc(lingerFor, func() {
		defer r.changed.Broadcast()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.leaving, a.ID)
	})
}

// SetReplaying records whether the client runs on a replayed list of
// allocations, and not yet on one from the servers.
func (r *Registry) SetReplaying(replaying bool) {
	r.mu.Lock()
	changed := r.replaying != replaying
	r.replaying = replaying
	r.mu.Unlock()
	if changed {
		r.changed.Broadcast()
	}
}

// Replaying returns what SetReplaying was last told.
func (r *Registry) Replaying() bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.replaying
}

// Protects reports whether owner's answers are to be kept.
func (r *Registry) Protects(owner servicecache.Owner) bool {
	if owner == (servicecache.Owner{}) {
		return r.node.StaleOK
	}
	t := r.Alloc(owner.AllocID).Task(owner.Task)
	return t != nil && t.Policy.StaleOK
}
