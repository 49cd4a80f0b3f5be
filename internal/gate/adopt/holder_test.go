package adopt_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

type keeper map[servicecache.Owner]string

func (keeper) Cluster() string                                { return "default" }
func (k keeper) Keeps(owner servicecache.Owner) bool          { return k[owner] != "" }
func (k keeper) Adopt(owner servicecache.Owner, token string) { k[owner] = token }

// found is what a look-up gave, and how long it took.
type found struct {
	Owner servicecache.Owner
	Known bool
	After time.Duration
}

var (
	nameless = servicecache.Owner{AllocID: stranger}
	named    = servicecache.Owner{AllocID: stranger, Task: "app"}
	inVault  = allocrunner.Task{Progress: node.Running, Vault: &allocrunner.Vault{Cluster: "default"}}
)

// timed gives a look-up an hour.
func (r *rig) timed(look func(context.Context) (servicecache.Owner, bool)) (f found) {
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Hour)
	defer cancel()
	began := time.Now()
	f.Owner, f.Known = look(ctx)
	f.After = time.Since(began)
	return f
}

func (r *rig) nomadHolder(token string) found {
	return r.timed(func(ctx context.Context) (servicecache.Owner, bool) { return r.NomadHolder(ctx, token) })
}

func (r *rig) vaultHolder(token string) found {
	return r.timed(func(ctx context.Context) (servicecache.Owner, bool) { return r.VaultHolder(ctx, r.tokens, token) })
}

func (r *rig) awaitHolder(token string) found {
	return r.timed(func(ctx context.Context) (servicecache.Owner, bool) {
		return r.AwaitVaultHolder(ctx, r.vault.Monitor, r.tokens, token)
	})
}

func (r *rig) writeToken(token string) (path string) {
	path = filepath.Join(r.AllocDir, stranger, "app", "private", "vault_token")
	must.NoError(r.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must.NoError(r.t, os.WriteFile(path, []byte(token), 0o600))
	return path
}

func TestTheServersGetAMomentToNameAStranger(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		token, other := servers.JWT(stranger, time.Hour), servers.JWT("other", time.Hour)
		must.Eq(t, found{Owner: servicecache.Owner{AllocID: "other"}}, r.nomadHolder(other))
		must.Eq(t, found{nameless, true, 5 * time.Second}, r.nomadHolder(token))
		must.Eq(t, found{nameless, true, time.Second}, r.timed(func(ctx context.Context) (servicecache.Owner, bool) {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			return r.NomadHolder(ctx, token)
		}))

		r.cut(r.servers)
		must.Eq(t, found{nameless, true, 0}, r.nomadHolder(token))
		mend(r.servers)
		time.AfterFunc(time.Second, func() {
			r.AddTask(stranger, allocrunner.Task{Credentials: []allocrunner.Credential{allocrunner.NewCredential(structs.KindNomad, token)}})
		})
		must.Eq(t, found{named, true, time.Second}, r.nomadHolder(token))
	})
}

func TestAVaultTokenIsAdoptedOnlyFromItsTasksOwnPlainFile(t *testing.T) {
	long := strings.Repeat("x", 64<<10+1)
	for name, c := range map[string]struct {
		vault       *allocrunner.Vault
		file, token string
		link, known bool
	}{
		"its own":         {vault: inVault.Vault, file: "t", token: "t", known: true},
		"another token":   {vault: inVault.Vault, file: "t", token: "u"},
		"no token":        {vault: inVault.Vault},
		"no vault block":  {file: "t", token: "t"},
		"another cluster": {vault: &allocrunner.Vault{Cluster: "other"}, file: "t", token: "t"},
		"a link":          {vault: inVault.Vault, file: "t", token: "t", link: true},
		"too long":        {vault: inVault.Vault, file: long, token: long},
	} {
		scenario(t, on, func(t *testing.T, r *rig) {
			r.AddTask(stranger, allocrunner.Task{Vault: c.vault})
			must.False(t, r.vaultHolder(c.token).Known)
			if path := r.writeToken(c.file); c.link {
				must.NoError(t, os.Rename(path, path+".real"))
				must.NoError(t, os.Symlink(path+".real", path))
			}
			want, kept := found{}, keeper{}
			if c.known {
				want, kept = found{named, true, 0}, keeper{named: c.token}
			}
			must.Eq(t, want, r.vaultHolder(c.token), must.Sprint(name))
			must.Eq(t, kept, r.tokens, must.Sprint(name))
		})
	}
}

func TestAKnownTokenIsAdoptedOnlyIfItsRecordIsLostAndWanted(t *testing.T) {
	for name, c := range map[string]struct {
		meta          map[string]string
		before, after string
	}{
		"lost":      {nil, "", "token"},
		"kept":      {nil, "newer", "newer"},
		"opted out": {optedOut, "", ""},
	} {
		scenario(t, on, func(t *testing.T, r *rig) {
			task := inVault
			task.Meta = c.meta
			r.Tasks.Grant(r.AddTask(stranger, task), allocrunner.NewCredential(structs.KindVault, "token"))
			r.writeToken("token")
			r.tokens[named] = c.before
			must.Eq(t, found{named, true, 0}, r.vaultHolder("token"))
			must.Eq(t, c.after, r.tokens[named], must.Sprint(name))
		})
	}
}

func TestOnlyAnUnknownTokenInAnOutageOfVaultWaitsForAStrangersName(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut(r.servers)
		r.cut(r.vault)
		owner := r.AddTask("known", inVault)
		r.Tasks.Grant(owner, allocrunner.NewCredential(structs.KindVault, "known"))
		must.Eq(t, found{owner, true, 0}, r.awaitHolder("known"))
		must.Eq(t, found{}, r.awaitHolder(""))
		must.Eq(t, found{nameless, true, time.Hour}, r.awaitHolder("token"))
	})
	scenario(t, on, func(t *testing.T, r *rig) {
		r.vault = &node.Upstream{Monitor: r.Monitor(r.vault.ID)} // with no verdict yet
		owner := r.AddTask("known", inVault)
		r.Tasks.Grant(owner, allocrunner.NewCredential(structs.KindVault, "known"))
		must.Eq(t, found{owner, true, 0}, r.awaitHolder("known"))
		must.Eq(t, found{}, r.awaitHolder(""))
	})
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut(r.servers)
		must.Eq(t, found{nameless, true, 0}, r.awaitHolder("token"), must.Sprint("Vault is up"))
	})
	scenario(t, policy.Policy{}, func(t *testing.T, r *rig) {
		r.cut(r.servers)
		r.cut(r.vault)
		must.Eq(t, found{nameless, true, 0}, r.awaitHolder("token"), must.Sprint("the node is not protected"))
	})
}

func TestTheWaitForANameEndsWhenTheStrangerIsKnown(t *testing.T) {
	for file, want := range map[string]found{"token": {named, true, time.Minute}, "other": {After: time.Minute}} {
		scenario(t, on, func(t *testing.T, r *rig) {
			r.cut(r.vault)
			r.writeToken(file)
			time.AfterFunc(time.Minute, func() { r.AddTask(stranger, inVault) })
			must.Eq(t, want, r.awaitHolder("token"))
		})
	}
}

func TestTheWaitForANameEndsSoonAfterVaultIsBack(t *testing.T) {
	for serversDown, want := range map[bool]time.Duration{true: 3 * time.Second, false: 8 * time.Second} {
		scenario(t, on, func(t *testing.T, r *rig) {
			if r.cut(r.vault); serversDown {
				r.cut(r.servers)
			}
			time.AfterFunc(time.Minute, func() { r.vault.Fail(nil) })
			must.Eq(t, nameless, r.awaitHolder("token").Owner)
			must.True(t, r.vault.View().Recovering())
			must.Eq(t, want, r.vault.View().Age())
		})
	}
}
