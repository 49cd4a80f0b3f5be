package vault

import (
	"cmp"
	"encoding/json"
	"net/http"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul-template/dependency"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
)

func init() {
	// Nomad's template runner sets both.
	dependency.SetVaultDefaultLeaseDuration(5 * time.Minute)
	dependency.SetVaultLeaseRenewalThreshold(0.9)
}

// runner asks as a task's templates do, with consul-template's own code.
type runner struct {
	t       *testing.T
	clients *dependency.ClientSet
}

func (r *rig) runner(token string) runner {
	clients := dependency.NewClientSet()
	must.NoError(r.t, clients.CreateVaultClient(&dependency.CreateVaultClientInput{Address: r.url, Token: token}))
	r.t.Cleanup(clients.Stop)
	return runner{r.t, clients}
}

func (r runner) fetch(d dependency.Dependency, err error) any {
	r.t.Helper()
	must.NoError(r.t, err)
	value, _, err := d.Fetch(r.clients, &dependency.QueryOptions{})
	must.NoError(r.t, err)
	return value
}

// next starts a fetch that may take a while. Its result is nil for an error.
func (r runner) next(d dependency.Dependency) <-chan any {
	result := make(chan any, 1)
	go func() {
		value, _, err := d.Fetch(r.clients, &dependency.QueryOptions{})
		if err != nil {
			value = nil
		}
		result <- value
	}()
	return result
}

func TestEveryFunctionGivesTheSameWithVaultCut(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	r, vault, token := realRig(t)
	must.NoError(t, vault.PutKV1(ctx, "functions/app", map[string]string{"value": "kv1"}))
	for _, value := range []string{"first", "second"} {
		must.NoError(t, vault.PutKV2(ctx, "functions/app", map[string]string{"value": value}))
	}
	run := r.runner(token)
	read := func(path string) func() any {
		return func() any { return run.fetch(dependency.NewVaultReadQuery(path)).(*dependency.Secret).Data }
	}
	list := func(path string) func() any {
		return func() any { return run.fetch(dependency.NewVaultListQuery(path)) }
	}
	issue := func(name string) func() any {
		return func() any {
			return run.fetch(dependency.NewVaultWriteQuery("pki/issue/app", map[string]any{"common_name": name})).(*dependency.Secret).Data
		}
	}
	functions := []struct {
		fetch func() any
		has   string
	}{
		{read("kv1/functions/app"), `"kv1"`},
		{read("kv2/functions/app"), `"second"`},
		{read("kv2/data/functions/app"), `"second"`},
		{read("kv2/functions/app?version=1"), `"first"`},
		{read("kv2/metadata/functions/app"), `"current_version":2`},
		{list("kv1/functions"), `["app"]`},
		{list("kv2/functions/"), `["app"]`},
		{list("kv1/none"), "null"},
		{list("kv2/none"), "null"},
		{read("dynamic/creds/app"), `"password"`},
		{read("pki/cert/ca"), "BEGIN CERTIFICATE"},
		{issue("one.test"), "PRIVATE KEY"},
		{issue("two.test"), "PRIVATE KEY"},
		{func() any {
			return run.fetch(dependency.NewVaultPKIQuery("pki/issue/app", filepath.Join(t.TempDir(), "none"), map[string]any{"common_name": "three.test"}))
		}, "PRIVATE KEY"},
	}
	var healthy []any
	for i, f := range functions {
		healthy = append(healthy, f.fetch())
		text, err := json.Marshal(healthy[i])
		must.NoError(t, err)
		must.StrContains(t, string(text), f.has)
	}
	must.Eq(t, 0, r.Node.Gate.Served(r.Link.ID))

	r.cut()
	// A task's new token finds what its old one fetched.
	r.addTask("alloc", "rotated")
	run = r.runner("rotated")
	for i, f := range functions {
		must.Eq(t, healthy[i], f.fetch(), must.Sprint(i))
	}
	r.addTask("sibling", "other")
	must.Eq(t, answer{}, r.ask("other", http.MethodGet, "kv1/functions/app", ""))
}

func TestADeletedSecretLeavesTheDiskAndFailsOnlyAFirstRender(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ read, method, remove, body string }{
		{"kv1/deleted", http.MethodDelete, "kv1/deleted", ""},
		{"kv2/data/deleted", http.MethodDelete, "kv2/data/deleted", ""},
		{"kv2/data/destroyed", http.MethodPut, "kv2/destroy/destroyed", `{"versions": [1]}`},
	} {
		t.Run(c.read, func(t *testing.T) {
			t.Parallel()
			r, vault, token := realRig(t)
			must.NoError(t, vault.Write(t.Context(), c.read, `{"data": {"value": "one"}}`))
			had := r.ask(token, http.MethodGet, c.read, "")
			must.NoError(t, vault.Call(t.Context(), c.method, "/v1/"+c.remove, cmp.Or(c.body, "{}"), nil))
			r.restart()
			must.Eq(t, contentOf(t, had), contentOf(t, r.ask(token, http.MethodGet, c.read, "")))
			must.True(t, r.entry(theTask).Private)
			must.Eq(t, "deleted or missing", r.entry(theTask).Denial)

			r.Node.Tasks.End("alloc", false)
			r.logIn(r.AddTask("new", allocrunner.Task{}), token)
			must.Eq(t, http.StatusNotFound, r.ask(token, http.MethodGet, c.read, "").status)
		})
	}
}

// A template takes a version whose deletion_time has passed for an error.
func TestADeletionTimeThatPassesInAnOutageFailsNoTemplate(t *testing.T) {
	t.Parallel()
	r, vault, token := realRig(t)
	must.NoError(t, vault.Write(t.Context(), "kv2/metadata/brief", `{"delete_version_after": "5s"}`))
	must.NoError(t, vault.PutKV2(t.Context(), "brief", map[string]string{"value": "one"}))
	read := func() any {
		return r.runner(token).fetch(dependency.NewVaultReadQuery("kv2/brief")).(*dependency.Secret).Data["data"]
	}
	had := read()
	r.cut()
	r.await("the version to leave the disk", func() bool { return r.entry(theTask).Private })
	r.restart()
	must.Eq(t, had, read())
}

func TestAKVPollWaitsHereUntilItIsDue(t *testing.T) {
	t.Parallel()
	r, vault, token := realRig(t)
	put := func(value string) {
		must.NoError(t, vault.PutKV1(t.Context(), "polled", map[string]string{"value": value, "ttl": "8s"}))
	}
	put("one")
	run, began := r.runner(token), time.Now()
	d, err := dependency.NewVaultReadQuery("kv1/polled")
	must.Eq(t, 2, run.fetch(d, err).(*dependency.Secret).LeaseDuration)
	put("two")
	must.Eq(t, "two", run.fetch(d, nil).(*dependency.Secret).Data["value"])
	must.Greater(t, 6*time.Second, time.Since(began))
	must.SliceLen(t, 2, r.sentTo("kv1/polled"))

	// A new template's preflight shows that its read is no poll.
	time.Sleep(earlyLease)
	put("three")
	began = time.Now()
	must.Eq(t, "three", run.fetch(dependency.NewVaultReadQuery("kv1/polled")).(*dependency.Secret).Data["value"])
	must.Less(t, 4*time.Second, time.Since(began))
}

func TestALeaseIsQuietThenResumesOrIsReplaced(t *testing.T) {
	t.Parallel()
	for name, revoke := range map[string]bool{"live": false, "dead": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, vault, token := realRig(t)
			run := r.runner(token)
			d, err := dependency.NewVaultReadQuery("dynamic/creds/app")
			first := run.fetch(d, err).(*dependency.Secret)
			lease, user := first.LeaseID, first.Data["username"]
			defer d.Stop()

			r.cut()
			// The fetch goes on for as long as its renewals satisfy the template.
			next := run.next(d)
			for quiet := time.After(2 * time.Second); quiet != nil; {
				select {
				case value := <-next:
					must.Eq(t, user, value.(*dependency.Secret).Data["username"])
					next = run.next(d)
				case <-quiet:
					quiet = nil
				}
			}
			must.LessEq(t, 1, r.Node.Gate.Served(r.Link.ID))
			if revoke {
				must.NoError(t, vault.Write(t.Context(), "sys/leases/revoke", map[string]string{"lease_id": lease}))
			}

			r.mend()
			if revoke {
				fresh := (<-next).(*dependency.Secret)
				must.NotEq(t, user, fresh.Data["username"])
				must.True(t, vault.AccountExists(fresh.Data["username"].(string)))
				return
			}
			r.await("the template's renewal", func() bool {
				renewals := r.sentTo("sys/leases/renew")
				return len(renewals) > 0 && renewals[len(renewals)-1].header.Get("X-Vault-Request") != ""
			})
			must.SliceLen(t, 1, r.sentTo("dynamic/creds/app"))
			must.True(t, vault.AccountExists(user.(string)))
		})
	}
}

// A short local renewal makes the template read again, which a Vault that is up
// would answer with a new credential. An error makes its client try again.
func TestALostLeaseRenewalIsNotAnsweredLocallyWhileVaultIsUp(t *testing.T) {
	t.Parallel()
	r, _, token := realRig(t)
	lease := r.runner(token).fetch(dependency.NewVaultReadQuery("dynamic/creds/app")).(*dependency.Secret).LeaseID
	r.loseReplyTo.Store("sys/leases/renew")
	for _, want := range []int{http.StatusServiceUnavailable, http.StatusOK} {
		must.Eq(t, want, r.ask(token, http.MethodPut, "sys/leases/renew", `{"lease_id": "`+lease+`"}`).status)
	}
}

func TestCertificatesThatComeDueAreReplacedAfterTheOutage(t *testing.T) {
	t.Parallel()
	args := map[string]any{"common_name": "due.test", "ttl": "3s"}
	bySecret, _, secretToken := realRig(t, `{{ secret "pki/issue/app" "common_name=due.test" }}`)
	// The other template's preflight must not make pkiCert pass for secret.
	byPKICert, _, pkiToken := realRig(t, `{{ secret "pki/issue/app" "common_name=other.test" }}`, `{{ pkiCert "pki/issue/app" "common_name=due.test" }}`)
	secrets, pkiCerts := bySecret.runner(secretToken), byPKICert.runner(pkiToken)
	pkiCerts.fetch(dependency.NewVaultWriteQuery("pki/issue/app", map[string]any{"common_name": "other.test"}))

	write, err := dependency.NewVaultWriteQuery("pki/issue/app", args)
	oldSecret := secrets.fetch(write, err).(*dependency.Secret).Data["certificate"]
	pki, err := dependency.NewVaultPKIQuery("pki/issue/app", filepath.Join(t.TempDir(), "none"), args)
	oldPKICert := pkiCerts.fetch(pki, err).(dependency.PemEncoded).Cert
	var cuts sync.WaitGroup
	cuts.Go(bySecret.cut)
	cuts.Go(byPKICert.cut)
	cuts.Wait()
	time.Sleep(3 * time.Second) // certificates go by the wall clock

	// Going by the expired certificate, the template would next ask in minutes.
	replayed := secrets.fetch(write, nil).(*dependency.Secret)
	must.Eq(t, oldSecret, replayed.Data["certificate"])
	must.Eq(t, 10, replayed.LeaseDuration)
	must.NotEq(t, "", replayed.LeaseID)
	held := pkiCerts.next(pki)
	byPKICert.await("pkiCert to be held", func() bool { return byPKICert.Node.Gate.Held() == 1 || len(held) == 1 })

	bySecret.mend()
	byPKICert.mend()
	fresh, ok := (<-held).(dependency.PemEncoded)
	must.True(t, ok, must.Sprint("pkiCert got an error"))
	must.NotEq(t, oldPKICert, fresh.Cert)
	must.NotEq(t, oldSecret, secrets.fetch(write, nil).(*dependency.Secret).Data["certificate"])
}
