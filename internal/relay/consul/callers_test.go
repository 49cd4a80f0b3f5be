package consul

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

var fakeConsul = servers.Consul

// asksAnything is a task that runs, with a template from a file.
var asksAnything = allocrunner.Task{Progress: node.Running, Templates: templates.Use{Opaque: true}}

func jwt(claims, signature string) string {
	return "e30." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + "." + signature
}

func (r *rig) login(jwt string) (int, string) {
	return r.call("POST", "/v1/acl/login", "", fmt.Sprintf(`{"AuthMethod":"m","BearerToken":%q,"Meta":{"requested_by":"nomad_task_app"}}`, jwt))
}

const (
	read      = "/v1/kv/app?stale=&wait=1s"
	appClaims = `{"nomad_allocation_id":"alloc","nomad_task":"app"}`
)

func (r *rig) mustRead(path, token string, wantStatus int) {
	r.t.Helper()
	status, body := r.call("GET", path, token, "")
	must.Eq(r.t, wantStatus, status, must.Sprint(path, " ", token))
	if status == http.StatusOK {
		must.Eq(r.t, fmt.Sprintf(`["for %s"]`, token), body)
	}
}

// nomad#27824
func TestAQueryUnderAnotherTokenIsAMiss(t *testing.T) {
	r := newRig(t, fakeConsul())
	r.AddTask("alloc", asksAnything)
	r.mustRead(read, "shared", http.StatusOK)
	r.monitor.Drill(time.Hour)
	r.mustRead(read, "shared", http.StatusOK)
	r.mustRead(read, "", http.StatusBadGateway)
	r.mustRead(read, "other", http.StatusBadGateway)
	r.mustRead(read+"&dc=two", "shared", http.StatusBadGateway)
}

func TestAnAnswerOutlastsAnUpgradeToANomadThatSendsAPlaceholder(t *testing.T) {
	r := newRig(t, fakeConsul())
	r.AddTask("alloc", asksAnything)
	const private = "/v1/kv/private?stale="
	r.mustRead(read, "", http.StatusOK)
	r.mustRead(private, "the node's", http.StatusOK)
	r.mustRead("/v1/kv/new?stale=", "invalid-token", http.StatusOK) // Consul gets what Nomad sent
	r.monitor.Drill(time.Hour)
	_, body := r.call("GET", read, "invalid-token", "")
	must.Eq(t, `["for "]`, body)
	r.mustRead(private, "invalid-token", http.StatusBadGateway)
}

func TestAnApplicationsCallsAreNeverCached(t *testing.T) {
	r := newRig(t, fakeConsul())
	task := allocrunner.Task{Progress: node.Running}
	task.Templates.Add(`{{ key "app" }}`, "", "")
	r.AddTask("alloc", task)
	r.login(jwt(`{"nomad_allocation_id":"alloc","nomad_service":"web"}`, "a"))
	calls := [][2]string{
		{"/v1/kv/lock", ""}, {read + "&consistent", ""}, {read + "&raw", ""}, {"/v1/session/list?stale", ""},
		{"/v1/agent/self", ""}, {"/v1/catalog/datacenters", ""}, {read, "token-1"},
	}
	for _, call := range calls {
		r.mustRead(call[0], call[1], http.StatusOK)
	}
	entries, _ := r.Cache.Size()
	must.Eq(t, 0, entries)

	r.mustRead(read, "", http.StatusOK)
	r.monitor.Drill(time.Hour)
	for _, call := range calls {
		r.mustRead(call[0], call[1], http.StatusBadGateway)
	}
}

func TestOnlyAJWTThatTheClientWasGivenLeadsToATasksAnswers(t *testing.T) {
	r := newRig(t, fakeConsul())
	owner := r.AddTask("alloc", asksAnything)
	r.given[jwt(appClaims, "real")] = true
	r.login(jwt(appClaims, "real"))
	r.login(jwt(appClaims, "from another issuer"))
	holder, _, _ := r.Tasks.Holder(structs.KindConsul, "token-1")
	must.Eq(t, owner, holder)
	r.mustRead(read, "token-1", http.StatusOK)

	r.monitor.Drill(time.Hour)
	r.mustRead(read, "token-1", http.StatusOK)
	r.mustRead(read, "token-2", http.StatusBadGateway)
}

// nomad#25898
func TestARefusedLoginIsPassedOnAndIsNoOutage(t *testing.T) {
	r := newRig(t, fakeConsul())
	status, body := r.login("expired")
	must.Eq(t, http.StatusInternalServerError, status)
	must.Eq(t, "token is expired\n", body)
	must.True(t, r.monitor.Confirm(t.Context()).Up())
}

func TestALoginIsReplayedOnceAfterARestartInAnOutage(t *testing.T) {
	r := newRig(t, fakeConsul())
	r.AddTask("alloc", asksAnything)
	genuine := jwt(appClaims, "real")
	r.given[genuine] = true
	_, granted := r.login(genuine)

	r.start()
	r.monitor.Drill(time.Hour)
	status, _ := r.login(jwt(appClaims, "forged"))
	must.Eq(t, http.StatusBadGateway, status)
	_, replayed := r.login(genuine)
	must.Eq(t, granted, replayed)
	_, checked := r.call("GET", "/v1/acl/token/self?stale=", "token-1", "")
	must.Eq(t, granted, checked)
	status, _ = r.login(genuine)
	must.Eq(t, http.StatusBadGateway, status)
}

func TestALoginIsReplayedThoughNomadHasLostItsPartition(t *testing.T) {
	r := newRig(t, fakeConsul())
	r.AddTask("alloc", asksAnything)
	genuine := jwt(appClaims, "real")
	r.given[genuine] = true
	body := fmt.Sprintf(`{"AuthMethod":"m","BearerToken":%q}`, genuine)
	_, granted := r.call("POST", "/v1/acl/login?ns=red&partition=edge", "", body)

	r.start()
	r.monitor.Drill(time.Hour)
	status, _ := r.call("POST", "/v1/acl/login?ns=blue", "", body)
	must.Eq(t, http.StatusBadGateway, status)
	_, replayed := r.call("POST", "/v1/acl/login?ns=red", "", body)
	must.Eq(t, granted, replayed)
}

func TestWhatIsNotConsulsAnswerIsNotKept(t *testing.T) {
	for name, c := range map[string]struct {
		status              int
		header, value, body string
		want                query.Verdict
	}{
		"a portal's page":  {200, "Content-Type", "text/html", "<html>", query.Failed},
		"a balancer's 403": {403, "Content-Type", "text/html", "<html>", query.Failed},
		"a balancer's 200": {200, "Content-Type", "text/plain", "maintenance", query.Failed},
		"a balancer's 404": {404, "Content-Type", "text/plain", "no route", query.Failed},
		"no leader":        {200, "X-Consul-Knownleader", "false", "[]", query.Leaderless},
		"no servers":       {500, "X-Consul-Index", "5", "No known Consul servers", query.Failed},
		"denied":           {403, "Content-Type", "text/plain", "Permission denied", query.Denied},
		"no such key":      {404, "X-Consul-Index", "5", "", query.Answered},
	} {
		reply := &httplink.Reply{Status: c.status, Header: http.Header{c.header: {c.value}}, Body: []byte(c.body)}
		must.Eq(t, c.want, judge("/v1/kv/app", reply, nil).Verdict, must.Sprint(name))
	}
}

func TestStreamedHealthIsAnAnswerThoughItNamesNoLeader(t *testing.T) {
	reply := &httplink.Reply{Status: http.StatusOK, Header: http.Header{"X-Consul-Knownleader": {"false"}}, Body: []byte("[]")}
	must.Eq(t, query.Answered, judge("/v1/health/service/web", reply, nil).Verdict)
}

func TestTheLocalAgentIsAskedAboutItselfEvenWithoutServers(t *testing.T) {
	var serversGone atomic.Bool
	consul := fakeConsul()
	r := newRig(t, http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		if serversGone.Load() && in.URL.Path != "/v1/agent/self" {
			http.Error(w, "No known Consul servers", http.StatusInternalServerError)
			return
		}
		consul.ServeHTTP(w, in)
	}))
	var fromFile allocrunner.Task
	fromFile.Templates.Add("", "", "")
	r.AddTask("alloc", fromFile)
	serversGone.Store(true)
	must.True(t, r.monitor.Confirm(t.Context()).Down())
	r.mustRead("/v1/agent/self", "", http.StatusOK)
}

func TestANewAllocationThatMustLogInWaitsForConsul(t *testing.T) {
	r := newRig(t, fakeConsul())
	r.Tasks.Learn(&allocrunner.Alloc{ID: "logs-in", ConsulLogins: []string{"default"}, Tasks: []allocrunner.Task{{Name: "app"}}})
	r.AddTask("plain", allocrunner.Task{})
	r.monitor.Drill(time.Hour)
	r.relay.Admit(t.Context(), "plain")

	time.AfterFunc(100*time.Millisecond, func() { r.monitor.Drill(0) })
	r.relay.Admit(t.Context(), "logs-in")
	must.False(t, r.monitor.View().Down())
}

func TestAnApplicationsStaleReadGetsItsDenial(t *testing.T) {
	consul := fakeConsul()
	r := newRig(t, http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		if in.URL.Path == "/v1/kv/forbidden" {
			http.Error(w, "Permission denied", http.StatusForbidden)
			return
		}
		consul.ServeHTTP(w, in)
	}))
	// A template's request would be held, under this policy.
	task := allocrunner.Task{Progress: node.Running, Meta: map[string]string{structs.MetaExitOnRetryFailure: "false"}}
	task.Templates.Add(`{{ key "app" }}`, "", "")
	r.AddTask("alloc", task)
	r.mustRead("/v1/kv/forbidden?stale=", "", http.StatusForbidden)
	r.mustRead("/v1/kv/other?stale=", "", http.StatusOK)
	must.SliceEmpty(t, slices.Collect(r.Gate.Queries(shared)))
}

func TestAListThatACLsHaveFilteredIsAnAnswer(t *testing.T) {
	reply := &httplink.Reply{Status: http.StatusOK, Header: http.Header{}, Body: []byte("[]")}
	must.False(t, judge("/v1/health/service/web", reply, nil).Answer.Filtered)
	reply.Header.Set("X-Consul-Results-Filtered-By-ACLs", "true")
	result := judge("/v1/health/service/web", reply, nil)
	must.Eq(t, query.Answered, result.Verdict)
	must.True(t, result.Answer.Filtered)
}
