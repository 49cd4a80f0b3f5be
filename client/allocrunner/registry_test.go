package allocrunner

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const id = "0b5c1a52-8a0e-4c53-9f0e-6a1d2c3b4a59"

var (
	app   = servicecache.Owner{AllocID: id, Task: "app"}
	label = servicecache.Label{Func: "key", Arg: "app"}
)

func open(file *durable.File, dir string) *Registry {
	return Open(file, dir, policy.Policy{StaleOK: true}, hclog.NewNullLogger())
}

func alloc(index uint64, meta map[string]string) *Alloc {
	identity := []Credential{NewCredential(structs.KindNomad, "jwt")}
	return &Alloc{ID: id, ModifyIndex: index, Tasks: []Task{{Name: "app", Meta: meta, Credentials: identity}, {Name: "late"}}}
}

func holds(r *Registry, kind structs.Kind, token string) bool {
	owner, _, ok := r.Holder(kind, token)
	return ok && owner == app
}

func TestWhatATaskHasEarnedOutlivesUpdatesAndRestarts(t *testing.T) {
	file, dir := durable.Open(durable.Options{}), t.TempDir()
	r := open(file, dir)
	r.Learn(alloc(1, nil))
	must.False(t, r.Standing(app, label).Started)
	r.Grant(app, NewCredential(structs.KindVault, "token"))
	r.Report(id, map[string]Progress{"app": {Started: true, State: "running"}})
	r.Report(id, map[string]Progress{"app": {State: "pending"}})
	r.Learn(alloc(2, nil))

	r = open(file, dir)
	must.True(t, r.Standing(app, label).Started)
	must.False(t, r.Standing(servicecache.Owner{AllocID: id, Task: "late"}, label).Started)
	must.True(t, holds(r, structs.KindNomad, "jwt") && holds(r, structs.KindVault, "token"))
	must.False(t, holds(r, structs.KindConsul, "token"))
}

func TestOnlyTheLastTwoTokensNameATask(t *testing.T) {
	r := open(durable.Open(durable.Options{}), t.TempDir())
	r.Learn(alloc(1, nil))
	for _, token := range []string{"one", "two", "three"} {
		r.Grant(app, NewCredential(structs.KindVault, token))
	}
	must.False(t, holds(r, structs.KindVault, "one"))
	must.True(t, holds(r, structs.KindVault, "two") && holds(r, structs.KindVault, "three") && holds(r, structs.KindNomad, "jwt"))
}

func TestAnOlderCopyChangesNothing(t *testing.T) {
	r := open(durable.Open(durable.Options{}), t.TempDir())
	r.Learn(alloc(2, map[string]string{structs.MetaStaleOK: "false"}))
	r.Learn(alloc(1, nil))
	must.False(t, r.Protects(app))

	r.End(id, false)
	r.Learn(alloc(3, nil))
	must.SliceEmpty(t, r.Allocs())
	must.False(t, holds(r, structs.KindNomad, "jwt"))
}

func TestAnUnknownDirectoryCouldBeAFirstRender(t *testing.T) {
	file, dir := durable.Open(durable.Options{}), t.TempDir()
	must.NoError(t, os.Mkdir(filepath.Join(dir, id), 0o700))
	must.NoError(t, os.Mkdir(filepath.Join(dir, "lost+found"), 0o700))
	r := open(file, dir)
	must.Eq(t, []string{id}, r.Strangers())
	must.Eq(t, query.Unknown, r.Standing(servicecache.Owner{}, label).Stage)

	// One that the servers do not list is a leftover, also after a restart.
	r.Assign(nil)
	r = open(file, dir)
	must.Eq(t, query.Running, r.Standing(servicecache.Owner{}, label).Stage)

	must.NoError(t, os.Remove(filepath.Join(dir, id)))
	r.Assign(nil)
	must.Nil(t, open(file, dir).Alloc(id))
}
