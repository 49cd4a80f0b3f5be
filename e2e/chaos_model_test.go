//go:build full

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	// chaosSettling is how long after a start Nomad may still be saving it.
	chaosSettling = 3 * time.Second
	// chaosPrompt bounds what should take a few seconds: noticing an outage,
	// starting a dead task, or acting on a change that is already rendered.
	chaosPrompt = 30 * time.Second
)

// chaosTask is what the model knows of one allocation's task.
type chaosTask struct {
	*cluster.Task
	job     *chaosJob
	release int
	placed  time.Time

	least     chaosVersions // what its file may not go below
	starts    []cluster.TaskStart
	startedOn chaosVersions // of the last start, or of its placement
	startedAt time.Time
	seenAlive time.Time

	owed  int // crashes and reboots since the last start
	spare int // causes that the last start took in, which may each restart it yet
	// interrupted is set if the agent stopped between a cause and the start that
	// it leads to. Stock Nomad may then forget that start, or repeat it.
	interrupted bool
	lateToken   bool // see startedOnOldToken

	reported string // ClientStatus, as the servers last had it
	ending   bool   // it has a reason to stop for good

	age       int64
	ageOutage *chaosOutage
}

func (c *chaos) watch(period time.Duration) {
	for start := time.Now(); time.Since(start) < period; time.Sleep(200 * time.Millisecond) {
		c.check()
	}
}

// check holds the node to the promises, at one moment.
func (c *chaos) check() {
	must.True(c.t, c.client.Running(), must.Sprint("the agent has exited"))
	if !c.endless {
		c.lastShortRetries = time.Now()
	}
	for kind := range c.outages {
		c.troubled[kind] = time.Now()
	}
	if outage := c.outages[structs.KindNomad]; outage == nil || outage.action != chaosShutDown {
		c.checkAllocations()
	}
	for _, task := range c.tasks {
		c.checkFiles(task)
		c.checkAlive(task)
	}
	if time.Since(c.lastStatus) > time.Second {
		c.checkAges()
		c.lastStatus = time.Now()
	}
}

// broken ends the test, with what the servers and Holdover say of the task.
func (c *chaos) broken(task *chaosTask, format string, args ...any) {
	c.t.Helper()
	if state, err := task.State(c.t.Context()); err == nil {
		for _, event := range state.Events {
			c.t.Logf("%s %s: %s", time.Unix(0, event.Time).UTC().Format("15:04:05.0"), event.Type, event.DisplayMessage)
		}
	}
	logged := slices.DeleteFunc(strings.Split(c.client.Log(), "\n"), func(line string) bool {
		return !strings.Contains(line, task.AllocID) || strings.Contains(line, "[DEBUG]")
	})
	c.t.Log(strings.Join(logged[max(0, len(logged)-30):], "\n"))
	c.t.Log(holdover(c.t, c.client, "status", "-verbose"))
	c.t.Fatalf("task %s %s", task, fmt.Sprintf(format, args...))
}

// checkAllocations finds new tasks, and lets none fail or be stopped unasked.
func (c *chaos) checkAllocations() {
	allocs, _, err := c.cluster.API().Allocations().List(nil)
	must.NoError(c.t, err)
	for _, alloc := range allocs {
		if c.tasks[alloc.ID] == nil {
			c.adopt(alloc)
		}
		task := c.tasks[alloc.ID]
		switch {
		case task.ending:
		case alloc.ClientStatus == api.AllocClientStatusFailed:
			c.checkFailure(task)
			task.ending = true
		case task.job.stopped || task.release < task.job.release:
			task.ending = alloc.DesiredStatus != api.AllocDesiredStatusRun
		case alloc.ClientStatus == api.AllocClientStatusLost && task.reported == api.AllocClientStatusPending:
			// lost_after covers only what the servers last knew to be running.
			if state := alloc.TaskStates[task.Name]; state != nil && !state.StartedAt.IsZero() {
				c.allow(task, "lost while pending between two starts")
			} else {
				c.allow(task, "lost while pending its first start")
			}
			task.ending = true
		case alloc.DesiredStatus != api.AllocDesiredStatusRun || alloc.ClientStatus == api.AllocClientStatusComplete:
			c.broken(task, "went from %s to %s and %s: %s", task.reported, alloc.ClientStatus, alloc.DesiredStatus, alloc.DesiredDescription)
		}
		task.reported = alloc.ClientStatus
	}
	c.unplaced = maps.Clone(c.written)
}

func (c *chaos) adopt(stub *api.AllocationListStub) {
	tasks, err := c.client.Tasks(c.t.Context(), stub.JobID)
	must.NoError(c.t, err)
	task := &chaosTask{
		Task: tasks[slices.IndexFunc(tasks, func(task *cluster.Task) bool { return task.AllocID == stub.ID })],
		job:  c.everyJob[stub.JobID], placed: time.Unix(0, stub.CreateTime), reported: api.AllocClientStatusPending,
		least: maps.Clone(c.unplaced), startedOn: c.unplaced, owed: 1,
	}
	alloc, err := task.Allocation(c.t.Context())
	must.NoError(c.t, err)
	task.release, err = strconv.Atoi(alloc.GetTaskGroup().Tasks[0].Env["RELEASE"])
	must.NoError(c.t, err)
	c.tasks[stub.ID] = task
}

// checkFailure allows one kind: a first start that met an outage, which gets no
// help from the cache.
func (c *chaos) checkFailure(task *chaosTask) {
	state, err := task.State(c.t.Context())
	must.NoError(c.t, err)
	said := func(text string) bool {
		return slices.ContainsFunc(state.Events, func(e *api.TaskEvent) bool { return strings.Contains(e.DisplayMessage, text) })
	}
	met := func(kind structs.Kind) bool { return c.troubled[kind].After(task.placed) }
	login, impatient := said("failed to derive vault token") && met(structs.KindVault), c.lastShortRetries.After(task.placed)
	switch {
	case task.PID() != 0:
		c.broken(task, "has failed")
	case impatient && (login || said("Template failed") && slices.ContainsFunc(task.job.reads, met)):
		c.allow(task, "first start out of retries")
	default:
		c.broken(task, "has failed before its first start")
	}
}

func (c *chaos) allow(task *chaosTask, what string) {
	c.logf("  %s: %s", task, what)
	c.tally[what]++
}

// checkFiles judges the rendered file, and each start since the last look.
func (c *chaos) checkFiles(task *chaosTask) {
	if file := task.values(); len(file) > 0 {
		task.least = c.versionsIn(task, file, task.least)
	} else if len(task.starts) > 0 && !task.ending && !task.job.stopped && task.release == task.job.release {
		c.broken(task, "has lost its rendered file")
	}
	for _, start := range task.Starts()[len(task.starts):] {
		c.checkStart(task, start)
	}
}

func (task *chaosTask) values() map[string]string {
	values := map[string]string{}
	for _, line := range strings.Fields(task.Rendered(0)) {
		key, value, _ := strings.Cut(line, "=")
		values[key] = value
	}
	return values
}

// versionsIn demands values that were written, and are no older than least.
func (c *chaos) versionsIn(task *chaosTask, values map[string]string, least chaosVersions) chaosVersions {
	versions := chaosVersions{}
	for _, kind := range task.job.reads {
		value := values[string(kind)]
		version, err := strconv.Atoi(strings.TrimPrefix(value, chaosSecret))
		if err != nil || version < least[kind] || version > c.written[kind] {
			c.broken(task, "has %q from %s, want a version from %d to %d", value, kind, least[kind], c.written[kind])
		}
		versions[kind] = version
	}
	return versions
}

// checkStart demands a cause. Causes that come close together may share a start
// or have one each, so those left over stay good for a short while.
func (c *chaos) checkStart(task *chaosTask, start cluster.TaskStart) {
	versions, causes := c.versionsIn(task, start.Env, task.startedOn), task.owed
	if time.Since(task.startedAt) < chaosPrompt {
		causes += task.spare
	}
	if !task.job.noop {
		for kind, version := range versions {
			causes += version - task.startedOn[kind]
		}
		task.lateToken = false
		if old := task.token(); old != "" && old != start.Env["VAULT_TOKEN"] && !c.tokenWorks(old) {
			c.allow(task, "restart for an expired token")
			causes++
		} else if task.lateToken = c.startedOnOldToken(task, start); task.lateToken {
			c.allow(task, "restart for an expired token, on that token")
			causes++
		}
	}
	switch {
	case causes > 0:
		c.tally["starts with a cause"]++
	case task.interrupted:
		c.allow(task, "start repeated by a stopped agent")
	default:
		c.broken(task, "has restarted with no cause, as PID %d on %v", start.PID, versions)
	}
	task.starts, task.startedOn, task.startedAt = append(task.starts, start), versions, time.Now()
	task.owed, task.spare, task.interrupted, task.seenAlive = 0, max(causes-1, 0), false, time.Now()
}

// token returns the Vault token of the last start that the model has seen.
func (task *chaosTask) token() string {
	if len(task.starts) == 0 {
		return ""
	}
	return task.starts[len(task.starts)-1].Env["VAULT_TOKEN"]
}

func (c *chaos) tokenWorks(token string) bool {
	err := c.cluster.Vault.CheckToken(c.t.Context(), token)
	if status, answered := errors.AsType[*cluster.StatusError](err); !answered || status.Code != http.StatusServiceUnavailable {
		must.True(c.t, err == nil || answered && status.Code == http.StatusForbidden, must.Sprint(err))
	}
	return err == nil // a sealed Vault cannot say, and the task gets the benefit
}

// current reports whether the task's process has what its files have.
func (task *chaosTask) current() bool {
	for key, value := range task.values() {
		if task.Env(key) != value {
			return false
		}
	}
	return task.tokenFile() == task.token() || task.lateToken
}

func (task *chaosTask) tokenFile() string {
	token, _ := os.ReadFile(filepath.Join(task.Dir(), "secrets", "vault_token"))
	return string(token)
}

// interrupt notes that the agent has just stopped, alone or with the machine.
func (task *chaosTask) interrupt(reboot bool) {
	if reboot {
		task.owed++
	} else if !task.Alive() || !task.job.noop && !task.current() || time.Since(task.startedAt) < chaosSettling {
		task.interrupted = true
	}
}

// checkAlive demands that a task which has once started is not left dead,
// whatever is cut.
func (c *chaos) checkAlive(task *chaosTask) {
	excused := len(task.starts) == 0 || task.ending || task.job.stopped || task.release < task.job.release
	if excused || task.Alive() || c.sharesConsulWithNewTask(task) {
		task.seenAlive = time.Now()
	}
	if dead := min(time.Since(task.seenAlive), time.Since(c.agentSince)); dead > chaosPrompt {
		c.broken(task, "has been dead for %s", dead.Round(time.Second))
	}
}

// sharesConsulWithNewTask reports whether the task's Consul query, which has the
// node's token, must be held because a never-started task could be asking.
func (c *chaos) sharesConsulWithNewTask(task *chaosTask) bool {
	if c.outages[structs.KindConsul] == nil || !slices.Contains(task.job.reads, structs.KindConsul) {
		return false
	}
	for _, other := range c.tasks {
		unheard := !other.ending || c.outages[structs.KindNomad] != nil
		if len(other.starts) == 0 && unheard && slices.Contains(other.job.reads, structs.KindConsul) {
			return true
		}
	}
	return false
}

// checkAges demands that outages show, and that age keeps up with them.
func (c *chaos) checkAges() {
	asked := time.Now()
	status, err := readStatus(c.t, c.client)
	must.NoError(c.t, err)
	for _, shown := range status.Tasks {
		task := c.tasks[shown.AllocID]
		if task == nil || len(task.starts) == 0 || task.ending || shown.RunState == "dead" {
			continue
		}
		// Every task here has had all its answers, and none is ever taken away.
		if shown.State == structs.StateBlocked && shown.Started && !slices.Contains(task.job.reads, structs.KindConsul) {
			c.broken(task, "is blocked: %s", shown.Reason)
		}
		for _, kind := range task.job.reads {
			outage := c.outages[kind]
			if outage == nil {
				continue
			}
			lasted := asked.Sub(outage.since)
			if shown.State == structs.StateFresh && min(lasted, asked.Sub(c.agentSince)) > chaosPrompt {
				c.broken(task, "is fresh, %s into an outage of %s", lasted, kind)
			}
			// With several upstreams, the age may be that of one that is recovering.
			if shown.State != structs.StateStale || len(task.job.reads) > 1 {
				continue
			}
			least := int64((lasted - chaosSettling).Seconds())
			if task.ageOutage == outage {
				least = max(least, task.age)
			}
			if shown.AgeSeconds < least {
				c.broken(task, "is %d s stale after %d s, %s into an outage of %s", shown.AgeSeconds, task.age, lasted, kind)
			}
			task.age, task.ageOutage = shown.AgeSeconds, outage
			c.tally["ages checked"]++
		}
	}
}
