package vault

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

var theTask = servicecache.Owner{AllocID: "alloc", Task: "app"}

func (r *rig) purge() { r.Node.Tasks.Forget("", allocrunner.Purged) }

type credential struct {
	LeaseID       string `json:"lease_id"`
	LeaseDuration int    `json:"lease_duration"`
	Data          struct {
		Username, Certificate string
		Serial                string `json:"serial_number"`
		Key                   string `json:"private_key"`
	}
}

// get reads a credential, or with a body has one issued.
func (r *rig) get(token, path, body string) (c credential) {
	r.t.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPut
	}
	got := r.ask(token, method, path, body)
	must.Eq(r.t, http.StatusOK, got.status, must.Sprint(got.body))
	must.NoError(r.t, json.Unmarshal([]byte(got.body), &c))
	return c
}

const certificate = `{"common_name": "kept.test", "ttl": "1h"}`

func TestALiveCredentialOutlastsARestartAndARevokedOneDoesNot(t *testing.T) {
	t.Parallel()
	for path, body := range map[string]string{"dynamic/creds/app": "", "pki/issue/app": certificate, "pki/issue/leased": certificate} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			r, vault, token := realRig(t)
			must.NoError(t, vault.Write(t.Context(), "pki/roles/leased", `{"allow_any_name": true, "key_type": "ec", "generate_lease": true}`))
			first := r.get(token, path, body)
			r.restart()
			kept := r.get(token, path, body)
			must.Eq(t, first.Data, kept.Data)
			must.Eq(t, first.LeaseID, kept.LeaseID)
			must.SliceLen(t, 1, r.sentTo(path))
			if body == "" {
				must.Eq(t, http.StatusOK, r.ask(token, http.MethodPut, "sys/leases/renew", `{"lease_id": "`+kept.LeaseID+`"}`).status)
				must.SliceLen(t, 2, r.sentTo("sys/leases/renew"))
			}

			// A template that has the credential, and asks, wants a new one.
			second := r.get(token, path, body)
			must.NotEq(t, first.Data, second.Data)

			if body == "" {
				must.NoError(t, vault.Write(t.Context(), "sys/leases/revoke", map[string]string{"lease_id": second.LeaseID}))
			} else {
				must.NoError(t, vault.Write(t.Context(), "pki/revoke", map[string]string{"serial_number": second.Data.Serial}))
			}
			r.restart()
			must.NotEq(t, second.Data, r.get(token, path, body).Data)
		})
	}
}

// leasing is a Vault that gives a new user for an hour at each read of db/creds,
// and answers every question about a lease with check.
func leasing(t *testing.T, renewable bool, check http.HandlerFunc) *rig {
	var users atomic.Int64
	return newNode(t).relay("default", fakeVault(map[string]http.HandlerFunc{
		"/v1/sys/leases/": check,
		"/v1/db/creds": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"lease_id": "db/%d", "lease_duration": 3600, "renewable": %t, "data": {"username": "user%[1]d"}}`, users.Add(1), renewable)
		},
	}))
}

var renewed = says(http.StatusOK, `{"lease_id": "db/1", "lease_duration": 1800, "renewable": true}`)

func TestALeaseIsKeptForAsLongAsVaultSays(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		renewable      bool
		check          http.HandlerFunc
		template, want string
	}{
		"renewed":                  {true, renewed, "", "user1 1800"},
		"its duration is printed":  {true, renewed, `{{ (secret "db/creds").LeaseDuration }}`, "user1 3600"},
		"at its max_ttl":           {true, says(http.StatusOK, `{"lease_id": "db/1", "lease_duration": 5}`), "", "user2 3600"},
		"looked up":                {false, says(http.StatusOK, `{"data": {"id": "db/1", "ttl": 800}}`), "", "user1 800"},
		"nearly due":               {false, says(http.StatusOK, `{"data": {"id": "db/1", "ttl": 700}}`), "", "user2 3600"},
		"not ours to look up":      {false, says(http.StatusForbidden, `{"errors": ["permission denied"]}`), "", "user2 3600"},
		"another lease is renewed": {true, says(http.StatusOK, `{"lease_id": "db/7", "lease_duration": 1800}`), "", "user2 3600"},
		"another lease is found":   {false, says(http.StatusOK, `{"data": {"id": "db/7", "ttl": 800}}`), "", "user2 3600"},
		"revoked":                  {true, says(http.StatusBadRequest, `{"errors": ["lease not found"]}`), "", "user2 3600"},
		"an empty reply":           {true, says(http.StatusNoContent, ""), "", "user2 3600"},
		"no such path":             {true, says(http.StatusNotFound, `{"errors": []}`), "", "user2 3600"},
		"a quota":                  {true, says(http.StatusTooManyRequests, `{"errors": ["quota"]}`), "", "user1 10"},
		"a gateway's page":         {true, says(http.StatusOK, "<html>"), "", "user1 10"},
		"its backend is down":      {true, says(http.StatusBadRequest, `{"errors": ["dial tcp: refused"]}`), "", "user1 10"},
		"the check fails":          {true, says(http.StatusInternalServerError, `{"errors": ["audit"]}`), "", "user1 10"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := leasing(t, c.renewable, c.check)
			r.addTask("alloc", "token", c.template)
			r.get("token", "db/creds", "")
			r.restart()
			got := r.get("token", "db/creds", "")
			must.Eq(t, c.want, fmt.Sprint(got.Data.Username, " ", got.LeaseDuration))
		})
	}
}

func TestOnlyAProtectedTaskThatStillRunsKeepsItsLease(t *testing.T) {
	t.Parallel()
	for name, event := range map[string]func(*rig){
		"a purge":       (*rig).purge,
		"a new login":   func(r *rig) { r.logIn(theTask, "token") },
		"another token": func(r *rig) { r.logIn(theTask, "next") },
		"never started": func(*rig) {},
		"it opts out": func(r *rig) {
			r.AddTask("alloc", allocrunner.Task{Meta: map[string]string{structs.MetaStaleOK: "false"}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := leasing(t, true, renewed)
			r.AddTask("alloc", allocrunner.Task{Progress: allocrunner.Progress{Started: name != "never started"}})
			r.logIn(theTask, "token")
			r.get("token", "db/creds", "")
			r.restart()
			event(r)
			must.Eq(t, "user2", r.get("token", "db/creds", "").Data.Username)
			must.SliceEmpty(t, r.sentTo("sys/leases/renew"))
		})
	}
}

func TestACertificateThatIsNearlyDueIsNotKept(t *testing.T) {
	t.Parallel()
	r, vault, token := realRig(t)
	// The role dates a certificate back, so that five sixths of its life are over.
	must.NoError(t, vault.Write(t.Context(), "pki/roles/due", map[string]any{"allow_any_name": true, "key_type": "ec", "not_before_duration": "25s"}))
	const body = `{"common_name": "due.test", "ttl": "5s"}`
	first := r.get(token, "pki/issue/due", body)
	r.restart()
	must.NotEq(t, first.Data, r.get(token, "pki/issue/due", body).Data)
}

func TestAKeptLeaseEndsWhenVaultSaid(t *testing.T) {
	t.Parallel()
	r := leasing(t, true, renewed)
	r.addTask("alloc", "token")
	r.get("token", "db/creds", "")
	r.restart()
	r.get("token", "db/creds", "")
	must.Between(t, 29*time.Minute, r.leases(theTask)["db/1"].Expires.Sub(r.Node.Clock.Now()), 30*time.Minute)
}

func TestACertificateIsKeptOnlyIfVaultHasThatVeryOneUnrevoked(t *testing.T) {
	t.Parallel()
	live, _, token := realRig(t)
	issued := live.ask(token, http.MethodPut, "pki/issue/app", certificate).body
	var ours credential
	must.NoError(t, json.Unmarshal([]byte(issued), &ours))
	other := live.get(token, "pki/issue/app", certificate)
	stored := func(c credential, more string) http.HandlerFunc {
		return says(http.StatusOK, fmt.Sprintf(`{"data": {"certificate": %q%s}}`, c.Data.Certificate, more))
	}
	for name, c := range map[string]struct {
		check  http.HandlerFunc
		issues int
	}{
		"unrevoked":            {stored(ours, `, "revocation_time": 0`), 1},
		"revoked":              {stored(ours, `, "revocation_time": 1`), 2},
		"no word of that":      {stored(ours, ""), 2},
		"another certificate":  {stored(other, `, "revocation_time": 0`), 2},
		"no_store":             {says(http.StatusNotFound, `{"errors": []}`), 2},
		"denied":               {says(http.StatusForbidden, `{"errors": ["permission denied"]}`), 2},
		"Vault cannot say yet": {says(http.StatusInternalServerError, `{"errors": ["storage"]}`), 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newNode(t).relay("default", fakeVault(map[string]http.HandlerFunc{
				"/v1/pki/issue/app": says(http.StatusOK, issued), "/v1/pki/cert/" + ours.Data.Serial: c.check,
			}))
			r.addTask("alloc", "token")
			r.get("token", "pki/issue/app", certificate)
			r.restart()
			r.get("token", "pki/issue/app", certificate)
			must.SliceLen(t, c.issues, r.sentTo("pki/issue/app"))
		})
	}
}
