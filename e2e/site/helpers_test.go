package site

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

// balancer is a job that gets a signal for each new render of its templates.
func balancer(name string, texts ...string) cluster.Job {
	job := cluster.Job{Name: name}
	for _, text := range texts {
		job.Templates = append(job.Templates, cluster.Template{Text: text, ChangeMode: "signal"})
	}
	return job
}

func addressesOf(query string) string {
	return `{{ range nomadService ` + query + ` }}{{ .Address }} {{ end }}`
}

// lists holds if a template of each task has these words, in any order.
func lists(template int, want string, tasks ...*cluster.Task) scenario.Condition {
	return scenario.EachTask(tasks, func(task *cluster.Task) error {
		if got := strings.Join(slices.Sorted(strings.FieldsSeq(task.Rendered(template))), " "); got != want {
			return fmt.Errorf("lists %q in template %d, want %q", got, template, want)
		}
		return nil
	})
}

// renderNoMore returns the condition that no first template's file has been written since.
func renderNoMore(tasks ...*cluster.Task) scenario.Condition {
	written := func(task *cluster.Task) (at time.Time) {
		if info, err := os.Stat(task.RenderedPath(0)); err == nil {
			at = info.ModTime()
		}
		return at
	}
	before := map[*cluster.Task]time.Time{}
	for _, task := range tasks {
		before[task] = written(task)
	}
	return scenario.EachTask(tasks, func(task *cluster.Task) error {
		if !written(task).Equal(before[task]) {
			return fmt.Errorf("has rendered again, and has %q", task.Rendered(0))
		}
		return nil
	})
}
