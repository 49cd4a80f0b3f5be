package fleet

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// standIn is Nomad's API for fleets that are too large or too odd to run.
type standIn struct {
	nodes   []*api.Node
	allocs  []*api.AllocationListStub
	job     *api.Job     // of every allocation
	states  []allocState // likewise
	members []*api.AgentMember

	roundTrip time.Duration
	circles   bool   // the second page is the first again
	gone      string // listed, and then not found
	denied    func(*http.Request) bool

	mu    sync.Mutex
	calls map[string]int // by the word after /v1/
}

func (s *standIn) addNode(name, status string) *api.Node {
	node := &api.Node{ID: name, Name: name, Status: status, StatusUpdatedAt: noon.Unix(), Meta: map[string]string{
		structs.NodeMetaVersion: "1.2.3", structs.NodeMetaStaleOK: "true", structs.NodeMetaStaleLimit: "7200",
	}}
	s.nodes = append(s.nodes, node)
	return node
}

func (s *standIn) addAlloc(node *api.Node, events ...*api.TaskEvent) *api.AllocationListStub {
	a := &api.AllocationListStub{
		ID: fmt.Sprintf("%08d-0000", len(s.allocs)), NodeID: node.ID, Namespace: "default", JobID: "web", TaskGroup: "group",
		DesiredStatus: "run", TaskStates: map[string]*api.TaskState{"app": {State: "running", Events: events}},
	}
	s.allocs = append(s.allocs, a)
	return a
}

// event happens some minutes after noon. Its limit is an hour later.
func event(eventType string, minute int) *api.TaskEvent {
	at := noon.Add(time.Duration(minute) * time.Minute)
	e := &api.TaskEvent{Type: eventType, Message: "because " + eventType, Time: at.Add(10 * time.Second).UnixNano()}
	if e.Details = map[string]string{structs.DetailSince: at.Format(time.RFC3339)}; eventType == structs.EventStale {
		e.Details[structs.DetailLimitAt] = at.Add(time.Hour).Format(time.RFC3339)
	}
	return e
}

func jobWith(lostAfter time.Duration, meta map[string]string) *api.Job {
	return &api.Job{Meta: meta, TaskGroups: []*api.TaskGroup{{
		Name: new("group"), Disconnect: &api.DisconnectStrategy{LostAfter: &lostAfter},
		Tasks: []*api.Task{{Name: "app", Templates: []*api.Template{{}}}},
	}}}
}

func (s *standIn) serve(t testing.TB) *api.Client {
	s.calls = map[string]int{}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	client, err := api.NewClient(&api.Config{Address: server.URL})
	must.NoError(t, err)
	return client
}

func (s *standIn) read(t testing.TB, filter string) structs.Fleet {
	t.Helper()
	fleet, err := Read(t.Context(), s.serve(t), filter)
	must.NoError(t, err)
	return fleet
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	time.Sleep(s.roundTrip)
	kind, id, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/v1/"), "/")
	s.mu.Lock()
	s.calls[kind]++
	s.mu.Unlock()
	w.Header().Set("X-Nomad-Index", "1")
	w.Header().Set("X-Nomad-LastContact", "0")

	var reply any
	switch {
	case s.denied != nil && s.denied(r):
		http.Error(w, "Permission denied", http.StatusForbidden)
		return
	case id != "" && id == s.gone:
		http.NotFound(w, r)
		return
	case kind == "nodes":
		var stubs []api.NodeListStub
		for _, n := range page(w, r, s.nodes, false) {
			stubs = append(stubs, api.NodeListStub{ID: n.ID, Name: n.Name, Status: n.Status, Drivers: n.Drivers})
		}
		reply = stubs
	case kind == "node":
		reply = s.nodes[slices.IndexFunc(s.nodes, func(n *api.Node) bool { return n.ID == id })]
	case kind == "allocations" && r.FormValue("namespace") == "*":
		reply = page(w, r, s.allocs, s.circles)
	case kind == "allocation":
		reply = map[string]any{"ID": id, "Job": s.job, "AllocStates": s.states}
	case kind == "agent":
		reply = api.ServerMembers{Members: s.members}
	}
	_ = json.NewEncoder(w).Encode(reply)
}

func page[T any](w http.ResponseWriter, r *http.Request, all []T, circles bool) []T {
	from, _ := strconv.Atoi(r.FormValue("next_token"))
	if circles {
		from = 0
	}
	size, _ := strconv.Atoi(r.FormValue("per_page"))
	if size == 0 || from+size >= len(all) {
		return all[from:]
	}
	w.Header().Set("X-Nomad-NextToken", strconv.Itoa(from+size))
	return all[from : from+size]
}
