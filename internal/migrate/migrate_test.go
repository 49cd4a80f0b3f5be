package migrate

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/relay/consul"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/test/node"
)

func newStore(t *testing.T) (Store, *node.Node) {
	n := node.New(t, policy.Policy{StaleOK: true})
	return Store{File: n.File, Cache: n.Cache, Tasks: n.Tasks, Config: &nomadconfig.Config{
		AllocDir: n.AllocDir, VaultDefaultLease: time.Minute,
		Vaults: []nomadconfig.Vault{{Name: "default"}}, Consuls: []nomadconfig.Consul{{Name: "default"}},
	}}, n
}

func TestTheFlagsOfAnOldTokenBecomeItsPhase(t *testing.T) {
	for flags, want := range map[oldToken]tokens.Phase{
		{}:                              tokens.Live,
		{Untold: true}:                  tokens.Untold,
		{WaitingSince: 1}:               tokens.Waiting,
		{WaitingSince: 1, Missed: true}: tokens.Missed,
		{WaitingSince: 1, Untold: true}: tokens.Missed,
		{WaitingSince: 1, Missed: true, Dead: true}:                 tokens.Dead,
		{WaitingSince: 1, Missed: true, Dead: true, Stranded: true}: tokens.Dead,
	} {
		s, _ := newStore(t)
		flags.Value, flags.Login = "token", "red\nauth/jwt/login\nweb"
		old := durable.NewTable[oldToken](s.File, durable.OldVaultTokens.Of("default"))
		old.Set("row", flags)
		for range 2 {
			Records(s)
			got, _ := durable.NewTable[tokens.Token](s.File, durable.VaultTokens.Of("default")).Get("row")
			must.Eq(t, want, got.Phase)
			must.Eq(t, "token", got.Value)
			must.Eq(t, flags.WaitingSince, got.WaitingSince)
			must.Eq(t, tokens.Login{Namespace: "red", Path: "auth/jwt/login", Role: "web"}, got.Login)
			must.MapEmpty(t, old.All())
		}
	}
}

func TestAnOldTokenThatWasPurgedLosesItsValue(t *testing.T) {
	token := oldToken{Value: "token", Purged: true}.token()
	must.True(t, token.Purged)
	must.Eq(t, "", token.Value)
}

func TestAnOldSecretIsPolledAtNomadsDefaultLease(t *testing.T) {
	s, _ := newStore(t)
	key := servicecache.Key{Owner: servicecache.Owner{AllocID: "alloc", Task: "app"}, Upstream: "vault/default"}
	s.Cache.Put(servicecache.Entry{Key: key})
	Records(s)
	got, _ := s.Cache.Get(key)
	must.Eq(t, time.Minute, got.Poll)
}

func TestAnAnswerThatWasTheNodesGoesWithItsToken(t *testing.T) {
	app := servicecache.Owner{AllocID: "alloc", Task: "app"}
	for _, c := range []struct{ call, function, arg, path, params string }{
		{`key "app"`, "key", "app", "/v1/kv/app", ""},
		{`key "app@east"`, "key", "app", "/v1/kv/app", "dc=east"},
		{`ls "app"`, "ls", "app", "/v1/kv/app", "recurse="},
		{`service "v1.web"`, "service", "v1.web", "/v1/health/service/web", "passing=1&tag=v1"},
	} {
		// This spells out how the first release named a query.
		name := func(owner servicecache.Owner, credential string) servicecache.Key {
			return servicecache.Key{Owner: owner, Upstream: "consul/default", Query: servicecache.Sum(credential, c.path, c.params, "", "")}
		}
		var shared servicecache.Owner
		for token, want := range map[string]servicecache.Key{
			"kept": name(app, ""), consul.NoToken: name(shared, "\n"), "another": name(shared, "another\n"),
		} {
			s, n := newStore(t)
			task := allocrunner.Task{Name: app.Task, Progress: node.Running}
			task.Templates.Add("{{ "+c.call+" }}", "", "")
			s.Tasks.Learn(&allocrunner.Alloc{ID: app.AllocID, ConsulLogins: []string{"default"}, Tasks: []allocrunner.Task{task}})
			secrets := filepath.Join(n.AllocDir, app.AllocID, app.Task, "secrets")
			must.NoError(t, os.MkdirAll(secrets, 0o700))
			must.NoError(t, os.WriteFile(filepath.Join(secrets, "consul_token"), []byte("kept"), 0o600))
			entry := servicecache.Entry{Key: name(shared, token+"\n"), Label: templates.Label(c.function, c.arg), Answer: servicecache.Answer{Body: []byte("one")}, StaleSince: 7}
			s.Cache.Put(entry)
			s.Cache.MarkStale(entry.Key, entry.StaleSince)

			Records(s)
			entry.Key = want
			must.Eq(t, []servicecache.Entry{entry}, s.Cache.All(), must.Sprint(c.call, " ", token))
		}
	}
}
