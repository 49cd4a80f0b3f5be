package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// fakeNode has three allocations and only nil lists, and notes its orders.
type fakeNode struct {
	mu     sync.Mutex
	orders []string
}

func (*fakeNode) Look(context.Context)      {}
func (*fakeNode) Status() structs.Status    { return structs.Status{Version: "test"} }
func (*fakeNode) History() []structs.Outage { return []structs.Outage{{Kind: structs.KindVault}} }

func (*fakeNode) Allocations(prefix string) (allocs []structs.Allocation) {
	for _, id := range []string{"ab22", "ab11", "cd33"} {
		if strings.HasPrefix(id, prefix) {
			allocs = append(allocs, structs.Allocation{ID: id, JobID: "web"})
		}
	}
	return allocs
}

func (n *fakeNode) Purge(allocID string) (int, bool) {
	n.note("purge %q", allocID)
	return 2, true
}

func (n *fakeNode) Drill(kind structs.Kind, name string, d time.Duration) error {
	if name == "missing" {
		return errors.New("no such cluster")
	}
	n.note("drill %q %q %s", kind, name, d)
	return nil
}

func (n *fakeNode) DrillWithRestart(_ context.Context, kind structs.Kind, name string, d time.Duration) error {
	n.note("drill and restart %q %q %s", kind, name, d)
	return nil
}

func (*fakeNode) DrillFindings() DrillFindings { return DrillFindings{} }

func (n *fakeNode) Revive(allocID string) error {
	if allocID == "cd33" {
		return errors.New("it has not failed")
	}
	n.note("revive %q", allocID)
	return nil
}

func (n *fakeNode) Issue(ttl time.Duration) Token {
	n.note("issue %s", ttl)
	return Token{SecretID: "the-token"}
}

func (*fakeNode) Tokens() []structs.LocalToken { return nil }

func (n *fakeNode) note(format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.orders = append(n.orders, fmt.Sprintf(format, args...))
}

func (n *fakeNode) noted() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.orders
}

// serve runs a node on a socket in dir until the test ends.
func serve(t *testing.T, dir string) *fakeNode {
	t.Helper()
	listener, err := Listen(dir)
	must.NoError(t, err)
	node := new(fakeNode)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: Handler(node)}}
	server.Start()
	t.Cleanup(server.Close)
	return node
}

func request(node Node, method, path, body string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	Handler(node).ServeHTTP(response, httptest.NewRequest(method, path, strings.NewReader(body)))
	return response
}

func (n *fakeNode) Forecast(request ForecastRequest) (structs.Forecast, error) {
	if request.Name == "missing" {
		return structs.Forecast{}, errors.New("no such cluster")
	}
	n.note("forecast %v", request)
	return structs.Forecast{}, nil
}
