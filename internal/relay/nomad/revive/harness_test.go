package revive

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/durable/seal"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/workload"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	id    = "00000000-0000-0000-0000-000000000001"
	delay = 5 * time.Second
)

var dirs = []string{"alloc", "alloc/logs", "alloc/data", "alloc/tmp", "app", "app/local", "app/secrets"}

// machine is a Reviver, and a model of a client with one allocation.
type machine struct {
	*Reviver
	t       *testing.T
	servers upstream.View
	needs   workload.Workload
	lacks   []string

	stored     Holding
	runner     bool
	destroying int // steps left: the directory goes, and then the record
	starts     int

	unhealthy, withheld, reporting bool
	poststopWaits                  bool // which keeps the client from destroying the allocation
}

func (m *machine) Holds(string) (Holding, error) { return m.stored, nil }
func (m *machine) Healthy(string) bool           { return !m.unhealthy }
func (m *machine) MayRelist() bool               { return !m.withheld }

func (m *machine) Quietly(_ string, do func()) {
	if !m.reporting {
		do()
	}
}

// onMachine begins with the allocation running, and the servers just lost.
func onMachine(t *testing.T, test func(*testing.T, *machine)) {
	synctest.Test(t, func(t *testing.T) {
		sealer, err := seal.New(bytes.Repeat([]byte("k"), 32))
		must.NoError(t, err)
		log := hclog.NewNullLogger()
		file := durable.Open(durable.Options{Path: filepath.Join(t.TempDir(), "cache.db"), Sealer: sealer, Log: log})
		defer file.Close()

		m := &machine{t: t, stored: Tasks, runner: true, needs: workload.Workload{
			Tasks: []workload.Task{{Name: "app", Driver: "exec"}}, Identified: true,
			Reschedule: workload.Reschedule{Attempts: 2, Interval: time.Hour, Delay: delay},
		}}
		config := Config{
			Client: m, Servers: func() upstream.View { return m.servers }, Workloads: func(string) workload.Workload { return m.needs },
			Lacks:    func(string, allocrunner.Task) []string { return m.lacks },
			AllocDir: t.TempDir(), File: file, Clock: node.Clock(file, time.Now), Log: log,
		}
		config.Tasks = allocrunner.Open(file, config.AllocDir, policy.Policy{StaleOK: true, Reschedule: true, Limit: 72 * time.Hour}, log)
		m.Reviver = New(config)
		m.place(func(*allocrunner.Alloc) {})
		m.servers.State, m.servers.Healthy = structs.UpstreamDown, m.Clock.Now()
		for _, dir := range dirs {
			must.NoError(t, os.MkdirAll(m.path(dir), 0o755))
			must.NoError(t, os.WriteFile(m.path(dir+"/file"), []byte(dir), 0o600))
		}
		test(t, m)
	})
}

func (m *machine) path(within string) string { return filepath.Join(m.AllocDir, id, within) }

func (m *machine) place(edit func(*allocrunner.Alloc)) {
	a := &allocrunner.Alloc{ID: id, Tasks: []allocrunner.Task{{Name: "app", Progress: node.Running}}}
	edit(a)
	m.Tasks.Learn(a)
}

func (m *machine) report(state string, failed bool) {
	restarts := m.Tasks.Alloc(id).Tasks[0].Restarts
	m.Tasks.Report(id, map[string]allocrunner.Progress{"app": {Started: true, State: state, Failed: failed, Restarts: restarts}})
}

func (m *machine) fail() {
	m.stored = Failure
	m.report("dead", true)
}

// takeList is the client's answer to a list, which lacks nothing but what is omitted.
func (m *machine) takeList() {
	edits := m.Edits()
	omit := edits.Omit
	if len(edits.Update) > 0 {
		m.poststopWaits = m.Unwanted(id) == nil
		m.Fetched(edits.Update)
	}
	switch listed := !slices.Contains(omit, id); {
	case !listed && m.runner:
		m.runner, m.destroying = false, 2
	case listed && !m.runner && m.Offered(id) != "":
		must.Zero(m.t, m.destroying, must.Sprint("it was listed while it was being destroyed"))
		m.Fetched([]string{id})
		m.runner, m.stored = true, Body
	}
	m.Dropped(omit)
}

// work is one step of the client's own.
func (m *machine) work() {
	switch {
	case m.poststopWaits:
		return
	case m.destroying == 2:
		must.NoError(m.t, os.RemoveAll(m.path("")))
	case m.destroying == 1:
		m.stored = Nothing
	case m.runner && m.stored == Body:
		m.stored, m.starts = Tasks, m.starts+1
		m.report("running", false)
	}
	m.destroying = max(m.destroying-1, 0)
}

// restart is of both agents. The client restores only what it has a task of.
func (m *machine) restart() {
	if m.runner, m.destroying = m.stored >= Tasks, 0; !m.runner {
		m.stored = Nothing
	}
	m.Reviver = New(m.Config)
}

// pass runs both for a while, with no fault.
func (m *machine) pass(d time.Duration) {
	for range d / stepEvery {
		m.advance(m.t.Context())
		if m.WantsList() {
			m.takeList()
		}
		m.work()
		time.Sleep(stepEvery)
	}
}

// mustHaveAll checks that every directory still has its file, and that none is left aside.
func (m *machine) mustHaveAll() {
	m.t.Helper()
	for _, dir := range dirs {
		must.FileContains(m.t, m.path(dir+"/file"), dir)
	}
	entries, err := os.ReadDir(m.AllocDir)
	must.NoError(m.t, err)
	must.SliceLen(m.t, 1, entries)
}
