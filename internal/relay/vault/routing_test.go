package vault

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/query"
)

func TestATokenFollowsARedirectOnlyToTheLeader(t *testing.T) {
	t.Parallel()
	var strangerHits atomic.Int32
	stranger := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strangerHits.Add(1) }))
	defer stranger.Close()
	to := func(base string) http.HandlerFunc {
		return func(w http.ResponseWriter, in *http.Request) {
			http.Redirect(w, in, base+in.URL.Path, http.StatusTemporaryRedirect)
		}
	}
	leader := httptest.NewServer(fakeVault(map[string]http.HandlerFunc{
		"/v1/kv/onward": to(stranger.URL),
		"/v1/kv/good": func(w http.ResponseWriter, in *http.Request) {
			fmt.Fprintf(w, `{"data": {"token": %q}}`, in.Header.Get("X-Vault-Token"))
		},
	}))
	defer leader.Close()
	r := newNode(t).relay("default", fakeVault(map[string]http.HandlerFunc{
		"/v1/sys/leader": says(http.StatusOK, fmt.Sprintf(`{"leader_address": %q}`, leader.URL)),
		"/v1/kv/good":    to(leader.URL),
		"/v1/kv/onward":  to(leader.URL),
		"/":              to(stranger.URL),
	}))
	r.addTask("alloc", "token")

	must.Eq(t, answer{http.StatusOK, `{"data": {"token": "token"}}`}, r.ask("token", http.MethodGet, "kv/good", ""))
	for _, path := range []string{"kv/bad", "kv/onward"} {
		must.Eq(t, answer{}, r.ask("token", http.MethodGet, path, ""))
		must.Eq(t, statusFinal, r.ask("unknown", http.MethodGet, path, "").status)
	}
	must.Eq(t, statusFinal, r.send(http.MethodPut, loginPath, loginBody(jwtFor("alloc", "any"), "role")).status)
	must.Eq(t, http.StatusOK, r.send(http.MethodPut, renewPath, "{}", "X-Vault-Token", "token").status) // locally
	must.Eq(t, 0, strangerHits.Load())

	secure, plain := &url.URL{Scheme: "https", Host: r.active.Load().Host}, r.active.Load()
	must.False(t, r.trusts(t.Context(), secure, plain))
}

func TestNamespacesAndClustersStayApart(t *testing.T) {
	t.Parallel()
	const namespace = "X-Vault-Namespace"
	n, rigs := newNode(t), map[string]*rig{}
	for _, cluster := range []string{"east", "west"} {
		rigs[cluster] = n.relay(cluster, fakeVault(map[string]http.HandlerFunc{"/v1/kv/": func(w http.ResponseWriter, in *http.Request) {
			fmt.Fprintf(w, `{"data":{"from":"%s/%s"}}`, cluster, in.Header.Get(namespace))
		}}))
	}
	east, west := rigs["east"], rigs["west"]
	east.addTask("alloc", "token")
	everyPair := func() {
		for cluster, r := range rigs {
			for _, ns := range []string{"", "red", "blue"} {
				must.StrContains(t, r.ask("token", http.MethodGet, "kv/app", "", namespace, ns).body, `"`+cluster+"/"+ns+`"`)
			}
		}
	}
	everyPair()
	east.ask("token", http.MethodGet, "kv/east-only", "")

	east.cut()
	everyPair()
	must.Eq(t, 0, n.Gate.Served(west.Link.ID))
	west.cut()
	everyPair()
	must.Eq(t, answer{}, east.ask("token", http.MethodGet, "kv/app", "", namespace, "green"))
	must.Eq(t, answer{}, west.ask("token", http.MethodGet, "kv/east-only", ""))
}

// The stand-in follows the source of OpenBao 2.5 and 2.6. Its standby serves
// reads, and forwards writes and whatever has no valid token.
func TestAnOpenBaoStandbyWithNoActiveNodeIsAnOutage(t *testing.T) {
	t.Parallel()
	var leaderless, expired atomic.Bool
	r := newNode(t).relay("default", http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		valid := in.Header.Get("X-Vault-Token") != "" && !expired.Load()
		switch {
		case in.URL.Path == "/v1/sys/health":
			says(http.StatusOK, `{"initialized": true, "standby": true}`)(w, in)
		case in.URL.Path == "/v1/sys/internal/ui/mounts", valid && in.Method == http.MethodGet:
			says(http.StatusOK, `{"data": {}}`)(w, in)
		case leaderless.Load():
			says(http.StatusInternalServerError, `{"errors": ["local node not active but active cluster node not found"]}`)(w, in)
		default:
			says(http.StatusForbidden, denied)(w, in)
		}
	}))
	owner := r.addTask("alloc", "token")
	read := func() { must.Eq(t, http.StatusOK, r.ask("token", http.MethodGet, "kv/app", "").status) }
	read()

	leaderless.Store(true)
	r.await("an outage", func() bool { return r.Link.Confirm(t.Context()).Down() })
	read()
	must.True(t, r.Link.View().Down(), must.Sprint("a read from the standby ended the outage"))
	must.Eq(t, http.StatusOK, r.asNomad("1.11.3", renewPath, "token", "{}").status)

	expired.Store(true)
	leaderless.Store(false)
	r.await("the token's turn", func() bool { return r.Keeper.Use(owner).Use == query.SendNone })
	read()
}

func TestWithRedactedAddressesATokenGoesOnlyToTheSameCluster(t *testing.T) {
	t.Parallel()
	node := func(cluster string, rest http.HandlerFunc) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("/v1/sys/health", says(http.StatusOK, fmt.Sprintf(`{"initialized": true, "cluster_id": %q}`, cluster)))
		mux.Handle("/v1/sys/leader", says(http.StatusOK, `{"ha_enabled": true, "leader_address": ""}`))
		mux.Handle("/", rest)
		return mux
	}
	for clusters, trusted := range map[[2]string]bool{{"a", "a"}: true, {"a", "b"}: false, {"", ""}: false} {
		var reached atomic.Bool
		target := httptest.NewServer(node(clusters[1], func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
		t.Cleanup(target.Close)
		r := newNode(t).relay("default", node(clusters[0], func(w http.ResponseWriter, in *http.Request) {
			http.Redirect(w, in, target.URL+in.URL.Path, http.StatusTemporaryRedirect)
		}))
		r.ask("token", http.MethodGet, "kv/app", "")
		must.Eq(t, trusted, reached.Load(), must.Sprint(clusters))
	}
}

func TestTheSmallProbeNoticesASealAndAStandby(t *testing.T) {
	t.Parallel()
	for cause, health := range map[string]http.HandlerFunc{
		"sealed":         says(http.StatusServiceUnavailable, `{"initialized": true, "sealed": true}`),
		"no active node": says(http.StatusTooManyRequests, `{"initialized": true, "standby": true}`),
		"not from Vault": func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Type", "text/html") },
	} {
		var changed atomic.Bool
		var method atomic.Value
		r := newNode(t).relay("default", http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
			method.Store(in.Method)
			w.Header().Set("Content-Type", "application/json")
			switch {
			case in.URL.Path != "/v1/sys/health":
				says(http.StatusInternalServerError, `{"errors": ["no leader"]}`)(w, in)
			case changed.Load():
				health(w, in)
			default:
				says(http.StatusOK, `{"initialized": true}`)(w, in)
			}
		}))
		r.await("a probe with no body", func() bool { return r.Link.Confirm(t.Context()).Up() && method.Load() == http.MethodHead })

		changed.Store(true)
		r.await(cause, func() bool { return r.Link.Confirm(t.Context()).Down() })
		must.StrContains(t, r.Link.View().Cause, cause)
	}
}
