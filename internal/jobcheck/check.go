package jobcheck

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// Check reports on a job that a Loader returned.
func Check(job *Job) *Report {
	report := &Report{JobID: *job.spec.ID, Namespace: *job.spec.Namespace, Tasks: []Task{}, Findings: []Finding{}}
	top := scope{report: report, job: job}
	top.checkMeta(job.spec.Meta)
	for _, group := range job.spec.TaskGroups {
		inGroup := top
		inGroup.group = group
		inGroup.checkMeta(group.Meta)
		inGroup.checkDisconnect()
		for _, task := range group.Tasks {
			inTask := inGroup
			inTask.task = task
			inTask.checkMeta(task.Meta)
			inTask.checkTask()
		}
	}
	order := []Severity{Risk, Note}
	slices.SortStableFunc(report.Findings, func(a, b Finding) int {
		return cmp.Compare(slices.Index(order, a.Severity), slices.Index(order, b.Severity))
	})
	return report
}

// scope is the job, group or task that findings are about.
type scope struct {
	report *Report
	job    *Job
	group  *api.TaskGroup // nil for the job
	task   *api.Task      // nil for the job or a group
}

func (s scope) add(code Code, severity Severity, message, fix string) {
	finding := Finding{Code: code, Severity: severity, Message: message, Fix: fix}
	if s.group != nil {
		finding.Group = *s.group.Name
	}
	if s.task != nil {
		finding.Task = s.task.Name
	}
	if !slices.Contains(s.report.Findings, finding) {
		s.report.Findings = append(s.report.Findings, finding)
	}
}

func (s scope) checkDisconnect() {
	const fix = `disconnect { lost_after = "72h", replace = false }`
	disconnect := cmp.Or(s.group.Disconnect, &api.DisconnectStrategy{})
	lostAfter, stopAfter := value(disconnect.LostAfter), value(disconnect.StopOnClientAfter)
	//nolint:staticcheck // Old job files still have these, and need telling.
	oldLostAfter, oldStopAfter := value(s.group.MaxClientDisconnect), value(s.group.StopAfterClientDisconnect)

	switch {
	case stopAfter > 0:
		s.add(StopOnClientAfter, Risk,
			fmt.Sprintf("The node stops the group %s after it loses the servers, whatever is cached.", plaintext.Duration(stopAfter)),
			"Unless that is the intent, replace stop_on_client_after with lost_after.")
	case lostAfter > 0:
		if value(disconnect.Replace) && !s.jobIs(api.JobTypeSystem, api.JobTypeSysbatch) {
			s.add(Replaced, Note,
				"While the node is cut off the servers start a replacement elsewhere, and at reconnect they stop one of the two.",
				"To keep only the original, set replace = false in the disconnect block.")
		}
	case oldLostAfter > 0:
		s.add(NoLostAfter, Risk,
			"Nomad 1.10 and later ignore max_client_disconnect, so the servers stop the group when a cut-off node reconnects.",
			fmt.Sprintf("Replace it with disconnect { lost_after = %q }.", plaintext.Duration(oldLostAfter)))
	case oldStopAfter > 0:
		s.add(NoLostAfter, Risk,
			fmt.Sprintf("With stop_after_client_disconnect, Nomad 1.9 stops the group %s after the node loses the servers. "+
				"Later versions ignore it, and stop the group at reconnect.", plaintext.Duration(oldStopAfter)),
			"Replace it with "+fix+".")
	default:
		s.add(NoLostAfter, Risk,
			"The servers mark the group lost when its node misses heartbeats, and stop it as soon as the node reconnects.",
			"Add "+fix+" to the group, with a time beyond your longest outage.")
	}
}

func (s scope) jobIs(types ...string) bool { return slices.Contains(types, *s.job.spec.Type) }

func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}
