//go:build full

package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

var (
	chaosLength = flag.Duration("soak", time.Minute, "how long TestFullChaos pauses between its steps, in all")
	chaosSeed   = flag.Uint64("seed", 1, "the seed of TestFullChaos's schedule")
)

const (
	chaosTokenPeriod = 30 * time.Second
	chaosIdentityTTL = 40 * time.Second
	chaosMostJobs    = 9

	// A value is this and its version. No log may show it.
	chaosSecret = "hunter2-"
)

// TestFullChaos plays a seeded schedule of faults against one node, checks the
// promises between any two steps, and at the end waits for all to converge.
func TestFullChaos(t *testing.T) {
	t.Parallel()
	t.Logf("repeat this schedule with -seed=%d -soak=%s", *chaosSeed, *chaosLength)
	c := startChaos(t)
	for _, step := range planChaos(*chaosSeed, *chaosLength) {
		c.play(step)
		c.watch(step.pause)
	}
	c.converge()
	c.mustHaveLoggedNoSecret()
	c.logf("%d allocations; %v", len(c.tasks), c.tally)
}

// chaos is the cluster, and the model of what has been done to it.
type chaos struct {
	t       *testing.T
	cluster *cluster.Cluster
	client  *cluster.Client

	agentSince       time.Time
	endless          bool // the agent's retries
	lastShortRetries time.Time
	written          chaosVersions
	outages          map[structs.Kind]*chaosOutage // those that last
	troubled         map[structs.Kind]time.Time    // when each last had a fault
	jobs             []*chaosJob                   // those that should run
	everyJob         map[string]*chaosJob
	tasks            map[string]*chaosTask // by allocation

	unplaced   chaosVersions // written, when the allocations were last listed
	lastStatus time.Time
	tally      map[string]int // how often each allowance and check was used
}

type chaosOutage struct {
	action chaosAction
	since  time.Time
}

// chaosVersions counts the changes to the one value that each upstream holds.
type chaosVersions map[structs.Kind]int

type chaosJob struct {
	name    string
	reads   []structs.Kind
	noop    bool // neither new data nor a new token restarts it
	service bool
	lister  bool // it also renders the instances of that service
	release int
	stopped bool
}

var chaosShapes = []chaosJob{
	{reads: []structs.Kind{structs.KindNomad}, service: true},
	{reads: []structs.Kind{structs.KindConsul}},
	{reads: []structs.Kind{structs.KindVault}},
	{reads: allKinds, service: true},
	{reads: allKinds, noop: true, lister: true},
}

func startChaos(t *testing.T) *chaos {
	c := &chaos{
		t: t, written: chaosVersions{}, tally: map[string]int{},
		outages: map[structs.Kind]*chaosOutage{}, troubled: map[structs.Kind]time.Time{},
		everyJob: map[string]*chaosJob{}, tasks: map[string]*chaosTask{},
	}
	// One server: among several, a stale read may go back without Holdover too.
	c.cluster = startCluster(t, cluster.Options{
		Vault: true, Consul: true, ACLs: true, ShortHeartbeats: true,
		VaultTokenPeriod: chaosTokenPeriod, VaultIdentityTTL: chaosIdentityTTL,
	})
	for _, kind := range allKinds {
		c.change(kind)
	}
	c.unplaced = maps.Clone(c.written)
	c.client = startHoldover(t, c.cluster, cluster.ClientOptions{
		Retries: cluster.DefaultRetries, Template: c.templateSettings(), Args: []string{"-log-level=debug"},
	})
	c.agentSince = time.Now()
	for _, shape := range chaosShapes {
		c.addJob(shape)
	}
	c.awaitConvergence()
	return c
}

func (c *chaos) logf(format string, args ...any) {
	c.t.Helper()
	c.t.Logf("%s %s", time.Now().UTC().Format("15:04:05.0"), fmt.Sprintf(format, args...))
}

func (c *chaos) play(step chaosStep) {
	c.logf("%s", step)
	ctx, job := c.t.Context(), c.jobs[step.pick%len(c.jobs)]
	switch step.action {
	case chaosCut, chaosStall, chaosErrorPage, chaosSeal, chaosShutDown:
		c.breakUpstream(step)
	case chaosMend:
		c.mend(step)
	case chaosFlap:
		for range 3 {
			c.breakUpstream(chaosStep{action: chaosCut, kind: step.kind})
			c.watch(time.Duration(200+step.pick%1500) * time.Millisecond)
			c.mend(step)
			c.watch(time.Duration(200+step.pick%700) * time.Millisecond)
		}
	case chaosChange:
		c.change(step.kind)
	case chaosSIGTERM:
		c.restartAgent(step, func() error { return c.client.Stop(ctx, syscall.SIGTERM) })
	case chaosSIGKILL:
		c.restartAgent(step, func() error { return c.client.Stop(ctx, syscall.SIGKILL) })
	case chaosReboot:
		c.restartAgent(step, func() error { return c.client.PowerOff(ctx) })
	case chaosCrash:
		for _, task := range c.tasks {
			if task.job == job && task.Crash() == nil {
				c.logf("  %s", task)
				task.owed++
			}
		}
	case chaosDeploy:
		c.deploy(job)
	case chaosNewJob:
		if len(c.jobs) == chaosMostJobs {
			c.stopJob(job)
		}
		c.addJob(chaosShapes[step.pick%len(chaosShapes)])
	case chaosStopJob:
		c.stopJob(job)
	}
}

func (c *chaos) link(kind structs.Kind) *cluster.Link {
	return c.cluster.Links()[slices.Index(allKinds, kind)]
}

func (c *chaos) breakUpstream(step chaosStep) {
	switch step.action {
	case chaosCut:
		c.link(step.kind).Refuse()
	case chaosStall:
		c.link(step.kind).Stall()
	case chaosErrorPage:
		c.link(step.kind).ErrorPage()
	case chaosSeal:
		must.NoError(c.t, c.cluster.Vault.Seal(c.t.Context()))
	case chaosShutDown:
		must.NoError(c.t, c.cluster.Servers[0].Stop(c.t.Context(), syscall.SIGKILL))
	}
	c.outages[step.kind] = &chaosOutage{step.action, time.Now()}
}

func (c *chaos) mend(step chaosStep) {
	ctx := c.t.Context()
	switch action := c.outages[step.kind].action; {
	case action == chaosSeal:
		must.NoError(c.t, c.cluster.Vault.Unseal(ctx))
	case action == chaosShutDown:
		must.NoError(c.t, c.cluster.Servers[0].Start(ctx))
		eventually(c.t, patience, func() error { return c.cluster.PutVariable(ctx, "ready", map[string]string{"a": "b"}) })
	case action == chaosStall && step.pick%2 == 0:
		c.link(step.kind).FlowNewOnly()
	default:
		c.link(step.kind).Flow()
	}
	delete(c.outages, step.kind)
	c.troubled[step.kind] = time.Now()
}

func (c *chaos) change(kind structs.Kind) {
	c.written[kind]++
	ctx, value := c.t.Context(), chaosSecret+strconv.Itoa(c.written[kind])
	switch kind {
	case structs.KindNomad:
		must.NoError(c.t, c.cluster.PutVariable(ctx, "app", map[string]string{"value": value}))
	case structs.KindConsul:
		must.NoError(c.t, c.cluster.Consul.Put(ctx, "app", value))
	case structs.KindVault:
		must.NoError(c.t, c.cluster.Vault.PutKV1(ctx, "app", map[string]string{"value": value}))
	}
}

// restartAgent also draws the retries: short ones kill a running task that is
// shown an error, and endless ones let new tasks wait.
func (c *chaos) restartAgent(step chaosStep, stop func() error) {
	must.NoError(c.t, stop())
	for _, task := range c.tasks {
		c.checkFiles(task)
		task.interrupt(step.action == chaosReboot)
	}
	if c.endless = step.pick%3 == 0; c.endless {
		c.logf("  with endless retries")
	}
	c.client.Options.Template = c.templateSettings()
	logged := len(c.client.Log())
	must.NoError(c.t, c.client.Start(c.t.Context()))
	c.agentSince = time.Now()
	c.mustHaveForgottenNothing(c.client.Log()[logged:])
}

// templateSettings give nomad_retry 7 s where cluster.ShortRetries gives 2.
// Nomad fails its own templates' queries from the moment that it begins to shut
// down, so it kills their tasks if that takes longer than the retries.
func (c *chaos) templateSettings() string {
	settings := "stale_reboot = true\n"
	for i, attempts := range []int{8, 3, 3} {
		if c.endless {
			attempts = 0
		}
		settings += fmt.Sprintf("%s_retry {\nattempts = %d\nbackoff = \"250ms\"\nmax_backoff = \"1s\"\n}\n", allKinds[i], attempts)
	}
	return settings
}

func (c *chaos) addJob(job chaosJob) {
	job.name = fmt.Sprintf("job%d", len(c.everyJob))
	c.jobs, c.everyJob[job.name] = append(c.jobs, &job), &job
	c.deploy(&job)
}

func (c *chaos) stopJob(job *chaosJob) {
	c.logf("  %s stops", job.name)
	job.stopped = true
	c.jobs = slices.DeleteFunc(c.jobs, func(other *chaosJob) bool { return other == job })
	must.NoError(c.t, c.cluster.StopJob(c.t.Context(), job.name))
}

func (c *chaos) deploy(job *chaosJob) {
	job.release++
	c.logf("  %s, release %d, reads %v", job.name, job.release, job.reads)
	// A node that the servers miss gets its allocation later.
	ctx, cancel := context.WithTimeout(c.t.Context(), 3*time.Second)
	defer cancel()
	if _, err := c.client.Submit(ctx, job.spec()); !errors.Is(err, context.DeadlineExceeded) {
		must.NoError(c.t, err)
	}
}

// spec renders into the environment, so that each start records its values.
func (j *chaosJob) spec() cluster.Job {
	queries := map[structs.Kind]string{
		structs.KindNomad:  `{{ with nomadVar "app" }}{{ .value }}{{ end }}`,
		structs.KindConsul: `{{ key "app" }}`,
		structs.KindVault:  `{{ with secret "kv1/app" }}{{ .Data.value }}{{ end }}`,
	}
	values := cluster.Template{Env: true, ChangeMode: "restart"}
	if j.noop {
		values.ChangeMode = "noop"
	}
	spec := cluster.Job{Name: j.name, Edit: func(job *api.Job) {
		job.TaskGroups[0].Tasks[0].Env = map[string]string{"RELEASE": strconv.Itoa(j.release)}
	}}
	for _, kind := range j.reads {
		values.Text += fmt.Sprintf("%s=%s\n", kind, queries[kind])
		if kind == structs.KindVault {
			spec.VaultChangeMode = values.ChangeMode
		}
	}
	spec.Templates = []cluster.Template{values}
	if j.lister {
		spec.Templates = append(spec.Templates, cluster.Template{
			Text: `{{ range nomadService "db" }}{{ .AllocID }} {{ end }}`, ChangeMode: "noop",
		})
	}
	if j.service {
		spec.TaskServices = []string{"db"}
	}
	return spec
}
