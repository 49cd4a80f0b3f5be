//go:build full

package agent

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/test/swtpm"
)

// Each start without the TPM waits 5 s for it.
func TestFullACacheWaitsForItsTPMUntilAnUpstreamAnswers(t *testing.T) {
	r, chip, consul := newRig(t), swtpm.Start(t), servers.Consul()
	t.Setenv("HOLDOVER_TPM", chip.Socket)
	var hasServers atomic.Bool
	cutOff := http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		if hasServers.Load() {
			consul.ServeHTTP(w, in)
		} else if !strings.HasPrefix(in.URL.Path, "/v1/agent/") {
			http.Error(w, "No known Consul servers", http.StatusInternalServerError)
		}
	})
	r.consul, r.vault = r.serve(cutOff).URL, r.serve(cutOff).URL
	locked := r.path("data/holdover/cache.db.locked")
	r.boot().place("a", nil, everyUpstream...)
	r.Issue(time.Minute)

	chip.Off()
	must.StrContains(t, r.boot().warnings(), "the TPM does not answer")
	for path, want := range map[string]int{"/v1/agent/services": http.StatusOK, templateRead: http.StatusInternalServerError} {
		status, _ := r.get(r.addresses.Consul["default"], path)
		must.Eq(t, want, status)
	}
	chip.On()
	mustHaveEverything(t, r.boot(), "tpm")

	chip.Off()
	r.boot()
	must.FileExists(t, locked)
	hasServers.Store(true)
	r.get(r.addresses.Consul["default"], templateRead)
	must.FileNotExists(t, locked)

	// The TPM is gone for good.
	r.place("b", nil, "vault/default")
	must.Eq(t, 1, r.boot().Status().Cache.Entries)
	must.True(t, r.Status().Cache.Durable)
	must.FileNotExists(t, locked)
}
