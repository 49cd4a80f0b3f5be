package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

// The names of a Job's one group and one task.
const (
	GroupName = "group"
	TaskName  = "app"
)

// A Job is a service job with one raw_exec task, which records its starts and
// signals for [Task]. A crashed task restarts after a second. A failed one
// stays dead, since nothing is rescheduled.
type Job struct {
	Name      string // letters, digits and hyphens; unique in the cluster
	Templates []Template
	Meta      map[string]string // on the job

	// Vault adds a vault block. So does either of the other two.
	Vault           bool
	VaultRole       string // see Vault.PutRole
	VaultChangeMode string // by default "restart"

	Services     []string // Nomad services of the group
	TaskServices []string // Nomad services of the task

	// LostAfter is disconnect.lost_after, with replace = false; by default an
	// hour. NoDisconnect leaves the block out, so the servers stop the task when
	// its node returns.
	LostAfter    time.Duration
	NoDisconnect bool

	// Logs collects the task's output, which costs another process.
	Logs bool

	// Edit makes any other change. A copy of the task under another name keeps
	// records of its own; see Client.Tasks.
	Edit func(*api.Job)
}

// A Template is a template block, with no splay.
type Template struct {
	Text       string
	Dest       string // by default "local/<index>.txt"
	ChangeMode string // "restart" (the default), "noop", or "signal" for SIGHUP
	Env, Once  bool
}

// Spec returns the job as Submit would register it: pinned to this client.
func (c *Client) Spec(job Job) *api.Job {
	task := &api.Task{
		Name:   TaskName,
		Driver: "raw_exec",
		Config: map[string]any{"command": "/bin/sh", "args": []string{c.cluster.TaskScript()}},

		Resources:   &api.Resources{CPU: new(20), MemoryMB: new(64)},
		LogConfig:   &api.LogConfig{Disabled: new(!job.Logs), MaxFiles: new(1), MaxFileSizeMB: new(1)},
		KillTimeout: new(2 * time.Second),
		Services:    nomadServices(job.TaskServices),
	}
	for i, template := range job.Templates {
		task.Templates = append(task.Templates, template.spec(i))
	}
	if job.Vault || job.VaultRole != "" || job.VaultChangeMode != "" {
		task.Vault = &api.Vault{Role: job.VaultRole, ChangeMode: new(cmp.Or(job.VaultChangeMode, "restart"))}
	}

	group := &api.TaskGroup{
		Name:             new(GroupName),
		Tasks:            []*api.Task{task},
		Services:         nomadServices(job.Services),
		EphemeralDisk:    &api.EphemeralDisk{SizeMB: new(10)},
		RestartPolicy:    &api.RestartPolicy{Attempts: new(100), Interval: new(time.Hour), Delay: new(time.Second), Mode: new("fail")},
		ReschedulePolicy: &api.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)},
		Update:           &api.UpdateStrategy{MaxParallel: new(0)}, // no deployments
	}
	if len(job.Services)+len(job.TaskServices) > 0 {
		group.Networks = []*api.NetworkResource{{DynamicPorts: []api.Port{{Label: "http"}}}}
	}
	if !job.NoDisconnect {
		group.Disconnect = &api.DisconnectStrategy{LostAfter: new(cmp.Or(job.LostAfter, time.Hour)), Replace: new(false)}
	}

	spec := &api.Job{
		ID:          new(job.Name),
		Type:        new(api.JobTypeService),
		NodePool:    new(api.NodePoolAll),
		Meta:        maps.Clone(job.Meta),
		Constraints: []*api.Constraint{api.NewConstraint("${node.unique.name}", "=", c.Name)},
		TaskGroups:  []*api.TaskGroup{group},
	}
	if job.Edit != nil {
		job.Edit(spec)
	}
	return spec
}

func (t Template) spec(index int) *api.Template {
	spec := &api.Template{
		EmbeddedTmpl: new(t.Text),
		DestPath:     new(cmp.Or(t.Dest, fmt.Sprintf("local/%d.txt", index))),
		ChangeMode:   new(cmp.Or(t.ChangeMode, "restart")),
		Splay:        new(time.Duration(0)),
		Envvars:      new(t.Env),
		Once:         new(t.Once),
	}
	if t.ChangeMode == "signal" {
		spec.ChangeSignal = new("SIGHUP")
	}
	return spec
}

func nomadServices(names []string) []*api.Service {
	var services []*api.Service
	for _, name := range names {
		services = append(services, &api.Service{Name: name, Provider: "nomad", PortLabel: "http"})
	}
	return services
}

// Run is Submit, then a wait for the task to start.
func (c *Client) Run(ctx context.Context, job Job) (*Task, error) {
	task, err := c.Submit(ctx, job)
	if err != nil {
		return nil, err
	}
	return task, task.WaitStarted(ctx)
}

// Register registers or updates the job, and waits for nothing.
func (c *Client) Register(ctx context.Context, job Job) error {
	if err := c.cluster.allowVariables(ctx, job.Name); err != nil {
		return err
	}
	if _, _, err := c.cluster.API().Jobs().Register(c.Spec(job), writeOptions(ctx)); err != nil {
		return fmt.Errorf("registering job %s: %w", job.Name, err)
	}
	return nil
}

// Submit is Register, then a wait until the servers have placed that version on
// this client. It returns the first task of the newest allocation.
func (c *Client) Submit(ctx context.Context, job Job) (task *Task, err error) {
	if err := c.Register(ctx, job); err != nil {
		return nil, err
	}
	registered, _, err := c.cluster.API().Jobs().Info(job.Name, queryOptions(ctx))
	if err != nil {
		return nil, fmt.Errorf("reading job %s: %w", job.Name, err)
	}
	err = poll(ctx, "job "+job.Name+" to be placed", func(ctx context.Context) error {
		allocs, err := c.allocations(ctx, job.Name)
		if err != nil {
			return err
		}
		for _, alloc := range slices.Backward(allocs) {
			if alloc.JobVersion == *registered.Version && alloc.DesiredStatus == api.AllocDesiredStatusRun {
				task = c.newTask(registered, alloc, registered.LookupTaskGroup(alloc.TaskGroup).Tasks[0])
				return nil
			}
		}
		return errors.New("no allocation")
	})
	return task, err
}

// Tasks returns every task of every allocation that the job has had on this
// client, oldest first. It is for replacements, counts and sidecars.
func (c *Client) Tasks(ctx context.Context, job string) ([]*Task, error) {
	allocs, err := c.allocations(ctx, job)
	if err != nil {
		return nil, err
	}
	var tasks []*Task
	for _, stub := range allocs {
		alloc, _, err := c.cluster.API().Allocations().Info(stub.ID, queryOptions(ctx))
		if err != nil {
			return nil, err
		}
		for _, spec := range alloc.GetTaskGroup().Tasks {
			tasks = append(tasks, c.newTask(alloc.Job, stub, spec))
		}
	}
	return tasks, nil
}

// allocations returns the job's on this client, oldest first.
func (c *Client) allocations(ctx context.Context, job string) ([]*api.AllocationListStub, error) {
	allocs, _, err := c.cluster.API().Jobs().Allocations(job, false, queryOptions(ctx))
	allocs = slices.DeleteFunc(allocs, func(a *api.AllocationListStub) bool { return a.NodeName != c.Name })
	slices.SortStableFunc(allocs, func(a, b *api.AllocationListStub) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	return allocs, err
}

// StopJob tells the servers to stop a job, and does not wait for its tasks.
func (c *Cluster) StopJob(ctx context.Context, job string) error {
	_, _, err := c.API().Jobs().Deregister(job, false, writeOptions(ctx))
	return err
}

// allowVariables lets the job's tasks read beyond nomad/jobs/<job>.
func (c *Cluster) allowVariables(ctx context.Context, job string) error {
	if !c.options.ACLs {
		return nil
	}
	_, err := c.API().ACLPolicies().Upsert(&api.ACLPolicy{
		Name:   job,
		JobACL: &api.JobACL{Namespace: api.DefaultNamespace, JobID: job},
		Rules: `namespace "default" {
  variables {
    path "*"        { capabilities = ["read", "list"] }
    path "denied/*" { capabilities = ["deny"] }
  }
}`,
	}, writeOptions(ctx))
	if err != nil {
		return fmt.Errorf("writing the policy of job %s: %w", job, err)
	}
	return nil
}
