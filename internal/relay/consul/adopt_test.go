package consul

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/test/node"
)

// writeToken does what Nomad does for a task with a Consul identity.
func (r *rig) writeToken(allocID, token string) {
	dir := filepath.Join(r.AllocDir, allocID, "app", "secrets")
	must.NoError(r.t, os.MkdirAll(dir, 0o700))
	must.NoError(r.t, os.WriteFile(filepath.Join(dir, "consul_token"), []byte(token), 0o600))
}

func (r *rig) learn(allocID string, logins ...string) servicecache.Owner {
	r.Tasks.Learn(&allocrunner.Alloc{ID: allocID, ConsulLogins: logins, Tasks: []allocrunner.Task{{Name: "app", Templates: templates.Use{Opaque: true}, Progress: node.Running}}})
	return servicecache.Owner{AllocID: allocID, Task: "app"}
}

func (r *rig) answersOf(owner servicecache.Owner) (count int) {
	r.Cache.Each(owner, func(servicecache.Entry) { count++ })
	return count
}

func TestATokenFromBeforeHoldoverIsTiedToItsTask(t *testing.T) {
	r := newRig(t, fakeConsul())
	const id = "0b565068-cb67-28e6-c840-f39b8bc883a6"
	r.writeToken(id, "kept")
	r.Restart()
	r.start()
	must.Eq(t, []string{id}, r.Tasks.Strangers())

	time.AfterFunc(100*time.Millisecond, func() { r.learn(id, "default") })
	r.mustRead(read, "kept", http.StatusOK)
	must.Eq(t, 1, r.answersOf(servicecache.Owner{AllocID: id, Task: "app"}))
	must.Eq(t, 0, r.answersOf(shared))
}

func TestATokenFileCountsOnlyWhereALoginIsMissing(t *testing.T) {
	r := newRig(t, fakeConsul())
	r.learn("no-identity")
	r.learn("placeholder", "default")
	r.learn("other-cluster", "east")
	r.learn("alloc", "default")
	r.given[jwt(appClaims, "real")] = true
	r.login(jwt(appClaims, "real"))
	for id, token := range map[string]string{"no-identity": "a", "placeholder": NoToken, "other-cluster": "b", "alloc": "c"} {
		r.writeToken(id, token)
		r.mustRead(read, token, http.StatusOK)
	}
	must.Eq(t, 4, r.answersOf(shared))
}
