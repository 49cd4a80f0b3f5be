package adopt

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/claims"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	// moment is how long a call waits for the servers to name the strangers. A
	// restored task asks for its data at once, and for some of it never again.
	moment = 5 * time.Second
	// grace lets the servers catch up when they come back with Vault.
	grace = 3 * time.Second
	// maxTokenFile is far above any token. A task can write to its own directory.
	maxTokenFile = 64 << 10
)

// lookUp returns the task that holds a token. If that may be a stranger's, it
// returns an owner with no task, and so with no answers: the most it can get is
// a wait.
type lookUp func() (_ servicecache.Owner, known bool)

// NomadHolder returns the task whose default identity a token is.
func (a *Adopter) NomadHolder(ctx context.Context, token string) (_ servicecache.Owner, known bool) {
	return a.settle(ctx, func() (servicecache.Owner, bool) {
		// In the other order, a task that is adopted in between would be in neither.
		strangers := a.tasks.Strangers()
		if owner, _, ok := a.tasks.Holder(structs.KindNomad, token); ok {
			return owner, true
		}
		claimed := claims.Read(token).AllocID
		return servicecache.Owner{AllocID: claimed}, slices.Contains(strangers, claimed)
	})
}

// Tokens keeps the tasks' tokens of one Vault cluster.
type Tokens interface {
	Cluster() string
	Keeps(servicecache.Owner) bool
	// Adopt records a token whose login we did not see.
	Adopt(owner servicecache.Owner, token string)
}

// VaultHolder returns the task that holds a Vault token.
func (a *Adopter) VaultHolder(ctx context.Context, tokens Tokens, token string) (_ servicecache.Owner, known bool) {
	return a.settle(ctx, a.vaultToken(tokens, token))
}

// AwaitVaultHolder is VaultHolder, but waits through an outage of Vault for a
// stranger's name. In the gate its query would keep the owner with no task: a
// preflight would then fail when the servers return first, or go unstored.
func (a *Adopter) AwaitVaultHolder(ctx context.Context, vault *upstream.Monitor, tokens Tokens, token string) (_ servicecache.Owner, known bool) {
	look := a.vaultToken(tokens, token)
	owner, known := a.settle(ctx, look)
	if !known || owner.Task != "" || !a.tasks.Protects(servicecache.Owner{}) || !vault.Settled(ctx).Down() {
		return owner, known
	}
	for {
		changed, view := a.tasks.Changed(), vault.View()
		if owner, known = look(); !known || owner.Task != "" {
			return owner, known
		}
		left := wait.Forever
		if !view.Down() {
			if left = grace - view.Age(); left <= 0 {
				return a.settle(ctx, look)
			}
		}
		if !wait.For(ctx, left, changed, view.Changed) {
			return owner, known
		}
	}
}

// settle looks up a holder, and gives the servers a moment to name a stranger.
func (a *Adopter) settle(ctx context.Context, look lookUp) (_ servicecache.Owner, known bool) {
	for began := time.Now(); ; {
		changed, view := a.tasks.Changed(), a.servers.View()
		owner, known := look()
		left := moment - time.Since(began)
		if !known || owner.Task != "" || view.Down() || left <= 0 || !wait.For(ctx, left, changed, view.Changed) {
			return owner, known
		}
	}
}

// vaultToken finds a token from a login that we did not see, or whose record
// was lost, in the file where Nomad keeps it.
func (a *Adopter) vaultToken(tokens Tokens, token string) lookUp {
	return func() (servicecache.Owner, bool) {
		if token == "" {
			return servicecache.Owner{}, false
		}
		strangers := a.tasks.Strangers() // first, as in NomadHolder
		owner, _, known := a.tasks.Holder(structs.KindVault, token)
		if known && (tokens.Keeps(owner) || !a.tasks.Protects(owner)) {
			return owner, true
		}
		for _, alloc := range a.tasks.Allocs() {
			for _, t := range alloc.Tasks {
				if t.Vault != nil && t.Vault.Cluster == tokens.Cluster() && a.vaultTokenFile(alloc.ID, t.Name) == token {
					owner = servicecache.Owner{AllocID: alloc.ID, Task: t.Name}
					tokens.Adopt(owner, token)
					return owner, true
				}
			}
		}
		if !known && len(strangers) > 0 {
			return servicecache.Owner{AllocID: strangers[0]}, true
		}
		return owner, known
	}
}

func (a *Adopter) vaultTokenFile(allocID, task string) string {
	return tokenFile(filepath.Join(a.allocDir, allocID, task, "private", "vault_token"))
}

func tokenFile(path string) string {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxTokenFile {
		return ""
	}
	token, _ := os.ReadFile(path)
	return string(token)
}
