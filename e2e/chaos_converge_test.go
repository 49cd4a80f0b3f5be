//go:build full

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// converge expects everything to settle, now that all faults are mended, and
// then to follow one more change, which a template that has died would miss.
func (c *chaos) converge() {
	c.logf("converging")
	c.awaitConvergence()
	for _, kind := range allKinds {
		c.change(kind)
	}
	c.awaitConvergence()
}

func (c *chaos) awaitConvergence() {
	for deadline := time.Now().Add(patience); ; {
		c.watch(500 * time.Millisecond)
		c.redeployTheFallen()
		err := firstBroken([]condition{c.tasksConverged, c.servicesConverged, c.statusConverged})
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			c.t.Log(holdover(c.t, c.client, "status", "-verbose"))
			c.t.Fatalf("no convergence after %s: %v", patience, err)
		}
	}
}

// redeployTheFallen stands in for rescheduling, for jobs whose allocation ended
// in a way that the model allows.
func (c *chaos) redeployTheFallen() {
	for _, job := range c.jobs {
		tasks := c.tasksOf(job)
		if len(tasks) > 0 && !slices.ContainsFunc(tasks, func(task *chaosTask) bool { return !task.ending }) {
			c.deploy(job)
		}
	}
}

// tasksOf returns those of the job's latest release.
func (c *chaos) tasksOf(job *chaosJob) (tasks []*chaosTask) {
	for _, task := range c.tasks {
		if task.job == job && task.release == job.release {
			tasks = append(tasks, task)
		}
	}
	return tasks
}

func (c *chaos) liveTasks() (tasks []*chaosTask) {
	for _, job := range c.jobs {
		tasks = append(tasks, slices.DeleteFunc(c.tasksOf(job), func(task *chaosTask) bool { return task.ending })...)
	}
	return tasks
}

func (c *chaos) tasksConverged() error {
	live := c.liveTasks()
	for _, job := range c.jobs {
		if !slices.ContainsFunc(live, func(task *chaosTask) bool { return task.job == job }) {
			return fmt.Errorf("release %d of %s has no allocation", job.release, job.name)
		}
	}
	for _, task := range c.tasks {
		if wanted := slices.Contains(live, task); task.Alive() != wanted {
			return fmt.Errorf("task %s has alive=%t, want %t", task, !wanted, wanted)
		}
	}
	for _, task := range live {
		for _, kind := range task.job.reads {
			if got, want := task.values()[string(kind)], chaosSecret+strconv.Itoa(c.written[kind]); got != want {
				return fmt.Errorf("task %s has rendered %q from %s, want %q", task, got, kind, want)
			}
		}
		switch {
		case task.reported != api.AllocClientStatusRunning:
			return fmt.Errorf("the servers have task %s as %s", task, task.reported)
		case task.job.noop || task.interrupted:
		case !task.current() && c.renderedWhileStarting(task):
		case !task.current():
			return fmt.Errorf("task %s has not restarted on its new values or token", task)
		case task.token() != "" && !task.lateToken && !c.tokenWorks(task.token()):
			return fmt.Errorf("task %s has a dead Vault token", task)
		}
	}
	return nil
}

// renderedWhileStarting reports whether the task's file last changed before its
// start was complete. Stock Nomad drops the restart for such a change, although
// the process may already have been given the old environment.
func (c *chaos) renderedWhileStarting(task *chaosTask) bool {
	state, err := task.State(c.t.Context())
	must.NoError(c.t, err)
	file, err := os.Stat(task.RenderedPath(0))
	must.NoError(c.t, err)
	before := state.StartedAt.Sub(file.ModTime())
	return before > 0 && before < chaosSettling
}

func (c *chaos) servicesConverged() error {
	services, _, err := c.cluster.API().Services().Get("db", nil)
	if err != nil {
		return err
	}
	var registered, want []string
	for _, service := range services {
		registered = append(registered, service.AllocID)
	}
	lists := map[string][]string{"the servers": registered}
	for _, task := range c.liveTasks() {
		if task.job.service {
			want = append(want, task.AllocID)
		}
		if task.job.lister {
			lists["task "+task.String()] = strings.Fields(task.Rendered(1))
		}
	}
	slices.Sort(want)
	for who, got := range lists {
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("the instances of db are %.8s for %s, want %.8s", got, who, want)
		}
	}
	return nil
}

func (c *chaos) statusConverged() error {
	status, err := readStatus(c.t, c.client)
	if err != nil {
		return err
	}
	for _, upstream := range status.Upstreams {
		if upstream.State != structs.UpstreamUp {
			return fmt.Errorf("%s is %s", upstream.Kind, upstream.State)
		}
	}
	for _, task := range status.Tasks {
		if task.State != structs.StateFresh {
			return fmt.Errorf("allocation %.8s is %s: %s", task.AllocID, task.State, task.Reason)
		}
	}
	if len(status.Tasks) != len(c.jobs) || status.Cache.HeldRequests > 0 || !status.Cache.Durable || len(status.Warnings) > 0 {
		return fmt.Errorf("status has %d tasks for %d jobs, cache %+v, warnings %v", len(status.Tasks), len(c.jobs), status.Cache, status.Warnings)
	}
	return nil
}

func (c *chaos) mustHaveLoggedNoSecret() {
	secrets := []string{chaosSecret, c.cluster.Consul.NodeToken, "eyJhbGci"} // the last begins every JWT
	for _, task := range c.tasks {
		for _, start := range task.starts {
			if token := start.Env["VAULT_TOKEN"]; token != "" {
				secrets = append(secrets, token)
			}
		}
	}
	for line := range strings.Lines(c.client.Log()) {
		for _, secret := range secrets {
			must.StrNotContains(c.t, line, secret)
		}
	}
}
