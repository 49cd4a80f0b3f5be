package command

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/rundir"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	webAlloc = "ab110000-1111-2222-3333-444444444444"
	apiAlloc = "ab220000-1111-2222-3333-444444444444"
)

// fakeNode starts healthy, with two running tasks. In a drill its upstreams go
// down and its tasks stale.
type fakeNode struct {
	status  structs.Status
	queries []structs.Query
	outages []structs.Outage
	losses  []structs.Loss
	// script edits each status after a drill has begun, given the time since.
	script func(*structs.Status, time.Duration)
	// findings gives the drill's, given the same.
	findings func(time.Duration) api.DrillFindings

	mu               sync.Mutex
	purged           []string
	forecasts        []api.ForecastRequest
	drills           []time.Duration
	target           drillTarget
	cutFrom, cutTill time.Time
}

func newFakeNode() *fakeNode {
	task := func(allocID, job string) structs.Task {
		return structs.Task{AllocID: allocID, Namespace: "default", JobID: job, Group: "main", Task: "app",
			State: structs.StateFresh, Started: true, RunState: "running", Restarts: 1, LostAfterSeconds: 3600,
			Policy: structs.Policy{StaleOK: true, StaleLimitSeconds: 72 * 3600}}
	}
	return &fakeNode{status: structs.Status{
		Version: "1.2.3",
		Upstreams: []structs.Upstream{
			{Kind: structs.KindNomad, Name: "default", State: structs.UpstreamUp, Address: "127.0.0.1:4647"},
			{Kind: structs.KindVault, Name: "default", State: structs.UpstreamUp, Address: "127.0.0.1:8200"},
		},
		Tasks: []structs.Task{task(apiAlloc, "api"), task(webAlloc, "web")},
		Cache: structs.Cache{Entries: 3, Bytes: 2048, Durable: true},
	}}
}

func (n *fakeNode) Status() structs.Status {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := n.status
	s.Upstreams, s.Tasks = slices.Clone(s.Upstreams), slices.Clone(s.Tasks)
	if time.Now().Before(n.cutTill) {
		for i, u := range s.Upstreams {
			if n.target.covers(u) {
				s.Upstreams[i].State, s.Upstreams[i].DrillUntil = structs.UpstreamDown, n.cutTill
			}
		}
		for i, task := range s.Tasks {
			if task.State == structs.StateFresh {
				s.Tasks[i].State = structs.StateStale
			}
		}
	}
	if n.script != nil && !n.cutFrom.IsZero() {
		n.script(&s, time.Since(n.cutFrom))
	}
	return s
}

func (n *fakeNode) Allocations(prefix string) (allocs []structs.Allocation) {
	for _, t := range n.status.Tasks {
		if strings.HasPrefix(t.AllocID, prefix) {
			t.Queries = n.queries
			allocs = append(allocs, structs.Allocation{ID: t.AllocID, Namespace: t.Namespace, JobID: t.JobID,
				Group: t.Group, Tasks: []structs.Task{t}, Warnings: n.status.Warnings})
		}
	}
	return allocs
}

func (n *fakeNode) Forecast(request api.ForecastRequest) (structs.Forecast, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.forecasts = append(n.forecasts, request)
	losses := slices.DeleteFunc(slices.Clone(n.losses), func(l structs.Loss) bool { return float64(l.InSeconds) >= request.Length.Seconds() })
	return structs.Forecast{OutageSeconds: int64(request.Length.Seconds()), Upstreams: []string{"nomad", "vault"}, PowerCut: request.PowerCut, Losses: losses}, nil
}

func (n *fakeNode) History() []structs.Outage { return n.outages }

func (n *fakeNode) Purge(allocID string) (int, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.purged = append(n.purged, allocID)
	return 3, n.status.Cache.Durable
}

func (*fakeNode) Look(context.Context) {}

func (*fakeNode) Revive(string) error { return errors.New("it has not failed") }

func (*fakeNode) Issue(ttl time.Duration) api.Token {
	return api.Token{SecretID: "good-for-" + ttl.String()}
}

func (*fakeNode) Tokens() []structs.LocalToken {
	return []structs.LocalToken{{AccessorID: "the-accessor"}}
}

func (n *fakeNode) Drill(kind structs.Kind, name string, d time.Duration) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if d > 0 {
		n.cutFrom = time.Now()
	}
	n.drills, n.target, n.cutTill = append(n.drills, d), drillTarget{kind, name}, time.Now().Add(d)
	return nil
}

func (n *fakeNode) DrillWithRestart(_ context.Context, kind structs.Kind, name string, d time.Duration) error {
	return n.Drill(kind, name, d)
}

func (n *fakeNode) DrillFindings() (findings api.DrillFindings) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.findings != nil {
		findings = n.findings(time.Since(n.cutFrom))
	}
	return findings
}

// listen serves the node on a real socket, and returns its data directory.
func (n *fakeNode) listen(t *testing.T) string {
	t.Helper()
	dataDir := t.TempDir()
	must.NoError(t, rundir.Make(rundir.Home(dataDir)))
	listener, err := api.Listen(rundir.Home(dataDir))
	must.NoError(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: api.Handler(n)}}
	server.Start()
	t.Cleanup(server.Close)
	return dataDir
}

// A session runs command lines against a node, over pipes so that time can be simulated.
type session struct {
	node       *fakeNode
	stdin      string
	interrupts chan os.Signal
	away       func() bool // whether the agent refuses connections
}

type ran struct {
	code           int
	stdout, stderr string
}

func (n *fakeNode) run(args ...string) ran { return session{node: n}.run(args...) }

func (s session) run(args ...string) ran {
	var stdout, stderr strings.Builder
	m := meta{stdin: strings.NewReader(s.stdin), stdout: &stdout, stderr: &stderr}
	all := commands(m)
	if s.node != nil {
		pipes := &pipeListener{conns: make(chan net.Conn), away: s.away}
		server := &httptest.Server{Listener: pipes, Config: &http.Server{Handler: api.Handler(s.node)}}
		server.Start()
		defer server.Close()
		for _, command := range all {
			if c, ok := command.(interface{ use(*api.Client) }); ok {
				c.use(api.NewClientOver("/data", pipes.dial))
			}
		}
	}
	if s.interrupts == nil {
		s.interrupts = make(chan os.Signal)
	}
	all["drill"].(*drillCommand).interrupts = s.interrupts
	code := dispatch(m, all, args)
	return ran{code, stdout.String(), stderr.String()}
}

func (r *remote) use(client *api.Client) { r.client = client }

type pipeListener struct {
	conns chan net.Conn
	away  func() bool
	once  sync.Once
}

func (l *pipeListener) dial(context.Context) (net.Conn, error) {
	if l.away != nil && l.away() {
		return nil, net.ErrClosed
	}
	ours, theirs := net.Pipe()
	l.conns <- theirs
	return ours, nil
}

func (l *pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *pipeListener) Close() error { l.once.Do(func() { close(l.conns) }); return nil }
func (*pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

// hasLine checks for a line that starts with want, whatever its padding.
func hasLine(t *testing.T, output, want string) {
	t.Helper()
	for line := range strings.Lines(output) {
		if strings.HasPrefix(strings.Join(strings.Fields(line), " "), want) {
			return
		}
	}
	t.Fatalf("no line starts with %q in:\n%s", want, output)
}
