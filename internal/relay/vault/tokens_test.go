package vault

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

const (
	loginPath = "auth/jwt-nomad/login"
	renewPath = "auth/token/renew-self"

	granted = `{"auth": {"client_token": "token", "lease_duration": 200, "renewable": true}}`
	denied  = `{"errors": ["permission denied", "invalid token"]}`
)

// fatalToNomad matches the errors after which Nomad gives a token up.
var fatalToNomad = regexp.MustCompile(`permission denied|token not found|lease not found|lease expired|` +
	`lease is not renewable|invalid lease ID|no namespace|cannot renew a token across namespaces`)

func jwtFor(allocID, signature string) string {
	claims := fmt.Appendf(nil, `{"nomad_allocation_id": %q, "nomad_task": "app"}`, allocID)
	return "header." + base64.RawURLEncoding.EncodeToString(claims) + "." + signature
}

func loginBody(jwt, role string) string { return fmt.Sprintf(`{"jwt":%q,"role":%q}`, jwt, role) }

// asNomad has the headers of Nomad's own calls, which are alike in 1.11.3 and 2.0.5.
func (r *rig) asNomad(version, path, token, body string) answer {
	r.t.Helper()
	agent := "Nomad/" + version + " (+https://developer.hashicorp.com/nomad/; go1.26.0)"
	return r.send(http.MethodPut, path, body, "User-Agent", agent, "X-Vault-Token", token)
}

// loggedIn returns a relay through which a task has got its token. Its Vault
// refuses that one once expired is set, and gives "next" for a login.
func loggedIn(t *testing.T, version string) (r *rig, expired *atomic.Bool) {
	expired = new(atomic.Bool)
	unlessExpired := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, in *http.Request) {
			if expired.Load() && in.Header.Get("X-Vault-Token") == "token" {
				says(http.StatusForbidden, denied)(w, in)
				return
			}
			says(http.StatusOK, body)(w, in)
		}
	}
	r = newNode(t).relay("default", fakeVault(map[string]http.HandlerFunc{
		"/v1/" + loginPath: func(w http.ResponseWriter, in *http.Request) {
			if expired.Load() {
				says(http.StatusOK, strings.Replace(granted, `"token"`, `"next"`, 1))(w, in)
				return
			}
			says(http.StatusOK, granted)(w, in)
		},
		"/v1/kv/":          unlessExpired(`{"data": {}}`),
		"/v1/" + renewPath: unlessExpired(granted),
	}))
	r.addTask("alloc", "")
	r.given.Store(jwtFor("alloc", "given"), true)
	must.Eq(t, answer{http.StatusOK, granted}, r.asNomad(version, loginPath, "", loginBody(jwtFor("alloc", "given"), "role")))
	return r, expired
}

func TestALoginIsReplayedOnlyForAJWTThatWasGiven(t *testing.T) {
	t.Parallel()
	r, _ := loggedIn(t, "1.11.3")
	r.cut()
	for _, jwt := range []string{jwtFor("alloc", "made-up"), "", "not a JWT"} {
		got := r.asNomad("1.11.3", loginPath, "", loginBody(jwt, "role"))
		must.Eq(t, http.StatusServiceUnavailable, got.status)
		must.StrNotContains(t, got.body, "client_token")
	}
	got := r.asNomad("1.11.3", loginPath, "", loginBody(jwtFor("alloc", "given"), "role"))
	must.StrContains(t, got.body, `"client_token":"token"`)
}

// Nomad asks for whatever it was last granted, which would shorten the token for good.
func TestRenewalsAskForTheFullTTL(t *testing.T) {
	t.Parallel()
	r, _ := loggedIn(t, "1.11.3")
	must.Eq(t, answer{http.StatusOK, granted}, r.asNomad("1.11.3", renewPath, "token", `{"increment":30}`))
	r.cut()
	must.StrContains(t, r.asNomad("1.11.3", renewPath, "token", `{"increment":200}`).body, `"lease_duration":10,`)
	r.mend()
	r.await("the token's turn", func() bool { return len(r.sentTo(renewPath)) == 2 })
	for _, renewal := range r.sentTo(renewPath) {
		must.Eq(t, `{"increment":200}`, renewal.body)
		must.Eq(t, "token", renewal.header.Get("X-Vault-Token"))
	}
}

// Nomad 2.0.5 does not renew a token straight after its login.
func TestATurnRenewsInTheNamespaceOfTheLogin(t *testing.T) {
	t.Parallel()
	r, _ := loggedIn(t, "2.0.5")
	r.send(http.MethodPut, loginPath, loginBody(jwtFor("alloc", "given"), "role"), "X-Vault-Namespace", "red")
	owner, _ := r.Adopter.VaultHolder(t.Context(), r.Keeper, "token")
	token, _ := r.Keeper.Token(owner)
	upkeep{r.Relay}.Renew(t.Context(), token)
	must.Eq(t, "red", r.sentTo(renewPath)[0].header.Get("X-Vault-Namespace"))
}

func TestATurnRenewsOnlyTheLeasesThatCannotWait(t *testing.T) {
	t.Parallel()
	leased := func(id string, seconds int) http.HandlerFunc {
		return says(http.StatusOK, fmt.Sprintf(`{"lease_id": %q, "lease_duration": %d, "renewable": true, "data": {}}`, id, seconds))
	}
	r := newNode(t).relay("default", fakeVault(map[string]http.HandlerFunc{
		"/v1/" + renewPath: says(http.StatusOK, granted), "/v1/sys/leases/renew": leased("soon", 19),
		"/v1/db/soon": leased("soon", 19), "/v1/db/late": leased("late", 3600),
	}))
	token, _ := r.Keeper.Token(r.addTask("alloc", "token"))
	r.ask("token", http.MethodGet, "db/soon", "")
	r.ask("token", http.MethodGet, "db/late", "")
	upkeep{r.Relay}.Renew(t.Context(), token)
	renewals := r.sentTo("sys/leases/renew")
	must.SliceLen(t, 1, renewals)
	must.Eq(t, `{"lease_id":"soon"}`, renewals[0].body)
}

func TestOurOwnErrorsNeverCostAToken(t *testing.T) {
	t.Parallel()
	blocked := &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", syscall.EACCES)}
	must.RegexMatch(t, fatalToNomad, blocked.Error())
	for _, err := range []error{nil, blocked, errors.Join(blocked, context.DeadlineExceeded), errRedirect, httplink.ErrTooLarge} {
		must.False(t, fatalToNomad.Match(failure(err).Body), must.Sprint(err))
	}

	// Nor may the error page of something that stands before Vault.
	r := newNode(t).relay("default", fakeVault(map[string]http.HandlerFunc{"/": says(http.StatusForbidden, "<h1>permission denied</h1>")}))
	r.addTask("alloc", "token")
	for _, version := range []string{"1.11.3", "2.0.5"} {
		must.False(t, fatalToNomad.MatchString(r.asNomad(version, renewPath, "token", "{}").body))
	}
}

// Reported upstream as nomad#28407: Nomad 2.0.5 applies change_mode on every
// successful renewal. The requests here follow its source, not a running binary.
func TestNomad205IsToldOfNoRenewal(t *testing.T) {
	t.Parallel()
	r, _ := loggedIn(t, "2.0.5")
	renew := func(version string) answer { return r.asNomad(version, renewPath, "token", `{"increment":0}`) }
	for _, then := range []func(){r.cut, r.mend, func() {}} {
		for _, version := range []string{"2.0.5", "2.0.5+ent"} {
			got := renew(version)
			must.Eq(t, statusFinal, got.status)
			must.False(t, fatalToNomad.MatchString(got.body))
		}
		for _, version := range []string{"2.0.4", "2.0.6", "2.0.50"} {
			must.Eq(t, http.StatusOK, renew(version).status)
		}
		then()
	}
}

func TestEachNomadsHabits(t *testing.T) {
	t.Parallel()
	for version, want := range map[string]tokens.Habits{
		"1.9.7": {Hasty: true}, "1.10.1": {Hasty: true}, "1.10.2": {}, "2.0.3": {}, "2.0.4+ent": {},
		"2.0.5": {Kills: true, Touchy: true}, "2.0.6-dev": {Kills: true}, "2.10.0": {Kills: true},
	} {
		got, named := call{Request: httplink.Request{Header: http.Header{"User-Agent": {"Nomad/" + version + " (go1.26.0)"}}}}.habits()
		must.True(t, named)
		must.Eq(t, want, got, must.Sprint(version))
	}
}

func TestNomadsLoginGetsTheTokenThatWeProved(t *testing.T) {
	t.Parallel()
	r, expired := loggedIn(t, "1.11.3")
	r.asNomad("1.11.3", renewPath, "token", "{}")
	expired.Store(true)
	r.await("a refusal", func() bool { return fatalToNomad.MatchString(r.asNomad("1.11.3", renewPath, "token", "{}").body) })
	must.SliceLen(t, 2, r.sentTo(loginPath))
	must.Eq(t, loginBody(jwtFor("alloc", "ours"), "role"), r.sentTo(loginPath)[1].body)

	r.cut()
	must.StrContains(t, r.asNomad("1.11.3", loginPath, "", loginBody(jwtFor("alloc", "given"), "role")).body, `"client_token":"next"`)
}

// From 2.0.5 on, Nomad kills the task on a refused renewal, with no new login.
func TestANomadThatKillsIsNotToldOfATokenThatDiedInAnOutage(t *testing.T) {
	t.Parallel()
	for version, local := range map[string]int{"2.0.5": statusFinal, "2.0.6-dev": http.StatusOK, "2.10.0+ent": http.StatusOK} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			r, expired := loggedIn(t, version)
			owner, _ := r.Adopter.VaultHolder(t.Context(), r.Keeper, "token")
			r.ask("token", http.MethodGet, "kv/app", "")
			r.cut()
			expired.Store(true)
			r.asNomad(version, renewPath, "token", `{"increment":0}`)
			r.mend()
			r.await("a token of our own after the recovery", func() bool {
				must.Eq(t, local, r.asNomad(version, renewPath, "token", `{"increment":0}`).status)
				must.Eq(t, http.StatusOK, r.ask("token", http.MethodGet, "kv/app", "").status)
				return r.Link.View().Up() && r.Keeper.InUse(owner, "token") == "next"
			})
			must.Eq(t, http.StatusOK, r.ask("token", http.MethodGet, "kv/app", "").status)
			reads := r.sentTo("kv/app")
			must.Eq(t, "next", reads[len(reads)-1].header.Get("X-Vault-Token"))
		})
	}
}

// A 403 for a token that is to be replaced says nothing of what the next may read.
func TestA403EvictsUnlessItIsForATokenThatIsReplaced(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ renewable, dead, kept bool }{
		"dead": {true, true, true}, "live": {true, false, false}, "never replaced": {false, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var refuses atomic.Bool
			unless := func(refusable bool, body string) http.HandlerFunc {
				return func(w http.ResponseWriter, in *http.Request) {
					if refusable && refuses.Load() {
						says(http.StatusForbidden, `{"errors": ["permission denied"]}`)(w, in)
						return
					}
					says(http.StatusOK, body)(w, in)
				}
			}
			r := newNode(t).relay("default", fakeVault(map[string]http.HandlerFunc{
				"/v1/" + renewPath: unless(c.dead, granted), "/v1/kv/": unless(true, `{"data": {}}`),
				"/v1/" + loginPath: says(http.StatusInternalServerError, `{"errors": ["storage"]}`),
			}))
			r.Keeper.LoggedIn(r.addTask("alloc", ""), tokens.LoggedIn{
				Grant: tokens.Grant{Value: "token", TTL: time.Hour, Renewable: c.renewable}, Login: tokens.Login{Path: loginPath},
			})
			must.Eq(t, http.StatusOK, r.ask("token", http.MethodGet, "kv/app", "").status)

			refuses.Store(true)
			must.Eq(t, http.StatusOK, r.ask("token", http.MethodGet, "kv/app", "").status)
			must.Eq(t, c.kept, !r.entry(theTask).Private)
		})
	}
}

// From 2.0.5 on, a restored task first renews after 15 s, and no login delays it.
func TestALoginStepsAsideForFirstRenewalsOnlyWhereTheyQueue(t *testing.T) {
	t.Parallel()
	r, _ := loggedIn(t, "2.0.6")
	r.addTask("tokenless", "")
	jwt := jwtFor("tokenless", "given")
	r.given.Store(jwt, true)
	r.cut()
	must.StrContains(t, r.asNomad("2.0.4", loginPath, "", loginBody(jwt, "role")).body, placeholder)
	must.RegexMatch(t, fatalToNomad, r.asNomad("2.0.4", renewPath, placeholder, "{}").body)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	request := httptest.NewRequestWithContext(ctx, http.MethodPut, "/v1/"+loginPath, strings.NewReader(loginBody(jwt, "role")))
	request.Header.Set("User-Agent", "Nomad/2.0.6")
	defer time.AfterFunc(time.Second, func() { r.cutOff.Store(false) }).Stop()
	got := httptest.NewRecorder()
	r.ServeHTTP(got, request)
	must.Eq(t, granted, got.Body.String())
}

// Nomad before 2.0.5 would keep a protected task's first renewal behind these for a minute.
func TestATaskThatOptsOutHoldsUpNoOtherOnASilentLink(t *testing.T) {
	t.Parallel()
	r, _ := loggedIn(t, "1.11.3")
	r.logIn(r.AddTask("out", allocrunner.Task{
		Vault: &allocrunner.Vault{Cluster: r.Link.Name}, Progress: node.Running, Meta: map[string]string{"holdover_stale_ok": "false"},
	}), "its token")
	r.silent.Store(true)
	r.await("an outage", func() bool { return r.Link.Confirm(t.Context()).Down() })

	for _, token := range []string{"its token", "a token of no task"} {
		must.StrContains(t, r.asNomad("1.11.3", renewPath, token, `{"increment": 45}`).body, `"lease_duration":45`)
	}
	must.StrContains(t, r.asNomad("1.11.3", loginPath, "", loginBody(jwtFor("out", "given"), "role")).body, placeholder)
}

func TestATaskThatHasRunOutwaitsAVaultThatFailsItsLogin(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	r := newNode(t).relay("default", fakeVault(map[string]http.HandlerFunc{"/v1/" + loginPath: func(w http.ResponseWriter, in *http.Request) {
		if !mended.Load() {
			says(http.StatusBadRequest, `{"errors": ["error verifying token signature: fetching keys"]}`)(w, in)
			return
		}
		says(http.StatusOK, granted)(w, in)
	}}))
	owner, jwt := r.addTask("alloc", ""), jwtFor("alloc", "given")
	r.given.Store(jwt, true)
	must.StrContains(t, r.asNomad("1.11.3", loginPath, "", loginBody(jwt, "role")).body, placeholder)
	must.Eq(t, "Vault cannot fetch the keys that check its identity", r.Keeper.LoginFails(owner))

	defer time.AfterFunc(time.Second, func() { mended.Store(true) }).Stop()
	must.Eq(t, answer{http.StatusOK, granted}, r.asNomad("2.0.5", loginPath, "", loginBody(jwt, "role")))
	must.Eq(t, "", r.Keeper.LoginFails(owner))
}

func TestEveryWordForADeadTokenIsARefusal(t *testing.T) {
	t.Parallel()
	for message, want := range map[string]tokens.Outcome{
		"lease expired": tokens.Refused, "lease not found": tokens.Refused, "token not found": tokens.Refused, "invalid lease ID": tokens.Refused,
		"lease is not renewable": tokens.NotRenewable, "failed to parse JSON input": tokens.Other,
	} {
		got, _ := outcome(ownError(http.StatusBadRequest, message))
		must.Eq(t, want, got, must.Sprint(message))
	}
}

func TestAFailedLoginOfOursSaysWhyWithoutQuotingVault(t *testing.T) {
	t.Parallel()
	for body, want := range map[string]tokens.LoginEnded{
		`{"errors": ["role \"SECRET\" could not be found"]}`:                              {Outcome: tokens.Refused, Cause: "its role does not exist"},
		`{"errors": ["error verifying token signature: fetching keys: dial tcp SECRET"]}`: {Outcome: tokens.Other, Cause: "Vault cannot fetch the keys that check its identity"},
		`{"errors": ["SECRET"]}`: {Outcome: tokens.Refused, Cause: "HTTP 400"},
		`<h1>SECRET</h1>`:        {Outcome: tokens.Other, Cause: "HTTP 400"},
	} {
		r := newNode(t).relay("default", fakeVault(map[string]http.HandlerFunc{"/v1/" + loginPath: says(http.StatusBadRequest, body)}))
		want.Cause = "a new login fails: " + want.Cause
		must.Eq(t, want, upkeep{r.Relay}.LogIn(t.Context(), tokens.Token{Owner: theTask, Login: tokens.Login{Path: loginPath}}))
	}
}
