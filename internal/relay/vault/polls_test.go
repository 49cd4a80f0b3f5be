package vault

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

func TestAPollIsAReadThatComesWhenTheLeaseSays(t *testing.T) {
	const plain, leased = `{"data": {}}`, `{"data": {}, "lease_duration": 100}`
	key := servicecache.Key{Owner: theTask}
	for name, c := range map[string]struct {
		body        string
		after       time.Duration
		preflightOf servicecache.Owner
		list, due   bool
	}{
		"on time":                  {body: plain, after: 241 * time.Second, due: true},
		"too soon":                 {body: plain, after: 239 * time.Second},
		"on time for its lease":    {body: leased, after: 81 * time.Second, due: true},
		"too soon for its lease":   {body: leased, after: 79 * time.Second},
		"after an error":           {body: `{"errors": ["denied"]}`, after: time.Hour},
		"from a new runner":        {body: plain, after: time.Hour, preflightOf: theTask},
		"a list, with a preflight": {body: plain, after: time.Hour, preflightOf: theTask, list: true, due: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := polls{next: map[servicecache.Key]poll{}}
			p.expect(key, c.list, &httplink.Reply{Body: []byte(c.body)})
			time.Sleep(c.after)
			p.forget(c.preflightOf)
			must.Eq(t, c.due, p.due(key), must.Sprint(name))
			must.False(t, p.due(key), must.Sprint("one reply leads to one poll"))
		})
	}
}

func TestInAnOutageAPollWaitsForVaultAndAFirstReadDoesNot(t *testing.T) {
	t.Parallel()
	const body = `{"data": {"value": "one"}, "lease_duration": 1}`
	r := newNode(t).relay("default", fakeVault(map[string]http.HandlerFunc{"/v1/kv/": says(http.StatusOK, body)}))
	r.addTask("alloc", "token")
	r.get("token", "kv/app", "")
	r.cut()
	time.Sleep(800 * time.Millisecond) // sockets keep this test on real time

	polled := make(chan int, 1)
	go func() {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, r.url+"/v1/kv/app", nil)
		request.Header = http.Header{"X-Vault-Token": {"token"}, "X-Vault-Request": {"true"}}
		response, err := http.DefaultClient.Do(request)
		if err == nil {
			defer response.Body.Close()
			polled <- response.StatusCode
		}
		close(polled)
	}()
	r.await("the poll to be held", func() bool { return r.Node.Gate.Held() == 1 })
	r.mend()
	must.Eq(t, http.StatusOK, <-polled)
	must.SliceLen(t, 2, r.sentTo("kv/app"))

	r.cut()
	r.polls.forget(theTask)
	r.get("token", "kv/app", "")
}
