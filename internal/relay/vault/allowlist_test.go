package vault

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/shoenig/test/must"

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
	for _, request := range singleUseRequests {
		must.Eq(t, 2, ask(request).status/100, must.Sprint(request))
	}
	r.Node.Cache.Each(servicecache.Owner{AllocID: "alloc", Task: "app"}, func(e *servicecache.Entry) {
		must.Eq(t, servicecache.Label{}, e.Label, must.Sprint("only preflights are kept"))
	})
	r.cut()
	for _, request := range singleUseRequests {
		must.Eq(t, answer{}, ask(request), must.Sprint(request))
	}
	r.mend()
	for _, request := range singleUseRequests {
		must.SliceLen(t, 1, r.sentTo(request.path), must.Sprint("a request that Nomad gave up is not sent later"))
	}
}

func TestARequestWhoseReplyIsLostIsNotSentAgain(t *testing.T) {
	t.Parallel()
	r, ask := singleUseRig(t)
	for _, request := range singleUseRequests {
		// Go repeats a GET only on a connection that it has used before.
		ask(singleUseRequest{method: http.MethodGet, path: preflightPrefix + "kv1"})
		r.loseReplyTo.Store(request.path)
		got := ask(request)
		must.SliceLen(t, 1, r.sentTo(request.path), must.Sprint(request))
		must.Eq(t, http.StatusServiceUnavailable, got.status)
	}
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
