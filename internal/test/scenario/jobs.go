package scenario

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// SubmitJob returns once the job is placed. Its task may never start.
func SubmitJob(t *testing.T, client *cluster.Client, job cluster.Job) *cluster.Task {
	t.Helper()
	task, err := client.Submit(t.Context(), job)
	must.NoError(t, err)
	return task
}

// RunJob returns once the job's task runs.
func RunJob(t *testing.T, client *cluster.Client, job cluster.Job) *cluster.Task {
	t.Helper()
	return RunJobs(t, client, job)[0]
}

// RunJobs starts the jobs side by side, and returns their tasks in order.
func RunJobs(t *testing.T, client *cluster.Client, jobs ...cluster.Job) []*cluster.Task {
	t.Helper()
	tasks := make([]*cluster.Task, len(jobs))
	for i, job := range jobs {
		tasks[i] = SubmitJob(t, client, job)
	}
	for _, task := range tasks {
		must.NoError(t, task.WaitStarted(t.Context()))
	}
	return tasks
}

// Templates makes a template of each text, which restarts its task on change.
func Templates(texts ...string) []cluster.Template {
	list := make([]cluster.Template, len(texts))
	for i, text := range texts {
		list[i].Text = text
	}
	return list
}

// Readers returns a job for each upstream that renders what PutEverywhere stored.
func Readers(job, name string) []cluster.Job {
	return []cluster.Job{
		{Name: job + "-nomad", Templates: Templates(fmt.Sprintf(`{{ with nomadVar %q }}{{ .value }}{{ end }}`, name))},
		{Name: job + "-consul", Templates: Templates(fmt.Sprintf(`{{ key %q }}`, name))},
		{Name: job + "-vault", Vault: true, Templates: Templates(fmt.Sprintf(`{{ with secret "kv1/%s" }}{{ .Data.value }}{{ end }}`, name))},
	}
}

// Followers are Readers that a change signals, and does not restart.
func Followers(job, name string) []cluster.Job {
	jobs := Readers(job, name)
	for _, job := range jobs {
		job.Templates[0].ChangeMode = "signal"
	}
	return jobs
}

// VariableReader returns a job that renders the value of a Nomad variable.
func VariableReader(job, path string) cluster.Job { return Readers(job, path)[0] }

func VaultJob(name, changeMode, text string) cluster.Job {
	return cluster.Job{Name: name, Vault: true, Templates: []cluster.Template{{Text: text, ChangeMode: changeMode}}}
}

// PolicyJob reads the variable "app". Its meta is the job's, the group's and
// the task's, as far as given.
func PolicyJob(name string, meta ...map[string]string) cluster.Job {
	meta = append(meta, nil, nil, nil)
	return cluster.Job{Name: name, Meta: meta[0], Templates: Readers("", "app")[0].Templates, Edit: func(job *api.Job) {
		job.TaskGroups[0].Meta, job.TaskGroups[0].Tasks[0].Meta = meta[1], meta[2]
	}}
}

func MetaStaleOK(value string) map[string]string {
	return map[string]string{structs.MetaStaleOK: value}
}

func AsSystemJob(job *api.Job) {
	job.Type = new(api.JobTypeSystem)
	job.TaskGroups[0].ReschedulePolicy = nil
}

// Backend is a job whose task registers "web", with its address in the node's meta.
// It restarts once, 3 s after a crash.
func Backend(name, address string, tags ...string) cluster.Job {
	return cluster.Job{Name: name, TaskServices: []string{"web"}, Edit: func(job *api.Job) {
		group := job.TaskGroups[0]
		group.RestartPolicy.Attempts, group.RestartPolicy.Delay = new(1), new(3*time.Second)
		service := group.Tasks[0].Services[0]
		service.Address, service.Tags = address, tags
	}}
}
