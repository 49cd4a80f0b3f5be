package allocrunner

import (
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Alloc is an allocation on this node. Those that a Registry returns are
// shared, and must not be changed.
type Alloc struct {
	ID          string
	Namespace   string
	JobID       string
	Group       string
	ModifyIndex uint64

	LostAfter time.Duration
	StopAfter time.Duration

	ConsulLogins []string // the clusters that it logs in to before any task starts

	Stopping bool // the servers want it stopped
	Ended    bool // it has no tasks any more
	Failed   bool

	Tasks []Task
}

// Task is one task of an Alloc.
type Task struct {
	Name      string
	Meta      map[string]string // only the keys that override policy
	Templates templates.Use
	Vault     *Vault // nil without a vault block
	Poststop  bool   // it starts only when the others have ended
	Progress

	// Fate is what the last reboot or revival has left of it. Marked is set once its
	// private directory has the mark by which the next reboot is noticed.
	Fate   Fate `codec:",omitempty"`
	Marked bool `codec:",omitempty"`

	// Policy and Complaints follow from Meta and the node's settings.
	Policy     policy.Policy `codec:"-"`
	Complaints []string      `codec:"-"`

	Credentials []Credential
}

// Vault is a task's vault block.
type Vault struct {
	Cluster              string
	AllowTokenExpiration bool

	Role, Namespace, ChangeMode string `codec:"-"`
	// GivesToken says that the task's process is given the token.
	GivesToken bool `codec:"-"`
}

// Progress is what the Nomad client has said of a task.
type Progress struct {
	Started  bool // at least once
	State    string
	Failed   bool
	Restarts uint64
	// StartedAt is its last start in Unix nanoseconds, which a reboot changes
	// though Restarts stays. Problem is Nomad's reason why it does not run.
	StartedAt int64
	Problem   string
	// Starting says that its next process is about to start, and so would miss a change.
	Starting bool `codec:"-"`
}

// Credential is the hash of a token that names a task.
type Credential struct {
	Kind structs.Kind
	Hash servicecache.Digest
	// Service marks a Consul token of a service, which no template uses.
	Service bool
}

// Task returns the task of that name, or nil.
func (a *Alloc) Task(name string) *Task {
	if a == nil {
		return nil
	}
	if i := slices.IndexFunc(a.Tasks, func(t Task) bool { return t.Name == name }); i >= 0 {
		return &a.Tasks[i]
	}
	return nil
}

// Protected reports whether any of the allocation's tasks accepts stale data.
// What concerns a whole allocation, such as its identities, follows that.
func (a *Alloc) Protected() bool {
	return a != nil && slices.ContainsFunc(a.Tasks, func(t Task) bool { return t.Policy.StaleOK })
}

// Started reports whether any of the allocation's tasks has ever started.
func (a *Alloc) Started() bool {
	return a != nil && slices.ContainsFunc(a.Tasks, func(t Task) bool { return t.Started })
}

// Failing reports whether the allocation has failed, and the servers do not know.
// Once they do, it has ended.
func (a *Alloc) Failing() bool {
	return a != nil && slices.ContainsFunc(a.Tasks, func(t Task) bool { return t.Failed })
}

// Runs reports whether the task has a process, by the client's last word.
func (t *Task) Runs() bool { return t.State == "running" && t.Fate == Lives }

// Dead reports whether the task will not run again.
func (t *Task) Dead() bool { return t.State == "dead" }

// Shares reports whether the task's Consul queries, if it has any, carry no
// token of its own, and so belong to the node.
func (t *Task) Shares() bool { return !t.Dead() && !t.hasConsulToken() }

func (t *Task) hasConsulToken() bool {
	return slices.ContainsFunc(t.Credentials, func(c Credential) bool {
		return c.Kind == structs.KindConsul && !c.Service
	})
}

func (a *Alloc) clone() *Alloc {
	c := *a
	c.Tasks = slices.Clone(a.Tasks)
	return &c
}
