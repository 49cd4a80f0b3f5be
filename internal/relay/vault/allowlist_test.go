package vault

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul-template/dependency"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
)

type singleUseRequest struct {
	method, path, body string
	headers            []string
}

// The mounts are not named after their engines, so the name is no help.
var singleUseRequests = []singleUseRequest{
	{http.MethodPut, "crypt/encrypt/key", `{"plaintext": "aGk="}`, nil},
	{http.MethodGet, "crypt/export/encryption-key/key", "", nil},
	{http.MethodGet, "codes/code/key", "", nil},
	{http.MethodPut, "sys/wrapping/wrap", `{"a": "b"}`, []string{"X-Vault-Wrap-TTL", "60"}},
	{http.MethodGet, "dynamic/creds/app", "", []string{"X-Vault-Wrap-TTL", "60"}},
	{http.MethodPut, "kv1/issue/written", `{"certificate": "x", "expiration": 1}`, nil},
	{http.MethodPut, "kv2/data/written", `{"data": {"a": "b"}}`, nil},
	{http.MethodPut, "auth/token/create", `{"ttl": "1m"}`, nil},
	{http.MethodPut, "sys/tools/random", `{}`, nil},
}

var singleUseMounts sync.Once

func singleUseRig(t *testing.T) (r *rig, ask func(singleUseRequest) answer) {
	r, vault, token := realRig(t)
	singleUseMounts.Do(func() {
		for _, write := range [][2]string{
			{"sys/mounts/crypt", `{"type": "transit"}`},
			{"crypt/keys/key", `{"exportable": true}`},
			{"sys/mounts/codes", `{"type": "totp"}`},
			{"codes/keys/key", `{"generate": true, "issuer": "test", "account_name": "app"}`},
		} {
			must.NoError(t, vault.Write(t.Context(), write[0], write[1]))
		}
	})
	for _, request := range singleUseRequests {
		r.ask(token, http.MethodGet, preflightPrefix+request.path, "")
	}
	return r, func(q singleUseRequest) answer { return r.ask(token, q.method, q.path, q.body, q.headers...) }
}

func TestWhatIsNotAllowListedIsNeverCached(t *testing.T) {
	t.Parallel()
	r, ask := singleUseRig(t)
	var had []answer
	for i, request := range singleUseRequests {
		had = append(had, ask(request))
		must.Eq(t, 2, had[i].status/100, must.Sprint(request))
	}
	r.Node.Cache.Each(servicecache.Owner{AllocID: "alloc", Task: "app"}, func(e servicecache.Entry) {
		must.True(t, e.Private || e.Label.Func == "", must.Sprint("only preflights reach the disk, not ", e.Label))
	})
	r.cut()
	for _, request := range singleUseRequests {
		must.Eq(t, answer{}, ask(request), must.Sprint(request))
	}
	r.mend()
	for _, request := range singleUseRequests {
		must.SliceLen(t, 1, r.sentTo(request.path), must.Sprint("a request that Nomad gave up is not sent later"))
	}

	// After an agent restart, the running task's first read gets what it has.
	r.cut()
	r.restart()
	for i, request := range singleUseRequests {
		must.Eq(t, contentOf(t, had[i]), contentOf(t, ask(request)), must.Sprint(request))
	}
}

// contentOf leaves out the lease, which a replay shortens.
func contentOf(t *testing.T, a answer) (fields map[string]any) {
	must.Eq(t, 2, a.status/100)
	if a.body != "" {
		must.NoError(t, json.Unmarshal([]byte(a.body), &fields))
	}
	delete(fields, "lease_duration")
	return fields
}

// A first render has Nomad's own retries.
func TestARequestWhoseReplyIsLostIsNotSentAgainForAFirstRender(t *testing.T) {
	t.Parallel()
	r, ask := singleUseRig(t)
	r.Node.Tasks.End("alloc", false)
	token := r.sentTo(preflightPrefix + singleUseRequests[0].path)[0].header.Get("X-Vault-Token")
	r.logIn(r.AddTask("new", allocrunner.Task{Vault: &allocrunner.Vault{Cluster: "default"}}), token)
	for _, request := range singleUseRequests {
		// Go repeats a GET only on a connection that it has used before.
		ask(singleUseRequest{method: http.MethodGet, path: preflightPrefix + request.path})
		r.loseReplyTo.Store(request.path)
		got := ask(request)
		must.SliceLen(t, 1, r.sentTo(request.path), must.Sprint(request))
		must.Eq(t, http.StatusServiceUnavailable, got.status)
	}
}

func TestARunningTasksRequestWhoseReplyIsLostIsRetriedAfterAPause(t *testing.T) {
	t.Parallel()
	var times []time.Time
	var writes atomic.Int32
	r := newNode(t).relay("default", fakeVault(map[string]http.HandlerFunc{"/v1/crypt/": func(w http.ResponseWriter, _ *http.Request) {
		times = append(times, time.Now())
		fmt.Fprintf(w, `{"data": {"write": %d}}`, writes.Add(1))
	}}))
	r.addTask("alloc", "token")
	r.loseReplyTo.Store("crypt/encrypt/key")
	got := r.runner("token").fetch(dependency.NewVaultWriteQuery("crypt/encrypt/key", map[string]any{"plaintext": "aGk="}))
	must.Eq(t, "2", fmt.Sprint(got.(*dependency.Secret).Data["write"]))
	must.Eq(t, 2, writes.Load())
	must.Greater(t, 200*time.Millisecond, times[1].Sub(times[0]))
}

func TestAHeldWriteIsSentOnceWhenVaultIsBack(t *testing.T) {
	t.Parallel()
	r, vault, token := realRig(t)
	r.cut()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, r.url+"/v1/kv2/data/held", strings.NewReader(`{"data": {"a": "b"}}`))
	must.NoError(t, err)
	request.Header = http.Header{"X-Vault-Token": {token}, "X-Vault-Request": {"true"}}
	done := make(chan error, 1)
	go func() {
		response, err := http.DefaultClient.Do(request)
		if err == nil {
			err = response.Body.Close()
		}
		done <- err
	}()
	r.await("the write to be held", func() bool { return r.Node.Gate.Held() == 1 })
	r.mend()
	must.NoError(t, <-done)
	var stored struct {
		Data struct{ Metadata struct{ Version int } }
	}
	must.NoError(t, vault.Call(t.Context(), http.MethodGet, "/v1/kv2/data/held", nil, &stored))
	must.Eq(t, 1, stored.Data.Metadata.Version)
}
