package fleet

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestEnduranceIsTheFirstOfTheJobsLimitsAndWhatTheNodeReports(t *testing.T) {
	lease := structs.Endurance{Cause: structs.CauseLease, Seconds: 360, MostSeconds: 3600, Subject: `secret "db"`}
	due := func(in time.Duration) status.Due {
		return status.Due{Cause: lease.Cause, Subject: lease.Subject, At: time.Now().Add(in)}
	}
	for name, c := range map[string]struct {
		report          status.Report
		stock, away     bool
		template, limit string
		cause, runsOut  structs.Cause
		seconds         int64
	}{
		"no report":         {cause: structs.CauseLostAfter, seconds: 7200},
		"a lease":           {report: status.Report{First: lease}, cause: structs.CauseLease, seconds: 360},
		"a lease that ends": {report: status.Report{First: lease, Due: due(time.Hour)}, cause: structs.CauseLease, runsOut: structs.CauseLease, seconds: 3600},
		"a dead lease":      {report: status.Report{First: lease, Due: due(-time.Hour)}, cause: structs.CauseLease, runsOut: structs.CauseLease},
		"away for 1m":       {report: status.Report{First: lease}, away: true, cause: structs.CauseLease, runsOut: structs.CauseLostAfter, seconds: 300},
		"another limit":     {report: status.Report{LimitSeconds: new(int64(60))}, cause: structs.CauseStaleLimit, seconds: 60},
		"no limit":          {report: status.Report{LimitSeconds: new(int64(0))}, limit: "90", cause: structs.CauseLostAfter, seconds: 7200},
		"a query":           {template: `{{ key "a" }}`, limit: "90", cause: structs.CauseStaleLimit, seconds: 90},
		"no query":          {template: `{{ env "A" }}`, limit: "90", cause: structs.CauseLostAfter, seconds: 7200},
		"none on stock":     {template: "text", stock: true, cause: structs.CauseLostAfter, seconds: 7200},
		"back on stock":     {report: status.Report{First: lease}, stock: true, cause: structs.CauseUnprotected, seconds: 303},
	} {
		text, err := json.Marshal(c.report)
		must.NoError(t, err)
		a := alloc{ID: "a", JobID: "web", TaskGroup: "main", DesiredStatus: api.AllocDesiredStatusRun, TaskStates: map[string]taskState{
			"app": {Events: []taskEvent{{Details: map[string]string{structs.DetailForecast: string(text)}}}},
		}}
		node := &api.Node{Status: api.NodeStatusReady, StatusUpdatedAt: time.Now().Add(-time.Minute).Unix(), Meta: map[string]string{}}
		if !c.stock {
			node.Meta = map[string]string{structs.NodeMetaVersion: "1", structs.NodeMetaStaleOK: "true", structs.NodeMetaStaleLimit: c.limit}
		}
		if c.away {
			node.Status = api.NodeStatusDisconnected
		}
		job := &api.Job{TaskGroups: []*api.TaskGroup{{
			Name: new("main"), Disconnect: &api.DisconnectStrategy{LostAfter: new(2 * time.Hour)}, Tasks: []*api.Task{{Name: "app", Templates: []*api.Template{{EmbeddedTmpl: &c.template}}}},
		}}}
		got := judge(node, knowledge{allocs: map[string][]alloc{"": {a}}, jobs: map[jobVersion]*api.Job{a.job(): job}})
		must.Eq(t, [2]structs.Cause{c.cause, c.runsOut}, [2]structs.Cause{got.Endurance.Cause, structs.Cause(got.RunsOut)}, must.Sprint(name))
		must.Between(t, c.seconds-2, got.Endurance.Seconds, c.seconds, must.Sprint(name))
		must.Eq(t, c.seconds > 1000, Lasts(got, 1000*time.Second), must.Sprint(name))
	}
}
