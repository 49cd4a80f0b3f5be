package vault

import (
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/servicecache"
)

func TestAFreshReadEndsInALaterSecondThanAReplay(t *testing.T) {
	const templateLag = 50 * time.Millisecond
	key, other := servicecache.Key{Upstream: "one"}, servicecache.Key{Upstream: "two"}
	for offset := time.Duration(0); offset < time.Second; offset += 10 * time.Millisecond {
		synctest.Test(t, func(t *testing.T) {
			var replays lastSecond
			time.Sleep(offset)
			start := time.Now()
			replays.pace(t.Context(), key, true)
			replays.pace(t.Context(), key, true)
			replays.pace(t.Context(), other, false)
			replays.pace(t.Context(), other, false)
			must.Eq(t, start, time.Now())

			time.Sleep(templateLag)
			seen := time.Now().Unix()
			replays.pace(t.Context(), key, false)
			must.Greater(t, seen, time.Now().Unix())
		})
	}
}

// A template drops the second of two results within one second of the wall clock.
func TestTheRelayPacesALiveReadAfterAReplay(t *testing.T) {
	t.Parallel()
	var failOnce atomic.Bool
	r := newNode(t).relay("default", fakeVault(map[string]http.HandlerFunc{"/v1/kv/": func(w http.ResponseWriter, in *http.Request) {
		if failOnce.Swap(false) {
			says(http.StatusInternalServerError, `{"errors": ["storage"]}`)(w, in)
			return
		}
		says(http.StatusOK, `{"data": {}}`)(w, in)
	}}))
	r.addTask("alloc", "token")
	r.ask("token", http.MethodGet, "kv/app", "")
	for range 2 {
		began := time.Now().Unix()
		failOnce.Store(true)
		must.Eq(t, http.StatusOK, r.ask("token", http.MethodGet, "kv/app", "").status)
		must.Eq(t, http.StatusOK, r.ask("token", http.MethodGet, "kv/app", "").status)
		must.Greater(t, began, time.Now().Unix())
	}
	must.Eq(t, 2, r.Node.Gate.Served(r.Link.ID))
}
