package fingerprint_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/gate/fingerprint"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/internal/workload"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// restart is an agent's start in an outage, after a run with Consul up.
type restart struct {
	bound   structs.Kind
	task    allocrunner.Task
	token   string
	status  int // zero for silence
	contact time.Time
}

func TestTheLastAnswerIsOnlyForASystemJobAtTheStart(t *testing.T) {
	for name, c := range map[string]struct {
		change   func(*restart)
		replayed bool
	}{
		"refused":          {func(*restart) {}, true},
		"silent":           {func(r *restart) { r.status = 0 }, true},
		"answered":         {func(r *restart) { r.status = http.StatusOK }, false},
		"denied":           {func(r *restart) { r.status = http.StatusForbidden }, false},
		"another token":    {func(r *restart) { r.token = "app" }, false},
		"another upstream": {func(r *restart) { r.bound = structs.KindVault }, false},
		"never started":    {func(r *restart) { r.task.Progress = allocrunner.Progress{} }, false},
		"opted out":        {func(r *restart) { r.task.Meta = map[string]string{"holdover_stale_ok": "false"} }, false},
		"later":            {func(r *restart) { r.contact = time.Now() }, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			n := node.New(t, policy.Policy{StaleOK: true})
			consul := n.Upstream(upstream.ID{Kind: structs.KindConsul, Name: "default"})
			r := restart{bound: structs.KindConsul, task: allocrunner.Task{Progress: node.Running}, token: "node", status: http.StatusBadGateway}
			config := fingerprint.Config{
				Gate: n.Gate, Tasks: n.Tasks, File: n.File, FirstContact: func() time.Time { return r.contact },
				Workloads: func(string) workload.Workload { return workload.Workload{Attributes: []structs.Kind{r.bound}} },
			}
			ask := func(status int, body string) string {
				return string(fingerprint.New(config).Ask(t.Context(), consul.Monitor, r.token, func(ctx context.Context) *httplink.Reply {
					if status == 0 {
						<-ctx.Done()
					}
					return &httplink.Reply{Status: status, Body: []byte(body)}
				}).Body)
			}
			must.Eq(t, "old", ask(http.StatusOK, "old"))
			c.change(&r)
			n.AddTask("a", r.task)
			must.Eq(t, c.replayed, ask(r.status, "new") == "old", must.Sprint(name))
		})
	}
}

func TestAFingerprintThatFailedAtTheStartIsAwaited(t *testing.T) {
	n := node.New(t, policy.Policy{StaleOK: true})
	consul := n.Monitor(upstream.ID{Kind: structs.KindConsul, Name: "default"})
	var contact time.Time
	k := fingerprint.New(fingerprint.Config{Tasks: n.Tasks, File: n.File, FirstContact: func() time.Time { return contact }})
	must.True(t, k.Claims(consul.ID, "node"))
	contact = time.Now()
	must.False(t, k.Claims(consul.ID, "app"))
	must.True(t, k.Claims(consul.ID, "node"))
	k.Ask(t.Context(), consul, "node", func(context.Context) *httplink.Reply { return &httplink.Reply{Status: http.StatusOK} })
	must.False(t, k.Claims(consul.ID, "node"))
}

func TestOnlyNomadsAnswerIsKeptAndALiveOneIsNeverReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := node.New(t, policy.Policy{StaleOK: true})
		consul := n.Upstream(upstream.ID{Kind: structs.KindConsul, Name: "default"})
		n.AddTask("a", allocrunner.Task{Progress: node.Running})
		var contact time.Time
		k := fingerprint.New(fingerprint.Config{
			Gate: n.Gate, Tasks: n.Tasks, File: n.File, FirstContact: func() time.Time { return contact },
			Workloads: func(string) workload.Workload {
				return workload.Workload{Attributes: []structs.Kind{structs.KindConsul}}
			},
		})
		ask := func(token string, status int, body string, meanwhile func(context.Context)) string {
			return string(k.Ask(t.Context(), consul.Monitor, token, func(ctx context.Context) *httplink.Reply {
				meanwhile(ctx)
				return &httplink.Reply{Status: status, Body: []byte(body)}
			}).Body)
		}
		ask("node", http.StatusOK, "first", func(ctx context.Context) {
			time.Sleep(time.Minute)
			must.NoError(t, ctx.Err(), must.Sprint("with nothing to give in its place, a slow answer is awaited"))
		})
		must.Eq(t, "late", ask("node", http.StatusOK, "late", func(context.Context) { contact = time.Now() }))
		ask("app", http.StatusOK, "an application's", func(context.Context) {})

		contact = time.Time{}
		must.Eq(t, "first", ask("node", http.StatusBadGateway, "", func(context.Context) {}))
	})
}
