//go:build full

package soak

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// A shape is what a job is like.
type shape struct {
	reads   []structs.Kind
	noop    bool // neither new data nor a new token restarts it
	service bool
	lister  bool // it also renders the instances of that service
	churns  bool // it also renders queries whose names keep changing

	optOut   bool
	limit    time.Duration
	fragile  bool // a crash fails its allocation, which is then rescheduled
	emulated bool // it needs the cluster.LateDriver
}

var (
	nomad, consul, vault = allKinds[:1], allKinds[1:2], allKinds[2:]
	// A Consul query belongs to the node here, and follows no job's settings.
	owned = []structs.Kind{structs.KindNomad, structs.KindVault}

	pairedShapes = []shape{
		{reads: nomad, service: true, emulated: true},
		{reads: consul},
		{reads: vault},
		{reads: allKinds, service: true},
		{reads: allKinds, noop: true, lister: true},
		{reads: nomad, churns: true},
		{reads: owned, optOut: true},
		{reads: owned, limit: 10 * time.Second},
		{reads: owned, fragile: true, service: true},
	}
	neighbourShapes = []shape{
		{reads: allKinds, service: true},
		{reads: nomad, noop: true, lister: true},
	}
)

// A job runs on the twin and the control alike, or on one neighbour.
type job struct {
	shape
	name    string
	nodes   []*node
	release map[*node]int
	stopped bool
	lag     map[*node]*lag
}

func (j *job) idOn(n *node) string { return j.name + "-" + n.Name }

// pairedJob picks among those that steps deploy. A neighbour's retries would not
// see a first start through a fault.
func (s *soak) pairedJob(step step) *job {
	return pickFrom(slices.DeleteFunc(slices.Clone(s.jobs), func(j *job) bool { return len(j.nodes) == 1 }), step)
}

func (s *soak) addJob(shape shape, nodes ...*node) {
	j := &job{shape: shape, name: fmt.Sprint("job", len(s.byID)), nodes: nodes, release: map[*node]int{}, lag: map[*node]*lag{}}
	for _, n := range nodes {
		s.byID[j.idOn(n)] = j
	}
	s.jobs = append(s.jobs, j)
	s.logf("%s is %+v", j.name, shape)
	s.deploy(j, nodes...)
}

func (s *soak) deploy(j *job, nodes ...*node) {
	s.unlock(structs.KindNomad)
	s.logf("deploy %s on %v", j.name, nodes)
	clear(j.lag)
	for _, n := range nodes {
		j.release[n]++
		s.persist(func() error { return n.Register(s.ctx, j.spec(n)) })
	}
}

// redeployTheFallen stands in for an operator, where a job's allocation has ended.
func (s *soak) redeployTheFallen(nodes ...*node) {
	for _, j := range s.jobs {
		for _, n := range nodes {
			if t := s.latest(j, n); t != nil && !t.wanted() {
				s.deploy(j, n)
			}
		}
	}
}

// renewNeighbours is for a calm. Otherwise only a loss would give a neighbour a new
// allocation, and its losses for each would say nothing beside the control's.
func (s *soak) renewNeighbours() {
	for _, j := range s.jobs {
		if len(j.nodes) == 1 {
			s.deploy(j, j.nodes...)
		}
	}
}

// replace stops the job, and adds another of its shape.
func (s *soak) replace(j *job) {
	s.unlock(structs.KindNomad)
	s.logf("stop %s", j.name)
	j.stopped = true
	s.jobs = slices.DeleteFunc(s.jobs, func(other *job) bool { return other == j })
	for _, n := range j.nodes {
		s.persist(func() error { return s.StopJob(s.ctx, j.idOn(n)) })
	}
	s.addJob(j.shape, j.nodes...)
}

func (s *soak) crash(chosen func(*job) bool) {
	for _, task := range s.tasks {
		if !task.gone && chosen(task.job) && task.Crash() == nil {
			s.logf("crash %s", task)
			s.checkFiles(task)
			task.owed++
			task.crashed = true
		}
	}
}

func (s *soak) change(kind structs.Kind) {
	s.unlock(kind)
	s.written[kind]++
	s.logf("change %s to version %d", kind, s.written[kind])
	s.write(kind)
}

func (s *soak) write(kind structs.Kind) {
	value := secret + strconv.Itoa(s.written[kind])
	switch kind {
	case structs.KindNomad:
		s.persist(func() error { return s.PutVariable(s.ctx, "app", map[string]string{"value": value}) })
	case structs.KindConsul:
		must.NoError(s.t, s.Consul.Put(s.ctx, "app", value))
	case structs.KindVault:
		must.NoError(s.t, s.Vault.PutKV1(s.ctx, "app", map[string]string{"value": value}))
	}
}

var queries = map[structs.Kind]string{
	structs.KindNomad:  `{{ with nomadVar "app" }}{{ .value }}{{ end }}`,
	structs.KindConsul: `{{ key "app" }}`,
	structs.KindVault:  `{{ with secret "kv1/app" }}{{ .Data.value }}{{ end }}`,
}

// spec renders into the environment, so that each start records its values.
func (j *job) spec(n *node) cluster.Job {
	values := cluster.Template{Env: true, ChangeMode: "restart"}
	if j.noop {
		values.ChangeMode = "noop"
	}
	spec := cluster.Job{Name: j.idOn(n), Meta: map[string]string{}, Edit: func(spec *api.Job) { j.edit(spec, n) }}
	for _, kind := range j.reads {
		values.Text += fmt.Sprintf("%s=%s\n", kind, queries[kind])
		if kind == structs.KindVault {
			spec.VaultChangeMode = values.ChangeMode
		}
	}
	if j.overridable() {
		values.Text += "override=" + overridable[j.reads[0]].text + "\n"
	}
	spec.Templates = []cluster.Template{values}
	if j.lister {
		spec.Templates = append(spec.Templates, cluster.Template{
			Text: fmt.Sprintf(`{{ range nomadService %q }}{{ .AllocID }} {{ end }}`, n.service), ChangeMode: "noop",
		})
	}
	if j.churns {
		spec.Templates = append(spec.Templates, churningTemplate)
	}
	if j.service {
		spec.TaskServices = []string{n.service}
	}
	if j.optOut {
		spec.Meta["holdover_stale_ok"] = "false"
	}
	if j.limit != 0 {
		spec.Meta["holdover_stale_limit"] = j.limit.String()
	}
	return spec
}

func (j *job) edit(spec *api.Job, n *node) {
	group := spec.TaskGroups[0]
	group.Tasks[0].Env = map[string]string{"RELEASE": strconv.Itoa(j.release[n])}
	if j.emulated {
		cluster.UseLateDriver(group.Tasks[0])
	}
	if j.fragile {
		group.RestartPolicy.Attempts = new(0)
		group.ReschedulePolicy = &api.ReschedulePolicy{Unlimited: new(true), Delay: new(5 * time.Second), DelayFunction: new("constant")}
	}
}
