// Package allocrunner knows this node's tasks: whose credential is whose, which
// have started, and what policy each is under. It knows no bytes; the relays
// tell it what they see.
//
// What it knows is durable before Nomad acts on it, so it outlives restarts.
// What it does not know counts as a task that has never started.
//
// The agent builds the Registry from internal parts, so other programs cannot.
// They read the same facts as the types in nomad/structs.
package allocrunner

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// Registry is safe for concurrent use.
type Registry struct {
	node       policy.Policy
	allocDir   string
	table      *durable.Table[*Alloc]
	log        hclog.Logger
	changed    wait.Signal
	forgetters []Forgetter

	mu      sync.RWMutex
	allocs  map[string]*Alloc
	holders map[servicecache.Digest]holder
	// strangers have a directory but no record: they ran before Holdover did.
	strangers map[string]bool
	// leaving have just ended, and are as they were before that.
	leaving   map[string]*Alloc
	replaying bool
	// restartsOffline is stale_reboot.
	restartsOffline bool

	sharingMu sync.Mutex
	sharing   *sharing // nil after any change
}

// Open returns the Registry that file holds, for a client that keeps its
// allocations in allocDir.
func Open(file *durable.File, allocDir string, node policy.Policy, log hclog.Logger) *Registry {
	r := &Registry{
		node:      node,
		allocDir:  allocDir,
		table:     durable.NewTable[*Alloc](file, durable.Allocs),
		log:       log,
		allocs:    map[string]*Alloc{},
		holders:   map[servicecache.Digest]holder{},
		strangers: map[string]bool{},
		leaving:   map[string]*Alloc{},
	}
	dirs, _ := r.OnDisk() // there is no directory before the first run
	for _, id := range dirs {
		r.strangers[id] = true
	}
	for _, a := range r.table.All() {
		r.install(r.withPolicy(a.clone()))
	}
	return r
}

// Changed returns a channel that is closed at the next change.
func (r *Registry) Changed() <-chan struct{} { return r.changed.Next() }

// Alloc returns the allocation with that ID, ended or not, or nil.
func (r *Registry) Alloc(id string) *Alloc {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.allocs[id]
}

// Allocs returns the allocations that have not ended, by ID.
func (r *Registry) Allocs() []*Alloc {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var live []*Alloc
	for _, id := range slices.Sorted(maps.Keys(r.allocs)) {
		if a := r.allocs[id]; !a.Ended {
			live = append(live, a)
		}
	}
	return live
}

// Strangers returns the allocations that are on disk but not yet known.
func (r *Registry) Strangers() []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Sorted(maps.Keys(r.strangers))
}

var allocID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// OnDisk returns the allocations that have a directory.
func (r *Registry) OnDisk() ([]string, error) {
	entries, err := os.ReadDir(r.allocDir)
	var ids []string
	for _, e := range entries {
		if allocID.MatchString(e.Name()) {
			ids = append(ids, e.Name())
		}
	}
	return ids, err
}

// Learn records what the servers say of an allocation. What the client has
// reported of its tasks, and the tokens they have earned, are kept.
func (r *Registry) Learn(a *Alloc) {
	a = r.withPolicy(a.clone())
	r.update(a.ID, true, func(old *Alloc) *Alloc {
		if old != nil && (old.Ended || old.ModifyIndex > a.ModifyIndex) {
			return nil
		}
		for i := range a.Tasks {
			t := &a.Tasks[i]
			was := old.Task(t.Name)
			if was == nil {
				for _, complaint := range t.Complaints {
					r.log.Warn("using the node's setting for a task", "alloc_id", a.ID, "task", t.Name, "problem", complaint)
				}
				continue
			}
			started, given := t.Started || was.Started, t.Credentials
			t.Progress, t.Credentials, t.Fate, t.Marked = was.Progress, was.Credentials, was.Fate, was.Marked
			t.Started = started
			for _, c := range given {
				t.grant(c)
			}
		}
		return a
	})
}

// Restate takes what is not stored of an allocation from its stored body, at the start.
func (r *Registry) Restate(from *Alloc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.allocs[from.ID]; old != nil {
		a := old.clone()
		for _, stated := range from.Tasks {
			if t := a.Task(stated.Name); t != nil {
				t.Templates, t.Vault = stated.Templates, stated.Vault
			}
		}
		r.install(a)
	}
}

// Report records what the client says of an allocation's tasks.
func (r *Registry) Report(id string, tasks map[string]Progress) {
	r.update(id, false, func(old *Alloc) *Alloc {
		if old == nil {
			return nil
		}
		a, changed := old.clone(), false
		for name, p := range tasks {
			if t := a.Task(name); t != nil {
				p.Started = p.Started || t.Started
				changed = changed || p != t.Progress
				if p.State == "running" && p.StartedAt != t.StartedAt {
					t.Fate = Lives
				}
				t.Progress = p
			}
		}
		if !changed {
			return nil
		}
		return a
	})
}

// End records that an allocation will not run again. Its record stays for as
// long as its directory or its place in the servers' list does.
func (r *Registry) End(id string, failed bool) {
	r.update(id, true, func(old *Alloc) *Alloc {
		if old != nil && old.Ended {
			return nil
		}
		r.lingerLocked(old)
		return &Alloc{ID: id, Ended: true, Failed: failed}
	})
}

// Assign ends the allocations that are missing from the servers' list for this
// node, as the client is about to.
func (r *Registry) Assign(listed map[string]uint64) {
	r.mu.RLock()
	known := slices.AppendSeq(slices.Collect(maps.Keys(r.allocs)), maps.Keys(r.strangers))
	r.mu.RUnlock()

	forgot := false
	for _, id := range known {
		if index, ok := listed[id]; ok {
			r.Confirm(id, index)
			continue
		}
		r.End(id, false)
		if _, err := os.Stat(filepath.Join(r.allocDir, id)); os.IsNotExist(err) {
			r.mu.Lock()
			delete(r.allocs, id)
			r.sharing = nil
			r.table.Delete(id)
			r.mu.Unlock()
			forgot = true
		}
	}
	if forgot {
		r.Forget("", Ended)
	}
}

// update replaces one record by what change returns, unless that is nil.
func (r *Registry) update(id string, forget bool, change func(old *Alloc) *Alloc) {
	r.mu.Lock()
	a := change(r.allocs[id])
	if a != nil {
		r.install(a)
		r.table.Set(id, a)
	}
	r.mu.Unlock()
	if a == nil {
		return
	}
	if forget {
		r.Forget("", Ended)
	}
	r.changed.Broadcast()
}

// Sync waits a bounded time for what has been recorded to reach the disk.
func (r *Registry) Sync() { r.table.Sync() }

func (r *Registry) install(a *Alloc) {
	if old := r.allocs[a.ID]; old != nil {
		for _, t := range old.Tasks {
			for _, c := range t.Credentials {
				delete(r.holders, c.Hash)
			}
		}
	}
	for _, t := range a.Tasks {
		for _, c := range t.Credentials {
			r.holders[c.Hash] = holder{servicecache.Owner{AllocID: a.ID, Task: t.Name}, c.Service}
		}
	}
	r.allocs[a.ID], r.sharing = a, nil
	delete(r.strangers, a.ID)
}

func (r *Registry) withPolicy(a *Alloc) *Alloc {
	for i := range a.Tasks {
		t := &a.Tasks[i]
		t.Policy, t.Complaints = r.node.Override(t.Meta)
	}
	return a
}
