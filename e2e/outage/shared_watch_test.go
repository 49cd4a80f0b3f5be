package outage

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// A watchCounter stands in front of Consul, and sees the blocking queries.
type watchCounter struct {
	hcl     string       // points a client at it
	answers sync.RWMutex // lock it to hold back the answers of watches

	mu          sync.Mutex
	begun, open map[string]int // by key
	latest      url.Values
}

// inFrontOfConsul returns the configuration that sends a client's calls to Consul through
// around, which must call forward. Each call that Consul answers is first shown to answered.
func inFrontOfConsul(t *testing.T, c *cluster.Cluster, around func(r *http.Request, forward func()), answered func(*http.Request)) (hcl string) {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: c.Consul.Link.Addr()})
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy.ModifyResponse = func(r *http.Response) error {
		answered(r.Request)
		return nil
	}
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		around(r, func() { proxy.ServeHTTP(out, r) })
	}))
	t.Cleanup(func() { _ = server.Config.Close() })
	return fmt.Sprintf("consul {\n  address = %q\n}", server.Listener.Addr())
}

func countWatches(t *testing.T, c *cluster.Cluster) *watchCounter {
	w := &watchCounter{begun: map[string]int{}, open: map[string]int{}}
	w.hcl = inFrontOfConsul(t, c, func(r *http.Request, forward func()) {
		if key, ok := strings.CutPrefix(r.URL.Path, "/v1/kv/"); ok && r.URL.Query().Has("index") {
			defer w.begin(key, r.URL.Query())()
		}
		forward()
	}, func(r *http.Request) {
		if r.URL.Query().Has("index") {
			w.answers.RLock()
			defer w.answers.RUnlock()
		}
	})
	return w
}

func (w *watchCounter) begin(key string, query url.Values) (end func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.begun[key]++
	w.open[key]++
	w.latest = query
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.open[key]--
	}
}

// has holds if that many watches of the key have ever begun, and all still wait.
func (w *watchCounter) has(key string, want int) scenario.Condition {
	return func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.begun[key] != want || w.open[key] != want {
			return fmt.Errorf("%d watches of %s have begun and %d are open, want %d", w.begun[key], key, w.open[key], want)
		}
		return nil
	}
}

// watchAsATemplate returns the path that a template would watch the key with now.
func (w *watchCounter) watchAsATemplate(t *testing.T, c *cluster.Cluster, key string) string {
	var pairs []struct{ ModifyIndex uint64 }
	must.NoError(t, c.Consul.Call(t.Context(), http.MethodGet, "/v1/kv/"+key, nil, &pairs))
	w.mu.Lock()
	defer w.mu.Unlock()
	w.latest.Set("index", fmt.Sprint(pairs[0].ModifyIndex))
	return "/v1/kv/" + key + "?" + w.latest.Encode()
}

func TestIdenticalConsulWatchesShareOne(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Consul: true})
	must.NoError(t, c.Consul.Put(ctx, "app", "one"))
	follower := func(name string) cluster.Job { return scenario.Followers(name, "app")[1] }

	control := countWatches(t, c)
	scenario.RunJobs(t, scenario.StartClient(t, c, cluster.ClientOptions{HCL: control.hcl}), follower("stock-a"), follower("stock-b"))
	scenario.Eventually(t, scenario.Patience, control.has("app", 2))

	// One caller is ours, since a task that stops leaves its call open.
	watches := countWatches(t, c)
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{HCL: watches.hcl})
	tasks := scenario.RunJobs(t, client, follower("a"))
	scenario.Eventually(t, scenario.Patience, watches.has("app", 1))
	relay := strings.TrimPrefix(scenario.UpstreamOfKind(t, client, structs.KindConsul).Listen, "http://")
	calling, hangUp := context.WithCancel(ctx)
	first, err := http.NewRequestWithContext(calling, http.MethodGet, "http://"+relay+control.watchAsATemplate(t, c, "app"), nil)
	must.NoError(t, err)
	var caller sync.WaitGroup
	defer caller.Wait()
	defer hangUp()
	caller.Go(func() {
		if response, err := http.DefaultClient.Do(first); err == nil {
			_ = response.Body.Close()
			t.Errorf("our caller got %s, with nothing changed", response.Status)
		}
	})
	tasks = append(tasks, scenario.RunJob(t, client, follower("b")))
	scenario.Consistently(t, time.Second, watches.has("app", 1))
	hangUp()
	scenario.Consistently(t, 2*time.Second, watches.has("app", 1))

	// The watch has yet to hear of a change, which a first render must not miss.
	watches.answers.Lock()
	release := sync.OnceFunc(watches.answers.Unlock)
	defer release()
	must.NoError(t, c.Consul.Put(ctx, "app", "two"))
	late := scenario.RunJob(t, client, follower("late"))
	must.NoError(t, scenario.Rendered("two", late)())
	release()
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("two", tasks...), scenario.Running(1, append(tasks, late)...))
}
