package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// A node is one side of the comparison.
type node struct {
	options cluster.ClientOptions
	suffix  string // of its jobs' names, which must be unique in the cluster

	client *cluster.Client
	tasks  map[string]*cluster.Task // by job, without the suffix
	shown  map[string]int           // each task's PID in the last table
}

func (n *node) start(ctx context.Context, c *cluster.Cluster) (err error) {
	n.tasks, n.shown = map[string]*cluster.Task{}, map[string]int{}
	n.client, err = c.StartClient(ctx, n.options)
	return err
}

func (n *node) waitStarted(ctx context.Context) error {
	for _, task := range n.tasks {
		if err := task.WaitStarted(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) alive() (count int) {
	for _, task := range n.tasks {
		if task.Alive() {
			count++
		}
	}
	return count
}

func (d *demo) onBoth(do func(*node) error) error {
	var group errgroup.Group
	group.Go(func() error { return do(&d.stock) })
	group.Go(func() error { return do(&d.holdover) })
	return group.Wait()
}

func (d *demo) submit(ctx context.Context, jobs ...cluster.Job) error {
	for _, job := range jobs {
		if err := d.onBoth(func(n *node) (err error) {
			own := job
			own.Name += n.suffix
			n.tasks[job.Name], err = n.client.Submit(ctx, own)
			return err
		}); err != nil {
			return err
		}
		d.jobs = append(d.jobs, job.Name)
	}
	return nil
}

// compare prints the two nodes' tasks side by side.
func (d *demo) compare() {
	rows := [][3]cell{{{bold, "Job"}, {bold, "Stock Nomad"}, {bold, "Holdover"}}}
	for _, job := range d.jobs {
		rows = append(rows, [3]cell{{text: job}, d.stock.describe(job), d.holdover.describe(job)})
	}
	d.table(rows)
}

// describe goes by the process table and the rendered file. Only for a task
// that has never had a process does it ask the servers.
func (n *node) describe(job string) cell {
	task := n.tasks[job]
	before, pid := n.shown[job], task.PID()
	n.shown[job] = pid
	switch {
	case task.Alive():
		which := "new"
		if before == pid {
			which = "same"
		}
		return cell{green, strings.TrimSpace(fmt.Sprintf("%-17s %s", which+" PID "+strconv.Itoa(pid), render(task)))}
	case pid != 0:
		return cell{red, "dead"}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	switch state, err := task.State(ctx); {
	case err != nil:
		return cell{yellow, "not started"}
	case state.Failed:
		return cell{red, "failed to start"}
	}
	return cell{yellow, "waiting to start"}
}

func render(task *cluster.Task) string {
	if strings.HasPrefix(task.JobID, plain.Name) {
		return ""
	}
	return task.Rendered(0)
}

// A condition returns nil if it holds, and otherwise says what it saw.
type condition = func() error

func all(conditions ...condition) condition {
	return func() error {
		for _, holds := range conditions {
			if err := holds(); err != nil {
				return err
			}
		}
		return nil
	}
}

// running holds if the task is alive, has started exactly this often, and has
// this in its file.
func (n *node) running(job cluster.Job, starts int, file string) condition {
	return func() error {
		switch task := n.tasks[job.Name]; {
		case !task.Alive():
			return fmt.Errorf("%s is not running", task.JobID)
		case len(task.Starts()) != starts:
			return fmt.Errorf("%s has started %d times, not %d", task.JobID, len(task.Starts()), starts)
		case render(task) != file:
			return fmt.Errorf("%s has rendered %q, not %q", task.JobID, render(task), file)
		}
		return nil
	}
}

// follow moves on to the job's newest allocation. The servers replace one that
// was still pending when they lost its node, whatever its lost_after.
func (n *node) follow(ctx context.Context, job cluster.Job) condition {
	return func() error {
		tasks, err := n.client.Tasks(ctx, job.Name+n.suffix)
		if len(tasks) > 0 {
			n.tasks[job.Name] = tasks[len(tasks)-1]
		}
		return err
	}
}

func (n *node) dead(job cluster.Job) condition {
	return func() error {
		if task := n.tasks[job.Name]; task.Alive() {
			return fmt.Errorf("%s is still running", task.JobID)
		}
		return nil
	}
}

func (n *node) neverStarted(job cluster.Job) condition {
	return func() error {
		if task := n.tasks[job.Name]; task.PID() != 0 || render(task) != "" {
			return fmt.Errorf("%s has started or rendered, with Vault away", task.JobID)
		}
		return nil
	}
}

// reportedAs holds if the servers have the job's allocation in that status.
func (n *node) reportedAs(ctx context.Context, job cluster.Job, status string) condition {
	return func() error {
		alloc, err := n.tasks[job.Name].Allocation(ctx)
		if err == nil && alloc.ClientStatus != status {
			err = fmt.Errorf("%s is %s, not %s", alloc.JobID, alloc.ClientStatus, status)
		}
		return err
	}
}

func (n *node) fresh(ctx context.Context) condition {
	return func() error {
		out, err := n.client.Holdover(ctx, "status")
		if err == nil && out.ExitCode != 0 {
			err = errors.New("not all is fresh:\n" + out.String())
		}
		return err
	}
}
