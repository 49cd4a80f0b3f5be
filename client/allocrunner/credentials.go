package allocrunner

import (
	"slices"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// keptPerKind is the present token and the one before it, with which a
// template runner may go on for a moment after a rotation.
const keptPerKind = 2

// keptServices bounds the service tokens of one task.
const keptServices = 64

type holder struct {
	owner   servicecache.Owner
	service bool
}

// NewCredential hashes a token.
func NewCredential(kind structs.Kind, token string) Credential {
	return Credential{Kind: kind, Hash: servicecache.Sum(string(kind), token)}
}

// Grant records that a task was given a credential. The token of a group's
// service, which has no task, is kept with the first.
func (r *Registry) Grant(owner servicecache.Owner, c Credential) {
	r.update(owner.AllocID, false, func(old *Alloc) *Alloc {
		if old == nil || len(old.Tasks) == 0 {
			return nil
		}
		a := old.clone()
		t := a.Task(owner.Task)
		if t == nil && c.Service {
			t = &a.Tasks[0]
		}
		if t == nil || !t.grant(c) {
			return nil
		}
		return a
	})
}

// Holder returns the task that was given the token. service is set if it was
// for a service, not for the task's templates.
func (r *Registry) Holder(kind structs.Kind, token string) (owner servicecache.Owner, service, ok bool) {
	hash := NewCredential(kind, token).Hash
	r.mu.RLock()
	defer r.mu.RUnlock()
	h, ok := r.holders[hash]
	return h.owner, h.service, ok
}

func (t *Task) grant(c Credential) (isNew bool) {
	if slices.Contains(t.Credentials, c) {
		return false
	}
	kept, room := []Credential{c}, keptPerKind-1
	if c.Service {
		room = keptServices - 1
	}
	for _, old := range t.Credentials {
		if old.Kind == c.Kind && old.Service == c.Service {
			if room--; room < 0 {
				continue
			}
		}
		kept = append(kept, old)
	}
	t.Credentials = kept
	return true
}
