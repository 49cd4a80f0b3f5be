package agent

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/workload"
)

// rebooted opens a node that is to start one task with that driver.
func (r *rig) rebooted(driver string) *rig {
	r.settings += "\nstale_reboot = true"
	r.open().place("a", nil)
	must.SliceEmpty(r.t, r.host.Needed(), must.Sprint("no job is stored for it"))
	r.host.Workloads = func(string) workload.Workload {
		return workload.Workload{Tasks: []workload.Task{{Name: "app", Driver: driver}}}
	}
	return r
}

func TestNomadWaitsForDockerOnlyWhileTasksWouldFailForGood(t *testing.T) {
	for name, c := range map[string]struct {
		driver string
		edit   func(r *rig, stop func())
		want   time.Duration
	}{
		"dockerd never comes":  {"docker", func(*rig, func()) {}, dockerWait},
		"another driver":       {"exec", func(*rig, func()) {}, 0},
		"no stale_reboot":      {"docker", func(r *rig, _ func()) { r.config.Settings.StaleReboot = false }, 0},
		"dockerd is on TCP":    {"docker", func(r *rig, _ func()) { r.config.Docker.Socket = "" }, 0},
		"the servers are away": {"docker", func(r *rig, _ func()) { r.rpc.Link.Drill(time.Hour) }, dockerWait},
		"the servers answer":   {"docker", func(r *rig, _ func()) { time.AfterFunc(900*time.Millisecond, r.rpc.Link.Answered) }, time.Second},
		"the agent is stopped": {"docker", func(_ *rig, stop func()) { time.AfterFunc(time.Second, stop) }, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			synctest.Test(t, func(t *testing.T) {
				ctx, stop := context.WithCancel(t.Context())
				defer stop()
				defer r.stop()
				c.edit(r.rebooted(c.driver), stop)
				began := time.Now()
				r.awaitDocker(ctx)
				must.Eq(t, c.want, time.Since(began))
				why, unstarted := r.withheld()
				must.Eq(t, "", why)
				must.False(t, unstarted)
			})
		})
	}
}

func TestDockersSocketIsNotEnoughAndStatusSaysWhyNomadWaits(t *testing.T) {
	r := newRig(t).rebooted("docker")
	r.rpc.Link.Drill(time.Hour)
	var pings atomic.Int64
	var warnings atomic.Value
	r.serveSocket("docker.sock", http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		if warnings.Store(r.warnings()); pings.Add(1) < 3 || in.URL.Path != "/_ping" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	r.awaitDocker(t.Context())
	must.Eq(t, 3, pings.Load())
	must.StrContains(t, warnings.Load().(string), "would not find dockerd at "+r.path("docker.sock"))
	must.Eq(t, 1, strings.Count(r.logs(), "waiting for dockerd"))
}
