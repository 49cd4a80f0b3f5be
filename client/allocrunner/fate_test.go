package allocrunner

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/privatedir"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/durable/seal"
	"github.com/nomad-holdover/holdover/internal/query"
)

// machine has the task app, which runs and has its mark.
type machine struct {
	*Registry
	file *durable.File
	dirs *privatedir.Dirs
}

func onMachine(t *testing.T, test func(*testing.T, *machine)) {
	synctest.Test(t, func(t *testing.T) {
		sealer, err := seal.New([]byte("a key for tests only"))
		must.NoError(t, err)
		m := &machine{file: durable.Open(durable.Options{}), dirs: &privatedir.Dirs{AllocDir: t.TempDir(), Sealer: sealer, Log: hclog.NewNullLogger()}}
		must.NoError(t, os.MkdirAll(filepath.Join(m.dirs.AllocDir, id, "app", "private"), 0o700))
		m.Registry = open(m.file, m.dirs.AllocDir)
		a := alloc(5, nil)
		a.Tasks[0].Templates.Add(`{{ key "app" }}`, "", "")
		m.Learn(a)
		m.runsSince(1)
		ctx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		m.MarkRunning(ctx, m.dirs)
		test(t, m)
	})
}

func (m *machine) runsSince(at int64) {
	m.Report(id, map[string]Progress{"app": {Started: true, State: "running", StartedAt: at}})
}

func (m *machine) restart(newBoot, restartsOffline bool) {
	if newBoot {
		m.dirs.BootID += "+"
	}
	m.Registry = open(m.file, m.dirs.AllocDir)
	m.NoteReboot(m.dirs, newBoot, restartsOffline)
}

// served reports whether the cache may answer the task's own query, and its shared one.
func (m *machine) served(t *testing.T) bool {
	t.Helper()
	own, _ := query.Decide(m.Standing(app, label), true, 0)
	shared, _ := query.Decide(m.Standing(servicecache.Owner{}, label), true, 0)
	must.Eq(t, own, shared)
	must.NotEq(t, query.Pass, own)
	return own == query.Serve
}

func TestATaskThatDiedWithTheMachineGetsNothingUntilTheServersConfirmIt(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		m.restart(false, false)
		must.True(t, m.served(t))
		must.False(t, m.Standing(app, label).Died)

		for i := range 4 {
			m.restart(i == 0, false)
			m.runsSince(1) // Nomad repeats its last word
			must.False(t, m.served(t))
		}
		m.Assign(map[string]uint64{id: 6})
		must.False(t, m.served(t), must.Sprint("the servers have changed it since"))
		m.Assign(map[string]uint64{id: 5})
		m.restart(false, false)
		must.True(t, m.served(t))
		must.True(t, m.Standing(app, label).Died)

		m.runsSince(2)
		must.False(t, m.Standing(app, label).Died)
	})
}

func TestAStoppedAllocationIsNotConfirmed(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		m.restart(true, false)
		stopped := m.Alloc(id).clone()
		stopped.ModifyIndex, stopped.Stopping = 6, true
		m.Learn(stopped)
		m.Assign(map[string]uint64{id: 6})
		must.False(t, m.served(t))
	})
}

func TestALostMarkCountsAsARebootOnTheSameKernel(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		m.dirs.Remove(app, mark)
		m.restart(false, false)
		must.False(t, m.served(t))
	})
}

func TestWithStaleRebootATaskNeedsNoConfirmation(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		m.restart(true, true)
		must.True(t, m.served(t))
		must.True(t, m.Standing(app, label).Died)
	})
}

func TestAPoststopTaskCastsDoubtOnlyOnceItsTurnHasCome(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		last := Task{Name: "last", Poststop: true}
		last.Templates.Add(`{{ key (env "K") }}`, "", "")
		m.Learn(&Alloc{ID: "other", Tasks: []Task{{Name: "main", Progress: Progress{Started: true, State: "running"}}, last}})
		must.True(t, m.served(t))
		must.SliceEmpty(t, m.Doubters(label))

		must.NoError(t, os.MkdirAll(filepath.Join(m.dirs.AllocDir, "other", "last", "private"), 0o700))
		must.Eq(t, query.Unknown, m.Standing(servicecache.Owner{}, label).Stage)
		must.SliceLen(t, 1, m.Doubters(label))
		must.Eq(t, "last", m.Doubters(label)[0].Name)
	})
}
