package allocs

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"go.etcd.io/bbolt"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/durable/seal"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/workload"
)

const limit = 72 * time.Hour

var first, second = servers.AllocID(1), servers.AllocID(2)

// machine has had a list with one allocation, and has then lost the servers.
type machine struct {
	*Replay
	t        *testing.T
	allocDir string
	spare    string
	forgot   bool // at the last boot
	servers  upstream.View
	presence *Presence
	needs    workload.Workload // of every allocation
}

func run(t *testing.T, test func(*testing.T, *machine)) {
	synctest.Test(t, func(t *testing.T) {
		log := hclog.NewNullLogger()
		sealer, err := seal.New(bytes.Repeat([]byte("k"), 32))
		must.NoError(t, err)
		file := durable.Open(durable.Options{Path: filepath.Join(t.TempDir(), "cache.db"), Sealer: sealer, Log: log})
		config := ReplayConfig{Enabled: true, Policy: policy.Policy{StaleOK: true, Limit: limit}, StateDir: t.TempDir(), Log: log, File: file}
		defer config.File.Close()
		config.Clock = node.Clock(config.File, time.Now)
		m := &machine{Replay: &Replay{ReplayConfig: config}, t: t, allocDir: t.TempDir(), spare: filepath.Join(t.TempDir(), "flag")}

		m.boot()
		m.place(first)
		m.Save(map[string]uint64{first: 10})
		m.servers.Healthy = config.Clock.Now()
		test(t, m)
	})
}

// boot starts Holdover, with no orderly end to the run before.
func (m *machine) boot() {
	m.Tasks = allocrunner.Open(m.File, m.allocDir, m.Policy, m.Log)
	m.Host = &Host{Tasks: m.Tasks, Workloads: func(string) workload.Workload { return m.needs }}
	m.Replay = NewReplay(m.ReplayConfig)
	m.forgot = false
	m.presence = NewPresence(PresenceConfig{File: m.File, StateDir: m.StateDir, SparePath: m.spare, Log: m.Log, Forget: func() {
		m.forgot = true
		m.Outdate()
	}})
	m.touch(time.Now())
}

// watch runs Holdover for a second, and ends it in order.
func (m *machine) watch() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	m.Run(ctx)
	m.presence.Run(ctx)
	m.touch(time.Now())
}

func (m *machine) place(id string) {
	must.NoError(m.t, os.Mkdir(filepath.Join(m.allocDir, id), 0o700))
	m.nomadWrites(id, "running", "Started")
}

func (m *machine) nomadWrites(id, state, event string) {
	m.nomad(func(tx *bbolt.Tx) error {
		bucket, _ := tx.CreateBucketIfNotExists([]byte("allocations"))
		bucket, _ = bucket.CreateBucketIfNotExists([]byte(id))
		bucket, _ = bucket.CreateBucketIfNotExists([]byte("task-app"))
		return bucket.Put([]byte("task_state"), rpcwire.Map{
			"State": rpcwire.Text(state), "StartedAt": rpcwire.Time(time.Now()),
			"Events": rpcwire.Array(rpcwire.Map{"Type": rpcwire.Text(event)}.Value()),
		}.Value())
	})
}

// nomad makes one of Nomad's transactions.
func (m *machine) nomad(change func(*bbolt.Tx) error) {
	must.NoError(m.t, m.state.update(change))
	m.touch(time.Now())
}

func (m *machine) touch(at time.Time) { must.NoError(m.t, os.Chtimes(string(m.state), at, at)) }

func (m *machine) mustReplay(ids ...string) {
	m.t.Helper()
	list := m.List(m.servers)
	must.Eq(m.t, "", m.Withheld())
	var got []string
	for id := range list.Get("Allocs").Fields() {
		got = append(got, id)
	}
	slices.Sort(got)
	must.Eq(m.t, ids, got)
}

func (m *machine) mustWithhold(why string) {
	m.t.Helper()
	must.Nil(m.t, m.List(m.servers))
	must.StrContains(m.t, m.Withheld(), why)
}

func TestRebootsForDaysDoNotExtendTheLimit(t *testing.T) {
	run(t, func(t *testing.T, m *machine) {
		for range limit / time.Hour {
			time.Sleep(time.Hour)
			m.boot()
			m.mustReplay(first)
		}
		time.Sleep(time.Second)
		m.boot()
		m.mustWithhold("past stale_limit")
	})
}

func TestARunWithoutHoldoverEndsReplaysUntilTheNextRealList(t *testing.T) {
	for gap, orderly := range map[time.Duration]bool{time.Millisecond: true, unsure + time.Second: false} {
		run(t, func(t *testing.T, m *machine) {
			written := time.Now()
			if orderly {
				m.watch()
				m.stockStarts()
			}
			m.nomadWrites(first, "dead", "Killed")
			m.touch(written.Add(gap))
			m.boot()
			m.mustWithhold("without Holdover")
			m.watch()
			m.boot()
			m.mustWithhold("without Holdover")

			m.Save(map[string]uint64{first: 11})
			m.boot()
			m.mustReplay(first)
		})
	}
}

func TestAListThatLacksAnAllocationIsNeverReplayed(t *testing.T) {
	run(t, func(t *testing.T, m *machine) {
		m.place(second) // so soon that it passes for Holdover's own run
		m.boot()
		m.mustWithhold("lacks allocation " + second[:8])
		must.NoError(t, os.RemoveAll(m.allocDir))
		m.mustWithhold("cannot be read")
	})
}

func TestADirectoryThatNomadLeftBehindDoesNotPreventAReplay(t *testing.T) {
	run(t, func(t *testing.T, m *machine) {
		m.place(second)
		m.Save(map[string]uint64{first: 11})
		m.boot()
		m.mustReplay(first)
	})
}

// The file's time is not synced, so a power cut can also set it back.
func TestAPowerCutJustAfterOneOfNomadsWritesDoesNotPreventAReplay(t *testing.T) {
	for _, setBack := range []time.Duration{0, time.Hour} {
		run(t, func(t *testing.T, m *machine) {
			time.Sleep(time.Minute)
			m.nomadWrites(first, "running", "Restarted")
			m.touch(time.Now().Add(-setBack))
			m.boot()
			m.mustReplay(first)
		})
	}
}

func TestTasksThatWaitForAListAreFoundInNomadsState(t *testing.T) {
	run(t, func(t *testing.T, m *machine) {
		m.Enabled = false
		m.boot()
		for _, id := range []string{first, second} {
			m.Tasks.Learn(&allocrunner.Alloc{ID: id, Tasks: []allocrunner.Task{{Name: "app", Progress: allocrunner.Progress{Started: true, State: "running"}}}})
		}
		m.mustWithhold("stale_reboot is not set")
		started := time.Now()
		m.nomadWrites(first, "pending", "Failed Restoring Task")
		m.nomadWrites(second, "pending", "Restarting")
		m.watch()
		must.Eq(t, allocrunner.Progress{Started: true, State: "pending", StartedAt: started.UnixNano()}, m.Tasks.Alloc(first).Task("app").Progress)
		must.False(t, m.MayRelist())
		must.Eq(t, "running", m.Tasks.Alloc(second).Task("app").State)

		// At its next start Nomad runs a pending task without waiting.
		m.nomadWrites(first, "running", "Started")
		m.watch()
		must.Eq(t, "running", m.Tasks.Alloc(first).Task("app").State)
	})
}

func TestADamagedStateIsOnlyAnError(t *testing.T) {
	run(t, func(t *testing.T, m *machine) {
		whole, err := os.ReadFile(string(m.state))
		must.NoError(t, err)
		head := whole[:2*os.Getpagesize()]
		for _, content := range [][]byte{nil, []byte("junk"), head, slices.Concat(head, make([]byte, len(whole)))} {
			state := stateFileIn(t.TempDir())
			must.NoError(t, os.WriteFile(string(state), content, 0o600))
			if tasks, err := state.progress(); len(content) > 0 {
				must.Error(t, err)
			} else {
				must.MapEmpty(t, tasks)
			}
		}
	})
}

func TestNoTaskIsReleasedBeforeItsDriverIsHealthy(t *testing.T) {
	docker := func(healthy bool) rpcwire.Value {
		return rpcwire.Map{"Drivers": rpcwire.Map{"docker": rpcwire.Map{"Healthy": rpcwire.Bool(healthy)}.Value()}.Value()}.Value()
	}
	for name, end := range map[string]func(*machine){
		"it comes":         func(m *machine) { m.Host.Registers(docker(true)) },
		"the wait is over": func(*machine) { time.Sleep(time.Second) },
		"its task has died": func(m *machine) {
			m.Tasks.Report(first, map[string]allocrunner.Progress{"app": {State: "dead"}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, m *machine) {
				m.needs.Tasks = []workload.Task{{Name: "app", Driver: "docker"}}
				m.Tasks.Learn(&allocrunner.Alloc{ID: first, Tasks: []allocrunner.Task{{Name: "app"}}})
				must.Nil(t, m.List(m.servers))

				m.Host.Registers(docker(false))
				time.Sleep(driverWait - time.Second)
				must.Nil(t, m.List(m.servers))
				must.StrContains(t, m.Withheld(), "the docker driver")

				end(m)
				must.NotNil(t, m.List(m.servers))
				must.Eq(t, "", m.Withheld())
			})
		})
	}
}

func TestATaskThatDiedAsksNothingUntilItsDriverIsHealthyOrTheWaitIsOver(t *testing.T) {
	owner := servicecache.Owner{AllocID: first, Task: "app"}
	healthy := rpcwire.Map{"Drivers": rpcwire.Map{"docker": rpcwire.Map{"Healthy": rpcwire.Bool(true)}.Value()}.Value()}.Value()
	for name, c := range map[string]struct {
		task    allocrunner.Task
		off     bool
		comesIn time.Duration
		want    time.Duration
	}{
		"it comes":             {task: allocrunner.Task{Fate: allocrunner.Died}, comesIn: time.Minute, want: time.Minute},
		"it does not":          {task: allocrunner.Task{Fate: allocrunner.Unconfirmed}, comesIn: time.Hour, want: driverWait},
		"the task lives":       {comesIn: time.Hour},
		"the task opted out":   {task: allocrunner.Task{Fate: allocrunner.Died, Meta: map[string]string{"holdover_stale_ok": "false"}}, comesIn: time.Hour},
		"without stale_reboot": {task: allocrunner.Task{Fate: allocrunner.Died}, off: true, comesIn: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, m *machine) {
				m.Enabled, m.needs.Tasks, c.task.Name = !c.off, []workload.Task{{Name: "app", Driver: "docker"}}, "app"
				m.Tasks.Learn(&allocrunner.Alloc{ID: first, Tasks: []allocrunner.Task{c.task}})
				defer time.AfterFunc(c.comesIn, func() { m.Host.Registers(healthy) }).Stop()
				began := time.Now()
				m.AwaitDriver(t.Context(), owner)
				must.Eq(t, c.want, time.Since(began))
			})
		})
	}
}
