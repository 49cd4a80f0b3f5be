// Package adopt makes strangers known. A stranger is an allocation that has a
// directory on this node but no record, because it ran before Holdover did.
//
// The client has no reason to fetch such an allocation again, nor to sign or
// log in for it, so we ask the servers ourselves and read its tokens from
// Nomad's files. Until then its queries wait: they may be a running task's, and
// so must get no error, but there is nothing to serve.
package adopt

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const retryEvery = 2 * time.Second

// Adopter is safe for concurrent use.
type Adopter struct {
	tasks    *allocrunner.Registry
	servers  *upstream.Monitor
	allocDir string
	wanted   wait.Signal

	mu       sync.Mutex
	outdated map[string]bool
}

// New returns an Adopter for a client that keeps its allocations in allocDir.
func New(tasks *allocrunner.Registry, servers *upstream.Monitor, allocDir string) *Adopter {
	return &Adopter{tasks: tasks, servers: servers, allocDir: allocDir, outdated: map[string]bool{}}
}

// Step asks the servers one thing about an allocation, and reports whether it
// need not be asked again.
type Step func(ctx context.Context, allocID string) (done bool)

// Run adopts until ctx ends. describe records an allocation. sign gets its
// identities if there are none to replay. joined tells of the node's credentials.
func (a *Adopter) Run(ctx context.Context, describe, sign Step, joined wait.Source) {
	wait.Loop(ctx, retryEvery, func(ctx context.Context) bool {
		if a.servers.View().Down() {
			return true
		}
		done := true
		for _, id := range a.takeWanted() {
			if !describe(ctx, id) {
				a.want(id)
				done = false
			}
		}
		for _, alloc := range a.tasks.Allocs() {
			if alloc.Protected() && alloc.Started() {
				done = sign(ctx, alloc.ID) && done
			}
		}
		return done
	}, a.wanted.Next, a.tasks.Changed, a.servers.Changed, joined)
}

// Compare takes the servers' first list of this run, and has the allocations
// described again that may have changed while Nomad ran without us.
func (a *Adopter) Compare(listed map[string]uint64) {
	for _, alloc := range a.tasks.Allocs() {
		if listed[alloc.ID] > alloc.ModifyIndex || !alloc.Started() {
			a.want(alloc.ID)
		}
	}
	a.wanted.Broadcast()
}

// Wake has Run look again at what the allocations lack.
func (a *Adopter) Wake() { a.wanted.Broadcast() }

func (a *Adopter) want(id string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.outdated[id] = true
}

func (a *Adopter) takeWanted() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	ids := slices.AppendSeq(a.tasks.Strangers(), maps.Keys(a.outdated))
	clear(a.outdated)
	slices.Sort(ids)
	return slices.Compact(ids)
}
