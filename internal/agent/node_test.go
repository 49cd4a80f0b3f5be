package agent

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/rundir"
	testnode "github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const templateRead = "/v1/kv/app?stale="

var everyUpstream = []string{"nomad/default", "consul/default", "vault/default"}

func TestAnAnswerIsServedAtTheSameAddressAfterARestartInAnOutage(t *testing.T) {
	r := newRig(t)
	consul := r.serve(servers.Consul())
	r.consul = consul.URL
	before := r.boot().addresses
	task := allocrunner.Task{Name: "app", Progress: testnode.Running}
	task.Templates.Add(`{{ key "app" }}`, "", "")
	r.tasks.Learn(&allocrunner.Alloc{ID: "a", Tasks: []allocrunner.Task{task}})
	status, live := r.get(before.Consul["default"], templateRead)
	must.Eq(t, http.StatusOK, status)

	r.stop()
	r.consul = r.serve(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })).URL
	must.Eq(t, before, r.boot().addresses)
	_, cached := r.get(before.Consul["default"], templateRead)
	must.Eq(t, live, cached)

	got := r.upstream(structs.KindConsul)
	must.Eq(t, structs.UpstreamDown, got.State)
	must.Eq(t, 1, got.StaleAnswers)
	must.Eq(t, r.consul, got.Address)
	must.Eq(t, "http://"+before.Consul["default"], got.Listen)
	must.Positive(t, got.BytesSent)
	r.await("the outage in the journal", func() bool { return strings.Contains(fmt.Sprint(r.History()), "consul") })
}

func TestVaultAndAConsulOnASocketAreRelayedOnPrivateSockets(t *testing.T) {
	r := newRig(t)
	r.serveSocket("consul.sock", servers.Consul())
	r.consul = "unix://" + r.path("consul.sock")
	must.NoError(t, os.MkdirAll(rundir.Home(r.path("data")), 0o700))
	r.write("data/holdover/vault.sock", "left by an agent that was killed")
	r.boot()
	for socket, path := range map[string]string{r.addresses.Consul["default"]: "/v1/status/leader", r.addresses.Vault["default"]: "/v1/sys/health"} {
		info, err := os.Stat(socket)
		must.NoError(t, err)
		must.Eq(t, os.ModeSocket|0o600, info.Mode())
		status, _ := r.get(socket, path)
		must.Eq(t, http.StatusOK, status)
	}
	must.Eq(t, "unix://"+r.addresses.Vault["default"], r.upstream(structs.KindVault).Listen)
}

func TestAPortThatIsTakenIsReplacedForGoodWithAWarning(t *testing.T) {
	r := newRig(t)
	first := r.boot().addresses.RPC
	r.stop()
	must.StrNotContains(t, r.logs(), "port is taken")
	taken, err := net.Listen("tcp", first)
	must.NoError(t, err)
	second := r.boot().addresses.RPC
	must.NoError(t, taken.Close())
	must.NotEq(t, first, second)
	must.StrContains(t, r.logs(), "port is taken")
	must.Eq(t, second, r.boot().addresses.RPC)
}

func TestAnUpstreamThatIsLeftAloneHasNoRelayAndLosesItsAnswers(t *testing.T) {
	for kind, setting := range map[structs.Kind]string{structs.KindConsul: "stale_consul", structs.KindVault: "stale_vault"} {
		r := newRig(t).boot()
		r.place("a", nil, everyUpstream...)
		r.settings += "\n" + setting + " = false"
		r.boot()
		must.Eq(t, structs.Upstream{}, r.upstream(kind))
		must.Eq(t, 1, len(r.addresses.Consul)+len(r.addresses.Vault))
		must.Eq(t, 2, r.Status().Cache.Entries)
		for _, e := range r.cache.All() {
			must.NotEq(t, string(kind)+"/default", e.Key.Upstream)
		}
	}
}

func TestASecondAgentOnADataDirectoryIsRefused(t *testing.T) {
	_, err := newRig(t).boot().tryOpen()
	must.ErrorContains(t, err, "another Holdover is already running")
}

func TestWithAKeyThatIsUnusableTheNodeRunsAndNoLaterOneTrustsItsFiles(t *testing.T) {
	r := newRig(t)
	r.settings += fmt.Sprintf("\nstale_key_file = %q", r.write("key", strings.Repeat("k", 32)))
	r.boot().place("a", nil, everyUpstream...)
	must.True(t, r.Status().Cache.Durable)
	must.StrNotContains(t, r.warnings(), r.path("key"))

	r.write("key", "short")
	must.False(t, r.boot().Status().Cache.Durable)
	must.StrContains(t, r.warnings(), r.path("key"))

	r.write("key", strings.Repeat("k", 32))
	must.Eq(t, 0, r.boot().Status().Cache.Entries)
}

func TestSocketsGoElsewhereIfTheirHomeCannotTakeThem(t *testing.T) {
	for name, durable := range map[string]bool{strings.Repeat("long", 20): true, "blocked": false} {
		r := newRig(t)
		r.dir = r.path(name)
		must.NoError(t, os.MkdirAll(r.path("data"), 0o700))
		if !durable {
			r.write("data/holdover", "a file")
		}
		spare := rundir.Spare(r.path("data"))
		must.Eq(t, spare, filepath.Dir(r.boot().addresses.Vault["default"]))
		must.Eq(t, durable, r.Status().Cache.Durable)
		_, err := r.derive(r.config)
		must.NoError(t, err)
		r.stop()
		must.DirNotExists(t, spare)
	}
}

func TestAHungDiskIsGivenUpOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung := make(chan error)
		defer close(hung)
		must.ErrorIs(t, rundir.Bounded(func() error { return <-hung }), rundir.ErrHung)
		must.ErrorIs(t, rundir.Bounded(func() error { return os.ErrInvalid }), os.ErrInvalid)
	})
}

// A short interval shows as a short patience.
func TestTheShortestLimitSetsThePaceOfProbes(t *testing.T) {
	r := newRig(t).boot()
	patience := func(want time.Duration) {
		t.Helper()
		r.await(want.String(), func() bool { return r.upstreams[2].View().Patience() == want })
	}
	r.place("off", map[string]string{structs.MetaStaleOK: "false", structs.MetaStaleLimit: "1s"})
	r.place("unlimited", map[string]string{structs.MetaStaleLimit: "0"})
	r.place("short", map[string]string{structs.MetaStaleLimit: "30s"})
	patience(2500 * time.Millisecond)
	r.tasks.End("short", false)
	patience(3 * time.Second)

	r.settings += "\nstale_limit = \"24s\""
	r.boot()
	patience(2 * time.Second)
}

func TestOperatorsSeePurgeAndDrillThroughTheSocket(t *testing.T) {
	r := newRig(t).open()
	must.NoError(t, r.serveOperators(""))
	r.start()
	r.started = true
	ctx, client, a, b := t.Context(), api.NewClient(r.path("data")), servers.AllocID(1), servers.AllocID(2)
	r.place(a, nil, everyUpstream...)
	r.place(b, nil, "vault/default")
	all := r.Allocations("")
	must.SliceLen(t, 2, all)
	must.Eq(t, b, all[1].Tasks[0].AllocID)
	must.SliceLen(t, 1, r.Allocations(b))

	var picked []bool
	r.tasks.OnForget(func(id string, why allocrunner.Why) {
		if why == allocrunner.Purged {
			picked = append(picked, allocrunner.Picks(id, a), allocrunner.Picks(id, b))
		}
	})
	for _, step := range []struct {
		allocID string
		want    int
	}{{a, 3}, {"", 1}} {
		dropped, durable := r.Purge(step.allocID)
		must.Eq(t, step.want, dropped)
		must.True(t, durable)
	}
	must.Eq(t, []bool{true, false, true, true}, picked)

	_, err := client.Drill(ctx, structs.KindVault, "other", time.Minute)
	must.ErrorContains(t, err, `no upstream "vault:other"`)
	status, err := client.Drill(ctx, structs.KindVault, "", time.Minute)
	must.NoError(t, err)
	must.SliceLen(t, 2, status.Tasks)
	must.SliceLen(t, 3, status.Upstreams)
	for _, u := range status.Upstreams {
		must.Eq(t, u.Kind == structs.KindVault, !u.DrillUntil.IsZero())
	}
}

func TestAMetricsAddressThatIsTakenIsNamed(t *testing.T) {
	r := newRig(t).open()
	must.ErrorContains(t, r.serveOperators(r.servers), "cannot use -metrics-address")
}

func TestMetricsAreServedOnTheirAddress(t *testing.T) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	r := newRig(t).open()
	must.NoError(t, free.Close())
	must.NoError(t, r.serveOperators(free.Addr().String()))
	r.start()
	r.started = true
	_, body := r.get(free.Addr().String(), "/metrics")
	must.StrContains(t, body, "holdover_")
}

func TestADrillByNameOrOfEverythingCutsEveryUpstream(t *testing.T) {
	for _, name := range []string{"", "default"} {
		r := newRig(t).open()
		must.NoError(t, r.Drill("", name, time.Minute))
		for _, u := range r.upstreams {
			must.True(t, u.View().Drilling())
			must.SliceLen(t, 3, u.Peers)
		}
	}
}

func TestACacheThatIsDamagedIsReported(t *testing.T) {
	r := newRig(t).boot()
	must.Eq(t, "", r.warnings())
	r.stop()
	r.write("data/holdover/cache.db", strings.Repeat("damage", 10_000))
	must.StrContains(t, r.boot().warnings(), "cache.db")
}

func TestACAThatCannotBeReadStopsTheStartAndIsNamed(t *testing.T) {
	for title, secure := range map[string]func(r *rig, ca string){
		"Consul": func(r *rig, ca string) {
			r.consul, r.consulBlock = strings.Replace(r.consul, "http", "https", 1), "ssl = true\nclient_auto_join = false\n"+ca
		},
		"Vault": func(r *rig, ca string) { r.vault, r.vaultBlock = strings.Replace(r.vault, "http", "https", 1), ca },
	} {
		r := newRig(t)
		secure(r, fmt.Sprintf("ca_file = %q", r.write("ca.pem", "half written")))
		_, err := r.tryOpen()
		must.ErrorContains(t, err, "TLS for "+title)
		r.consul, r.vault, r.consulBlock, r.vaultBlock = strings.Replace(r.consul, "https", "http", 1), strings.Replace(r.vault, "https", "http", 1), "", ""
		r.boot() // the lock is free
	}
}

func TestHousekeepingSavesTheClock(t *testing.T) {
	r := newRig(t)
	synctest.Test(t, func(t *testing.T) {
		defer r.stop()
		r.open()
		// The system's clock does not follow simulated time.
		file := durable.Open(durable.Options{})
		r.clock = testnode.Clock(file, time.Now)
		began := r.clock.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 150*time.Second)
		defer cancel()
		r.housekeep(ctx)

		// After a boot with no clock, the present is a fixed time after the last checkpoint.
		reboot := func(id string) clock.Instant {
			return clock.Open(file, clock.Source{BootID: id, Uptime: func() time.Duration { return 0 }, Wall: func() time.Time { return time.Unix(0, 0) }}).Now()
		}
		first := reboot("1")
		must.Eq(t, 2*clock.CheckpointEvery, first.Sub(began)-reboot("2").Sub(first))
	})
}
