package adopt

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// ConsulToken ties a token whose login we did not see to its task, if it has one.
// From 1.10.5 Nomad keeps its Consul tokens, and does not log in again at a start.
func (a *Adopter) ConsulToken(ctx context.Context, cluster, token string) {
	if token == "" {
		return
	}
	inFile := func(allocID, task string) bool {
		return ConsulTokenFile(a.allocDir, servicecache.Owner{AllocID: allocID, Task: task}) == token
	}
	a.settle(ctx, func() (servicecache.Owner, bool) {
		strangers := a.tasks.Strangers() // first, as in NomadHolder
		if _, _, known := a.tasks.Holder(structs.KindConsul, token); known {
			return servicecache.Owner{}, false
		}
		for _, alloc := range a.tasks.Allocs() {
			// A task can write that file, so it counts only where a login is missing.
			if !slices.Contains(alloc.ConsulLogins, cluster) {
				continue
			}
			for _, t := range alloc.Tasks {
				if t.Shares() && inFile(alloc.ID, t.Name) {
					owner := servicecache.Owner{AllocID: alloc.ID, Task: t.Name}
					a.tasks.Grant(owner, allocrunner.NewCredential(structs.KindConsul, token))
					return owner, true
				}
			}
		}
		return servicecache.Owner{}, slices.ContainsFunc(strangers, func(id string) bool {
			tasks, _ := os.ReadDir(filepath.Join(a.allocDir, id))
			return slices.ContainsFunc(tasks, func(task os.DirEntry) bool { return inFile(id, task.Name()) })
		})
	})
}

// ConsulTokenFile returns the token that Nomad has written for a task, if any.
func ConsulTokenFile(allocDir string, task servicecache.Owner) string {
	return tokenFile(filepath.Join(allocDir, task.AllocID, task.Task, "secrets", "consul_token"))
}
