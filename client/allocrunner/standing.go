package allocrunner

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/privatedir"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/templates"
)

// Standing returns what owner may expect for one query. A task that is gone has no
// standing, so it is treated as on stock Nomad.
func (r *Registry) Standing(owner servicecache.Owner, label servicecache.Label) query.Asker {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if owner == (servicecache.Owner{}) {
		return r.sharedStanding(label)
	}
	if r.strangers[owner.AllocID] && r.node.StaleOK {
		return query.Asker{Stage: query.Unknown, Started: true, Idle: true}
	}
	t := r.allocs[owner.AllocID].Task(owner.Task)
	if t == nil {
		return query.Asker{}
	}
	asker := query.Asker{
		Policy: t.Policy, Started: t.Started, Died: t.Fate != Lives, Unconfirmed: t.Policy.StaleOK && r.unconfirmed(t),
		Idle: !t.Runs(), Use: useOf(t, label),
	}
	switch {
	// Stock Nomad would not have tried to start this task, so do not fail it.
	case asker.Unconfirmed || r.replaying && !t.Policy.StaleOK:
		asker.Stage = query.Unknown
	case t.Started:
		asker.Stage = query.Running
	}
	return asker
}

// useOf counts all that a finished task has asked as needed only at its next start.
func useOf(t *Task, label servicecache.Label) query.Use {
	prelude := label.Func == ""
	if prelude {
		label.Func = "secret" // that of a preflight; a token check has no argument
	}
	switch always := t.Templates.AlwaysAsks(label); {
	case t.Dead() || t.Templates.AsksOnce(label) || prelude && (always || label.Arg == ""):
		return query.Once
	case always:
		return query.Static
	}
	return query.Dynamic
}

// sharedStanding is that of a query which names no task. It has the node's limit.
// If no protected task could be asking, it is an application's or an opted-out task's.
func (r *Registry) sharedStanding(label servicecache.Label) query.Asker {
	if !r.node.StaleOK {
		return query.Asker{}
	}
	readers, strangers := r.readersOf(label), len(r.strangers) > 0
	asker, protected, doubt := readers.sum, readers.sum.StaleOK || strangers, strangers
	asker.Policy, asker.Stage, asker.Started, asker.Idle = r.node, query.Running, asker.Started || strangers, asker.Idle || strangers
	asker.StaleOK, asker.Exit = protected, protected && readers.sum.Exit && (!strangers || r.node.Exit)
	for _, s := range readers.doubtful {
		asker.Unconfirmed, doubt = asker.Unconfirmed || r.unconfirmed(s.Task), doubt || r.castsDoubt(s)
	}
	if protected && doubt || !protected && r.replaying && len(readers.all) > 0 {
		asker.Stage = query.Unknown
	}
	return asker
}

// castsDoubt reports whether a task that must get nothing from the cache may be
// rendering. Nomad makes a task's private directory only when its turn to start has come.
func (r *Registry) castsDoubt(s Sharer) bool {
	if s.Started {
		return r.unconfirmed(s.Task)
	}
	_, err := os.Lstat(filepath.Join(r.allocDir, s.AllocID, s.Name, "private"))
	return !os.IsNotExist(err)
}

// Doubters returns the tasks for whose sake one of the node's queries is not served.
func (r *Registry) Doubters(label servicecache.Label) []Sharer {
	r.mu.RLock()
	defer r.mu.RUnlock()
	doubters := slices.DeleteFunc(slices.Clone(r.readersOf(label).doubtful), func(s Sharer) bool { return !r.castsDoubt(s) })
	slices.SortFunc(doubters, func(a, b Sharer) int { return cmp.Or(cmp.Compare(a.AllocID, b.AllocID), cmp.Compare(a.Name, b.Name)) })
	return doubters
}

// Homes is the servicecache.Homes.
type Homes struct {
	*Registry
	*privatedir.Dirs
}

// HomeOf returns the task in whose private directory an answer is kept.
func (r *Registry) HomeOf(key servicecache.Key, label servicecache.Label, present servicecache.Owner) (home servicecache.Owner, ok bool) {
	if key.Owner != (servicecache.Owner{}) {
		return key.Owner, true
	}
	rank := 0
	for _, s := range r.Sharers(label) {
		fit := 1
		if s.Runs() {
			fit = 2
		}
		if s.Policy.StaleOK && r.Protects(s.Owner) && (s.Started || !s.Poststop) && (fit > rank || fit == rank && s.Owner == present) {
			home, rank = s.Owner, fit
		}
	}
	return home, rank > 0
}

// lingerFor is far longer than Nomad takes to stop a task that has not started.
const lingerFor = 10 * time.Second

// lingerLocked holds shared queries for a while after an allocation ends. We hear of
// the end before Nomad does, and an answer in between could still start its task.
func (r *Registry) lingerLocked(a *Alloc) {
	if a == nil || !slices.ContainsFunc(a.Tasks, func(t Task) bool { return !t.Started && t.Shares() }) {
		return
	}
	r.leaving[a.ID] = a
	time.AfterFunc(lingerFor, func() {
		r.mu.Lock()
		delete(r.leaving, a.ID)
		r.sharing = nil
		r.mu.Unlock()
		r.Forget("", Ended)
		r.changed.Broadcast()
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

// Protects reports whether a task's answers are to be kept, or for the node, whether any may be.
func (r *Registry) Protects(owner servicecache.Owner) bool {
	if owner == (servicecache.Owner{}) {
		return r.node.StaleOK
	}
	t := r.Alloc(owner.AllocID).Task(owner.Task)
	return t != nil && t.Policy.StaleOK
}

// TemplatesOf returns what a task's templates ask for. Those of a stranger could ask anything.
func (r *Registry) TemplatesOf(owner servicecache.Owner) templates.Use {
	if t := r.Alloc(owner.AllocID).Task(owner.Task); t != nil {
		return t.Templates
	}
	return templates.Use{Opaque: true}
}
