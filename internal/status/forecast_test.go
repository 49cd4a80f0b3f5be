package status_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/internal/test/statusrig"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const kv, login = `{{ secret "kv/app" }}`, `{{ secret "db/creds" }}`

// forecast returns each loss as "cause after", to the minute.
func forecast(t *testing.T, n *statusrig.Node, o status.Outage) (losses []string) {
	t.Helper()
	synctest.Wait()
	found, err := n.Forecast(o)
	must.NoError(t, err)
	for _, l := range found.Losses {
		text := fmt.Sprintf("%s %.0fm", l.Cause, float64(l.InSeconds)/60)
		if l.Minor {
			text += " minor"
		}
		losses = append(losses, text)
	}
	return losses
}

type noLogins struct{}

func (noLogins) CanLogIn(servicecache.Owner, string) bool { return false }

// placeWithToken places a task whose token has 20 minutes.
func placeWithToken(t *testing.T, n *statusrig.Node, template string, block allocrunner.Vault) servicecache.Owner {
	block.Cluster = "default"
	owner := n.Place("a", template, func(task *allocrunner.Task) { task.Vault = &block })
	keeper := tokens.New(tokens.Config{
		Monitor: n.Monitors[2], Gate: n.Gate, Tasks: n.Tasks, Cache: n.Cache, Identities: noLogins{}, Stopping: t.Context(), File: n.Base.File, Clock: n.Clock,
	})
	n.Keepers = map[string]*tokens.Keeper{"default": keeper}
	const ttl = 20 * time.Minute
	keeper.LoggedIn(owner, tokens.LoggedIn{Grant: tokens.Grant{Value: "token", TTL: ttl, Granted: ttl, Renewable: true, Expires: n.Clock.Now().Add(ttl)}})
	return owner
}

func storeLease(n *statusrig.Node, owner servicecache.Owner, ttl time.Duration) *statusrig.Query {
	return n.StoreAnswer(n.Query(owner, vault, "secret", "db/creds"), servicecache.Answer{Body: []byte("login"), Lease: "id", Poll: ttl, Expires: n.Clock.Now().Add(ttl)})
}

func TestATokensEndIsALossOnlyIfItCostsTheTaskSomething(t *testing.T) {
	for name, c := range map[string]struct {
		template string
		block    allocrunner.Vault
		kills    bool
		lease    time.Duration
		want     []string
		pages    bool
	}{
		"KV, no restart":     {template: kv, block: allocrunner.Vault{ChangeMode: "noop", GivesToken: true}},
		"KV, a signal":       {template: kv, block: allocrunner.Vault{ChangeMode: "signal", GivesToken: true}},
		"KV, a restart":      {template: kv, block: allocrunner.Vault{ChangeMode: "restart"}, want: []string{"token 20m minor"}},
		"KV, never replaced": {template: kv, block: allocrunner.Vault{ChangeMode: "restart", GivesToken: true}, kills: true, want: []string{"token 20m minor"}},
		"KV, never given":    {template: kv, block: allocrunner.Vault{ChangeMode: "restart"}, kills: true},
		"meant to end":       {template: kv, block: allocrunner.Vault{ChangeMode: "restart", AllowTokenExpiration: true}},
		"the process's":      {template: "text", block: allocrunner.Vault{ChangeMode: "noop", GivesToken: true}, want: []string{"token 20m"}, pages: true},
		"a shorter lease":    {template: login, lease: 10 * time.Minute, want: []string{"lease 10m", "token 20m"}, pages: true},
		"a longer lease":     {template: login, lease: 24 * time.Hour, want: []string{"lease 20m", "token 20m"}, pages: true},
	} {
		onNode(t, func(t *testing.T, n *statusrig.Node) {
			owner := placeWithToken(t, n, c.template, c.block)
			n.Keepers["default"].SetHabits(tokens.Habits{Kills: c.kills})
			if c.template == kv {
				n.Store(owner, vault, "secret", "kv/app")
			}
			if c.lease != 0 {
				storeLease(n, owner, c.lease)
			}
			must.Eq(t, c.want, forecast(t, n, status.Outage{Length: time.Hour, Kind: vault}), must.Sprint(name))
			must.Eq(t, c.pages, read(t, n, "a").CredentialSeconds != nil, must.Sprint(name))
		})
	}
}

func TestALossComesNearerInAnOutageAndThenStaysAtZero(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		storeLease(n, placeWithToken(t, n, login, allocrunner.Vault{}), 10*time.Minute)
		must.Nil(t, read(t, n, "a").TimeLeftSeconds)
		n.Cut(vault)
		time.Sleep(4 * time.Minute)
		must.Eq(t, []string{"lost_after 0m", "lease 6m", "token 16m", "stale_limit 56m"}, forecast(t, n, status.Outage{Length: time.Hour}))
		must.Between(t, 358, *read(t, n, "a").TimeLeftSeconds, 360)

		time.Sleep(10 * time.Minute)
		task := read(t, n, "a")
		must.Eq(t, [2]int64{}, [2]int64{*task.TimeLeftSeconds, *task.CredentialSeconds})
		must.Eq(t, `secret "db/creds"`, task.Credential)
		found, err := n.Forecast(status.Outage{Length: time.Minute, Kind: vault})
		must.NoError(t, err)
		must.Eq(t, `the lease of secret "db/creds" has ended`, found.Losses[0].Message)
	})
}

func TestAForecastFollowsTheSettings(t *testing.T) {
	const variable = `{{ nomadVar "app" }}`
	optOut := func(task *allocrunner.Task) { task.Meta = map[string]string{structs.MetaStaleOK: "false"} }
	for name, c := range map[string]struct {
		edit   func(*statusrig.Node, *allocrunner.Alloc)
		outage status.Outage
		want   []string
	}{
		"within every limit": {outage: status.Outage{Length: time.Hour}},
		"past them":          {outage: status.Outage{Length: 3 * time.Hour}, want: []string{"stale_limit 60m", "lost_after 120m"}},
		"another upstream":   {outage: status.Outage{Length: 3 * time.Hour, Kind: vault}},
		"stop_on_client_after": {
			edit:   func(_ *statusrig.Node, a *allocrunner.Alloc) { a.StopAfter = time.Minute },
			outage: status.Outage{Length: time.Hour}, want: []string{"stop_on_client_after 1m"},
		},
		"opted out": {
			edit:   func(_ *statusrig.Node, a *allocrunner.Alloc) { optOut(&a.Tasks[0]) },
			outage: status.Outage{Length: time.Hour}, want: []string{"unprotected 5m"},
		},
		"opted out, with endless retries": {
			edit:   func(n *statusrig.Node, a *allocrunner.Alloc) { optOut(&a.Tasks[0]); n.Retries[nomad] = policy.Retry{} },
			outage: status.Outage{Length: time.Hour},
		},
		"a power cut": {outage: status.Outage{Length: time.Hour, PowerCut: true}},
		"a power cut without stale_reboot": {
			edit:   func(n *statusrig.Node, _ *allocrunner.Alloc) { n.WouldWithhold = func() string { return "it is off" } },
			outage: status.Outage{Length: time.Hour, PowerCut: true}, want: []string{"reboot 0m"},
		},
		"a power cut with a bad disk": {
			edit:   func(n *statusrig.Node, _ *allocrunner.Alloc) { n.Durable = func() bool { return false } },
			outage: status.Outage{Length: time.Hour, PowerCut: true}, want: []string{"not_cached 0m"},
		},
		"no token check": {
			edit: func(n *statusrig.Node, _ *allocrunner.Alloc) {
				n.LacksTokenCheck = func(servicecache.Owner) bool { return true }
			},
			outage: status.Outage{Length: time.Hour}, want: []string{"not_cached 0m"},
		},
		"nothing signed": {
			edit:   func(n *statusrig.Node, _ *allocrunner.Alloc) { n.Signed = func(string) bool { return false } },
			outage: status.Outage{Length: time.Hour}, want: []string{"not_cached 0m"},
		},
	} {
		onNode(t, func(t *testing.T, n *statusrig.Node) {
			n.Store(n.Place("a", variable), nomad, "nomadVar", "app")
			a := *n.Tasks.Alloc("a")
			a.Tasks, a.LostAfter, a.ModifyIndex = []allocrunner.Task{a.Tasks[0]}, 2*time.Hour, 2
			if c.edit != nil {
				c.edit(n, &a)
			}
			n.Tasks.Learn(&a)
			must.Eq(t, c.want, forecast(t, n, c.outage), must.Sprint(name))
		})
	}
}

func TestAForecastOfAnUnknownUpstreamIsRefused(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		_, err := n.Forecast(status.Outage{Length: time.Hour, Kind: vault, Name: "pki"})
		must.EqError(t, err, "this node does not use vault:pki; it uses nomad, consul, vault")
	})
}

func TestADeniedTaskIsWarnedOfWithARemedy(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		q := n.Store(n.Place("a", kv), vault, "secret", "kv/app")
		q.Result = func() gate.Result { return gate.Result{Verdict: query.Denied, Cause: "HTTP 403"} }
		n.Ask(q)
		time.Sleep(time.Minute)
		task := read(t, n, "a")
		must.Eq(t, []string{"denied"}, warningCodes(task))
		must.StrContains(t, task.Warnings[0].Message, "HTTP 403")
		must.StrContains(t, task.Warnings[0].Remedy, "access back")
	})
}

func TestADeniedTaskIsNeverToldToRestartAndNearsNoLimit(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		n.Deny(n.Store(n.Place("a", kv), vault, "secret", "kv/app"))
		time.Sleep(time.Minute)
		tasks := []status.Task{read(t, n, "a")}
		n.WarnOfGaps(tasks)
		must.Eq(t, []string{"denied"}, warningCodes(tasks[0]))
		must.Nil(t, tasks[0].TimeLeftSeconds)
		must.Nil(t, tasks[0].RemainingSeconds)
		must.Nil(t, tasks[0].Queries[0].RemainingSeconds)

		found, err := n.Forecast(status.Outage{Length: time.Minute, Kind: vault})
		must.NoError(t, err)
		must.Len(t, 1, found.Losses)
		must.StrContains(t, found.Losses[0].Remedy, "access back")
	})
}

func TestATaskWithATokenAndNoTemplateHasNoStaleLimit(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		placeWithToken(t, n, "text", allocrunner.Vault{ChangeMode: "noop", GivesToken: true})
		n.Cut(vault)
		must.Eq(t, []string{"token 20m"}, forecast(t, n, status.Outage{Length: 3 * time.Hour, Kind: vault}))
		task := read(t, n, "a")
		must.Nil(t, task.RemainingSeconds)
		must.StrHasSuffix(t, "still running, but its Vault token is not being renewed", task.Reason)
	})
}

func TestAnOptedOutTaskIsSaidToFailOnlyIfItsRetriesEnd(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		n.Place("a", `{{ nomadVar "app" }}`, func(task *allocrunner.Task) { task.Meta = map[string]string{structs.MetaStaleOK: "false"} })
		n.Cut(nomad)
		must.StrHasSuffix(t, "it fails when Nomad's retries run out", read(t, n, "a").Reason)
		n.Retries[nomad] = policy.Retry{}
		must.StrHasSuffix(t, "but Nomad keeps retrying", read(t, n, "a").Reason)
	})
}
