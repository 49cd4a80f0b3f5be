package command

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestStatusExitCodeHoldsInEveryFormat(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*structs.Status)
		code   int
	}{
		"fresh":      {func(*structs.Status) {}, 0},
		"warning":    {func(s *structs.Status) { s.Warnings = []structs.Warning{{Message: "m"}} }, 0},
		"down":       {func(s *structs.Status) { s.Upstreams[1].State = structs.UpstreamDown }, 2},
		"recovering": {func(s *structs.Status) { s.Upstreams[1].State = structs.UpstreamRecovering }, 2},
		"stale":      {func(s *structs.Status) { s.Tasks[1].State = structs.StateStale }, 2},
		"denied":     {func(s *structs.Status) { s.Tasks[1].State = structs.StateDenied }, 2},
	} {
		node := newFakeNode()
		c.change(&node.status)
		for _, format := range []string{"-verbose", "-json", "-t={{.Version}}"} {
			must.Eq(t, c.code, node.run("status", format).code, must.Sprint(name, format))
		}
	}
}

func TestStatusPutsTheWorstFirstAndWarnsLast(t *testing.T) {
	node := newFakeNode()
	stale, blocked := &node.status.Tasks[0], &node.status.Tasks[1]
	stale.State, stale.AgeSeconds, stale.RemainingSeconds = structs.StateStale, 93, new(int64(7200))
	blocked.State, blocked.Reason = structs.StateBlocked, "Vault is down"
	node.status.Cache.Durable = false
	node.status.Warnings = []structs.Warning{
		{Code: "no-lost-after", Message: "no lost_after", Remedy: "Add it.", AllocID: apiAlloc},
		{Code: "not-durable", Message: "disk full", Remedy: "Free it."},
		{Code: "no-lost-after", Message: "no lost_after", Remedy: "Add it.", AllocID: webAlloc},
		{Code: "not-durable", Message: "disk full", Remedy: "Free it."},
	}

	must.Eq(t, `Version = 1.2.3
Tasks   = 1 blocked, 1 stale
Cache   = 3 answers, 2.0 KiB
Durable = false (an agent restart may lose answers)

Upstreams
Upstream  State  Since  Address         Cause
nomad     up     -      127.0.0.1:4647  -
vault     up     -      127.0.0.1:8200  -

Tasks
Alloc ID  Job ID  Task  State    Age    Time Left  Protected  Credential Left
ab110000  web     app   blocked  -      -          true       -
ab220000  api     app   stale    1m33s  2h         true       -

Warnings
WARNING (no-lost-after): allocation ab220000: no lost_after
WARNING (no-lost-after): allocation ab110000: no lost_after
  Remedy: Add it.
WARNING (not-durable): disk full
  Remedy: Free it.
`, node.run("status").stdout)
	must.StrContains(t, node.run("status", "-verbose").stdout, webAlloc)
}

func TestTimeLeftRunsToTheFirstLossAndNamesIt(t *testing.T) {
	for cause, want := range map[structs.Cause]string{structs.CauseLease: "1m (lease)", structs.CauseStaleLimit: "1m"} {
		node := newFakeNode()
		task := &node.status.Tasks[0]
		task.State, task.AgeSeconds, task.RemainingSeconds = structs.StateStale, 93, new(int64(7200))
		task.TimeLeftSeconds, task.TimeLeftCause, task.CredentialSeconds = new(int64(60)), cause, new(int64(180))
		hasLine(t, node.run("status").stdout, "ab220000 api app stale 1m33s "+want+" true 3m")
	}
}

func TestVerboseStatusShowsWhatEachLinkCosts(t *testing.T) {
	for want, link := range map[string]structs.Upstream{
		"0 B 1023 B -":         {BytesReceived: 1023},
		"1.5 KiB 3.0 MiB <1ms": {BytesSent: 1536, BytesReceived: 3 << 20, RoundTripSeconds: 0.0002},
		"5.0 GiB 1.0 KiB 42ms": {BytesSent: 5 << 30, BytesReceived: 1024, RoundTripSeconds: 0.0417},
		"1.0 MiB 1.0 GiB 2.8s": {BytesSent: 1 << 20, BytesReceived: 1 << 30, RoundTripSeconds: 2.8},
	} {
		link.Kind, link.State, link.Address, link.Listen = structs.KindVault, structs.UpstreamUp, "there", "here"
		node := newFakeNode()
		node.status.Upstreams = []structs.Upstream{link}
		got := node.run("status", "-verbose").stdout
		hasLine(t, got, "Upstream State Since Address Relay Stale Answers Sent Received Round Trip Cause")
		hasLine(t, got, "vault up - there here 0 "+want+" -")
		must.Eq(t, link.RoundTripSeconds > 0, strings.Contains(node.run("status", "-json").stdout, "RoundTripSeconds"))
	}
}

func TestAllocStatusShowsAgeAndRealExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode()
		node.queries = []structs.Query{
			{Kind: structs.KindNomad, Query: `nomadVar "app"`, State: structs.StateFresh},
			{Kind: structs.KindConsul, Query: `key "a"`, State: structs.StateExpired, AgeSeconds: 3660, Shared: true},
			{Kind: structs.KindVault, Name: "pki", Query: `secret "db"`, State: structs.StateStale, AgeSeconds: 10,
				RemainingSeconds: new(int64(50)), ExpiresAt: time.Now().Add(5 * time.Minute)},
			{Kind: structs.KindVault, Query: "token", State: structs.StateStale, AgeSeconds: 10, ExpiresAt: time.Now().Add(-time.Minute)},
		}
		got := node.run("alloc", "status", "ab1", "-no-color")
		must.Zero(t, got.code)
		hasLine(t, got.stdout, "Stale Limit = 72h")
		hasLine(t, got.stdout, `nomad nomadVar "app" fresh - - -`)
		hasLine(t, got.stdout, `consul key "a" (shared) expired 1h1m 0s -`)
		hasLine(t, got.stdout, `vault:pki secret "db" stale 10s 50s expires in 5m`)
		hasLine(t, got.stdout, `vault token stale 10s - EXPIRED 1m ago`)
	})
}

func TestOnlyAProtectedTaskHasNoLimit(t *testing.T) {
	node := newFakeNode()
	off, unlimited := &node.status.Tasks[0], &node.status.Tasks[1]
	off.State, off.AgeSeconds, off.Policy = structs.StateStale, 5, structs.Policy{}
	unlimited.State, unlimited.AgeSeconds, unlimited.Policy = structs.StateStale, 5, structs.Policy{StaleOK: true}
	got := node.run("status")
	hasLine(t, got.stdout, "ab220000 api app stale 5s - false")
	hasLine(t, got.stdout, "ab110000 web app stale 5s no limit true")
}

func TestAWrongIDListsTheCandidates(t *testing.T) {
	for prefix, advice := range map[string]string{"ab": "give more of the ID", "ff": "no allocation on this node"} {
		got := newFakeNode().run("alloc", "status", prefix)
		must.Eq(t, 1, got.code)
		must.Eq(t, "", got.stdout)
		must.StrContains(t, got.stderr, advice)
		hasLine(t, got.stderr, webAlloc+" default web main")
	}
}

func BenchmarkStatusOf500Tasks(b *testing.B) {
	node := newFakeNode()
	for i := range 498 {
		task := node.status.Tasks[0]
		task.AllocID = fmt.Sprintf("%08x", i)
		node.status.Tasks = append(node.status.Tasks, task)
	}
	for b.Loop() {
		must.True(b, strings.Contains(node.run("status").stdout, "500 fresh"))
	}
}

func TestADeniedTaskIsCountedFirst(t *testing.T) {
	node := newFakeNode()
	node.status.Tasks[0].State = structs.StateBlocked
	node.status.Tasks[1].State, node.status.Tasks[1].Reason = structs.StateDenied, "permission denied"
	out := node.run("status").stdout
	must.StrContains(t, out, "1 denied, 1 blocked")
}
