package allocrunner

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/templates"
)

func TestDoubtOutlastsAnAllocationThatNeverStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, dir := hclog.NewNullLogger(), t.TempDir()
		must.NoError(t, os.MkdirAll(filepath.Join(dir, "new", "app", "private"), 0o700))
		r := Open(durable.Open(durable.Options{Log: log}), dir, policy.Policy{StaleOK: true}, log)
		task := Task{Name: "app"}
		task.Templates.Add(`{{ key "app" }}`, "", "")
		r.Learn(&Alloc{ID: "new", Tasks: []Task{task}})
		doubtful := func() bool {
			return r.Standing(servicecache.Owner{}, templates.Label("key", "app")).Stage == query.Unknown
		}

		r.End("new", false)
		must.True(t, doubtful())
		ended := time.Now()
		<-r.Changed()
		must.Eq(t, lingerFor, time.Since(ended))
		must.False(t, doubtful())
	})
}
