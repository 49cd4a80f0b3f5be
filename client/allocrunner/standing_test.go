package allocrunner

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/templates"
)

func TestDoubtOutlastsAnAllocationThatNeverStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := hclog.NewNullLogger()
		r := Open(durable.Open(durable.Options{Log: log}), t.TempDir(), policy.Policy{StaleOK: true}, log)
		task := Task{Name: "app"}
		task.Templates.Add(`{{ key "app" }}`, "", "")
		r.Learn(&Alloc{ID: "new", Tasks: []Task{task}})
		doubtful := func() bool { return r.Standing(servicecache.Owner{}, templates.Label("key", "app")).Doubtful }

		r.End("new", false)
		must.True(t, doubtful())
		ended := time.Now()
		<-r.Changed()
		must.Eq(t, lingerFor, time.Since(ended))
		must.False(t, doubtful())
	})
}
