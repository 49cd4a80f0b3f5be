package status

import (
	"bytes"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/durable/seal"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

var (
	vaultID = upstream.ID{Kind: structs.KindVault, Name: "default"}
	boot    = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
)

// diary is a Journal on disk, with a clock that the test moves.
type diary struct {
	*Journal
	t       *testing.T
	options durable.Options
	cache   *durable.File
	uptime  time.Duration
}

func newDiary(t *testing.T) *diary {
	sealer, err := seal.New(bytes.Repeat([]byte("k"), 32))
	must.NoError(t, err)
	d := &diary{t: t, options: durable.Options{Path: filepath.Join(t.TempDir(), "journal.db"), Sealer: sealer, Log: hclog.NewNullLogger()}}
	d.restart()
	t.Cleanup(func() { d.log.Close() })
	return d
}

func (d *diary) restart() {
	if d.Journal != nil {
		d.log.Close()
	}
	if d.cache == nil {
		d.cache = durable.Open(durable.Options{Log: d.options.Log})
		d.t.Cleanup(d.cache.Close)
	}
	clk := clock.Open(d.cache, clock.Source{
		BootID: "boot", Uptime: func() time.Duration { return d.uptime }, Wall: func() time.Time { return boot.Add(d.uptime) },
	})
	d.Journal = NewJournal(durable.OpenLog[Record](d.options), clk, allocrunner.Open(d.cache, d.t.TempDir(), policy.Policy{}, d.options.Log))
}

func (d *diary) view(state structs.UpstreamState) (v Condition) {
	v.State, v.Since, v.Probed, v.Cause = state, d.clock.Now(), true, "refused"
	return v
}

// spend has Vault in a state for a while.
func (d *diary) spend(state structs.UpstreamState, length time.Duration, tasks ...Task) {
	v := d.view(state)
	d.Observe(vaultID, v, tasks)
	d.uptime += length
	d.Observe(vaultID, v, tasks)
}

func (d *diary) recover() {
	d.spend(structs.UpstreamRecovering, upstream.Recovery)
	d.spend(structs.UpstreamUp, aftermath)
}

func affected(allocID string, state structs.State) Task {
	return Task{Task: structs.Task{AllocID: allocID, Task: "app", State: state}, Causes: []upstream.ID{vaultID}}
}

func TestDropsWithinTheRecoveryAreOneOutage(t *testing.T) {
	d := newDiary(t)
	d.spend(structs.UpstreamUp, time.Hour)
	d.spend(structs.UpstreamDown, time.Minute)
	d.spend(structs.UpstreamRecovering, 5*time.Second)
	d.spend(structs.UpstreamDown, time.Minute)
	d.recover()
	start := boot.Add(time.Hour)
	must.Eq(t, []structs.Outage{{
		Kind: vaultID.Kind, Name: vaultID.Name, Start: start, End: start.Add(125 * time.Second), Seconds: 125,
		Cause: "refused", Drops: 2, Tasks: []structs.OutageTask{},
	}}, d.History())
}

func TestEachTaskGetsItsWorstStateAndAnOutcome(t *testing.T) {
	d := newDiary(t)
	var tasks []Task
	for _, id := range []string{"survived", "restarted", "stopped", "failed"} {
		d.tasks.Learn(&allocrunner.Alloc{ID: id, Tasks: []allocrunner.Task{{Name: "app"}}})
		tasks = append(tasks, affected(id, structs.StateStale))
	}
	v := d.view(structs.UpstreamDown)
	d.Observe(vaultID, v, append(tasks, Task{Task: structs.Task{AllocID: "bystander"}}))
	d.Observe(vaultID, v, []Task{affected("survived", structs.StateExpired)})
	d.Observe(vaultID, v, tasks)
	d.tasks.Report("restarted", map[string]allocrunner.Progress{"app": {Started: true, Restarts: 1}})
	d.tasks.End("stopped", false)
	d.tasks.End("failed", true)
	d.recover()

	got := d.History()[0].Tasks
	must.SliceLen(t, 4, got)
	must.Eq(t, structs.StateExpired, got[0].Worst)
	for _, task := range got {
		must.Eq(t, task.AllocID, string(task.Outcome))
	}
}

func TestAnOutageGoesOnThroughARestart(t *testing.T) {
	d := newDiary(t)
	v := d.view(structs.UpstreamDown)
	d.Observe(vaultID, v, []Task{affected("a", structs.StateStale)})
	d.uptime += time.Hour
	d.restart()
	began, _ := d.Observe(vaultID, v, nil)
	must.False(t, began)
	must.Eq(t, []upstream.ID{vaultID}, d.Affecting("a", "app"))
	d.recover()
	d.restart()
	must.SliceEmpty(t, d.Affecting("a", "app"))
	must.SliceLen(t, 1, d.History())
	must.Eq(t, 3600, d.History()[0].Seconds)
	must.Eq(t, 1, d.History()[0].Drops)
}

func TestTheJournalIsBoundedButKeepsWhatIsOngoing(t *testing.T) {
	d := newDiary(t)
	var tasks []Task
	for i := range maxTasks + 1 {
		tasks = append(tasks, affected(fmt.Sprint(i), structs.StateStale))
	}
	d.Observe(upstream.Servers, d.view(structs.UpstreamDown), nil)
	for range maxOutages + 20 {
		d.spend(structs.UpstreamDown, time.Second)
		d.recover()
	}
	d.spend(structs.UpstreamDown, time.Second, tasks...)
	d.restart()
	outages := d.History()
	must.SliceLen(t, maxOutages, outages)
	must.Eq(t, structs.KindNomad, outages[0].Kind)
	must.SliceLen(t, maxTasks, outages[maxOutages-1].Tasks)
}

func TestADrillThatRunsIntoARealOutageIsNoLongerADrill(t *testing.T) {
	d := newDiary(t)
	v := d.view(structs.UpstreamDown)
	v.Cause, v.DrillUntil = "cut by a drill", 1
	d.Observe(vaultID, v, nil)
	v.DrillUntil = 0
	d.Observe(vaultID, v, nil)
	must.True(t, d.History()[0].Drill)
	v.Cause = "sealed"
	d.Observe(vaultID, v, nil)
	must.False(t, d.History()[0].Drill)
	must.Eq(t, "sealed", d.History()[0].Cause)
}

func TestTimesOutliveTheLossOfTheCache(t *testing.T) {
	d := newDiary(t)
	d.spend(structs.UpstreamUp, 24*time.Hour)
	d.spend(structs.UpstreamDown, time.Minute)
	d.recover()
	before := d.History()
	d.cache = nil
	d.restart()
	must.Eq(t, before, d.History())
}

func TestWhatDiedIsNamedWhileTheOutageLasts(t *testing.T) {
	d := newDiary(t)
	running := allocrunner.Progress{Started: true, State: "running", StartedAt: 5}
	var tasks []Task
	for _, id := range []string{"steady", "rebooted", "waiting", "failed", "revived"} {
		d.tasks.Learn(&allocrunner.Alloc{ID: id, Tasks: []allocrunner.Task{{Name: "app", Progress: running}}})
		task := affected(id, structs.StateStale)
		task.startedAt = running.StartedAt
		tasks = append(tasks, task)
	}
	outcomes := func(changes map[string]allocrunner.Progress) (got []structs.Outcome) {
		for id, progress := range changes {
			d.tasks.Report(id, map[string]allocrunner.Progress{"app": progress})
		}
		d.spend(structs.UpstreamDown, time.Minute, tasks...)
		for _, task := range d.History()[0].Tasks {
			got = append(got, task.Outcome)
		}
		return got
	}
	must.Eq(t, make([]structs.Outcome, 5), outcomes(nil))
	outcomes(map[string]allocrunner.Progress{"revived": {State: "dead", Failed: true}})
	must.Eq(t, []structs.Outcome{"", "restarted", "restarted", "failed", "revived"}, outcomes(map[string]allocrunner.Progress{
		"rebooted": {State: "running", StartedAt: 9}, "waiting": {State: "pending", StartedAt: 5},
		"failed": {State: "dead", Failed: true}, "revived": {State: "running", Restarts: 1},
	}))
}

func TestTokensAreRecordedApartFromOutages(t *testing.T) {
	d := newDiary(t)
	d.spend(structs.UpstreamDown, time.Minute)
	token := structs.LocalToken{AccessorID: "abc", Issued: boot, Expires: boot.Add(time.Hour)}
	d.Issued(token)
	d.restart()
	must.Eq(t, []structs.LocalToken{token}, d.Tokens())
	must.SliceLen(t, 1, d.History())
}

func TestAnOutageEndsWhenItsUpstreamIsRemoved(t *testing.T) {
	d := newDiary(t)
	d.tasks.Learn(&allocrunner.Alloc{ID: "a", Tasks: []allocrunner.Task{{Name: "app"}}})
	d.spend(structs.UpstreamUp, time.Hour)
	d.spend(structs.UpstreamDown, time.Minute, affected("a", structs.StateStale))
	d.EndRemoved([]*upstream.Monitor{{ID: vaultID}})
	must.True(t, d.History()[0].End.IsZero())

	for range 2 {
		d.EndRemoved([]*upstream.Monitor{{ID: upstream.Servers}})
		d.uptime += time.Hour
		d.restart()
		outage := d.History()[0]
		must.Eq(t, boot.Add(61*time.Minute), outage.End)
		must.Eq(t, "refused; ended when it was removed from the configuration", outage.Cause)
		must.Eq(t, structs.OutcomeSurvived, outage.Tasks[0].Outcome)
	}

	// If it is put back, and is still away, that is another outage.
	d.spend(structs.UpstreamDown, time.Minute)
	must.Len(t, 2, d.History())
}

func TestAnOutageCountsTimeSwitchedOffThatTheClockLearnsOfLate(t *testing.T) {
	const off = 14 * 24 * time.Hour
	d, wall := newDiary(t), boot
	d.spend(structs.UpstreamDown, 0)
	d.clock = clock.Open(d.cache, clock.Source{BootID: "next", Uptime: func() time.Duration { return d.uptime }, Wall: func() time.Time { return wall.Add(d.uptime) }})
	wall = boot.Add(off)
	must.Eq(t, off, time.Duration(d.History()[0].Seconds)*time.Second)
	d.recover()
	must.Eq(t, off, time.Duration(d.History()[0].Seconds)*time.Second)
}
