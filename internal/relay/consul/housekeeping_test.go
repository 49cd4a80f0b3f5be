package consul

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

// agentRig has a Consul whose agent numbers its answers, after the text in listed.
func agentRig(t *testing.T) (_ *rig, listed *atomic.Value) {
	var asked atomic.Int64
	listed, others := &atomic.Value{}, fakeConsul()
	listed.Store("")
	r := newRig(t, http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		if in.Method == http.MethodGet && strings.HasPrefix(in.URL.Path, "/v1/agent/") {
			_, _ = fmt.Fprint(w, listed.Load(), asked.Add(1))
		} else {
			others.ServeHTTP(w, in)
		}
	}))
	r.fromNomad.Store(true)
	return r, listed
}

func (r *rig) mustList(token, want string) {
	r.t.Helper()
	_, got := r.call("GET", "/v1/agent/services", token, "")
	must.Eq(r.t, want, got)
}

func TestOnlyNomadsOwnHousekeepingIsAnsweredLocally(t *testing.T) {
	r, _ := agentRig(t)
	r.mustList("node", "1")
	r.mustList("node", "1")
	r.mustList("another", "2")
	_, filtered := r.call("GET", "/v1/agent/services?filter=x", "node", "")
	must.Eq(t, "3", filtered)

	r.fromNomad.Store(false)
	r.mustList("node", "4")
	r.mustList("node", "5")
}

func TestHousekeepingIsAskedAgainAfterWhateverCouldChangeIt(t *testing.T) {
	r, _ := agentRig(t)
	r.mustList("node", "1")
	r.call("PUT", "/v1/kv/app", "app", "value")
	r.mustList("node", "1")

	r.fromNomad.Store(false)
	r.call("PUT", "/v1/agent/service/register", "app", "{}")
	r.fromNomad.Store(true)
	r.mustList("node", "2")

	r.relay.Refresh()
	r.mustList("node", "3")
	r.mustList("node", "3")

	r.monitor.Drill(time.Hour)
	status, _ := r.call("GET", "/v1/agent/services", "node", "")
	must.Eq(t, http.StatusBadGateway, status)
}

func TestAListWithNomadsOwnServicesIsNeverKept(t *testing.T) {
	r, listed := agentRig(t)
	listed.Store(`"_nomad-task-web" `)
	r.mustList("node", `"_nomad-task-web" 1`)
	r.mustList("node", `"_nomad-task-web" 2`)
}
