package jobcheck

import (
	"cmp"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/policy"
)

// DefaultOutage is the default stale_limit of a node.
const DefaultOutage = 72 * time.Hour

// Assumptions are what a job is judged by.
type Assumptions struct {
	Outage     time.Duration
	Reschedule bool // its nodes have stale_reschedule
}

// Check reports what an outage would cost a job that a Loader returned.
func Check(job *Job, assumed Assumptions) *Report {
	report := &Report{
		JobID: *job.spec.ID, Namespace: *job.spec.Namespace, File: job.file, OutageSeconds: int64(assumed.Outage.Seconds()),
		Tasks: []Task{}, Findings: []Finding{},
	}
	top := scope{report: report, job: job, outage: assumed.Outage}
	// The node has no limit, so that any limit in a job counts as shorter.
	top.node = policy.Policy{StaleOK: true, Reschedule: assumed.Reschedule}
	top.checkMeta(job.spec.Meta)
	top.checkPeriodic()
	for _, group := range job.spec.TaskGroups {
		inGroup := top
		inGroup.group = group
		inGroup.checkMeta(group.Meta)
		inGroup.checkDisconnect()
		inGroup.checkVolumes()
		inGroup.checkServices(group.Services)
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
	outage time.Duration
	node   policy.Policy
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

func (s scope) checkPeriodic() {
	if periodic := s.job.spec.Periodic; periodic != nil && value(periodic.Enabled) {
		s.add(Periodic, Risk,
			"The servers launch each run, so none starts on a node that is cut off.",
			"Remove the periodic block, and let the task stay running and keep the schedule itself. "+
				"Give the job a new ID and stop the old one, since Nomad refuses that change to a registered job.")
	}
}

func (s scope) jobIs(types ...string) bool { return slices.Contains(types, *s.job.spec.Type) }

func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}
