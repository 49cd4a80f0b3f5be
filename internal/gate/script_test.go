package gate_test

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

var http500 = gate.Result{Verdict: query.Failed, Cause: "HTTP 500"}

// script is an upstream whose every try waits for the test to answer it.
type script struct {
	t *testing.T

	mu       sync.Mutex
	tries    []*try
	standing *gate.Result
}

type try struct {
	ctx    context.Context
	mode   query.Mode
	at     time.Time
	result chan gate.Result
}

func (r *rig) script() *script { return &script{t: r.t} }

// use is an edit of a query.
func (s *script) use(q *request) {
	q.fetch = func(ctx context.Context, how gate.Try) (string, gate.Result) {
		try := &try{ctx, how.Mode, time.Now(), make(chan gate.Result, 1)}
		s.mu.Lock()
		if s.tries = append(s.tries, try); s.standing != nil {
			try.result <- *s.standing
		}
		s.mu.Unlock()
		select {
		case result := <-try.result:
			if result.Answer == nil {
				return "live " + result.Cause, result
			}
			return "live " + string(result.Answer.Body) + result.Cause, result
		case <-ctx.Done():
			return "cancelled", gate.Result{}
		}
	}
}

// always has later tries answered at once.
func (s *script) always(result gate.Result) *script {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.standing = &result
	return s
}

func (s *script) all() []*try {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.tries)
}

// saw checks every try so far, and returns the last.
func (s *script) saw(modes ...query.Mode) *try {
	s.t.Helper()
	var got []query.Mode
	var last *try
	for _, last = range s.all() {
		got = append(got, last.mode)
	}
	must.Eq(s.t, modes, got)
	return last
}

func (t *try) answer(result gate.Result) {
	t.result <- result
	synctest.Wait()
}

func (t *try) open() bool {
	synctest.Wait()
	return t.ctx.Err() == nil
}

// poll and write are edits of a query.
func poll(q *request)  { q.Shape.Polls = true }
func write(q *request) { q.Shape.Effect = true }

func uncached(q *request) { q.Key.Query = servicecache.Sum("other") }

// now returns what a query has got already.
func now(t *testing.T, got <-chan string) string {
	t.Helper()
	synctest.Wait()
	must.Eq(t, 1, len(got), must.Sprint("the query still waits"))
	return <-got
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) outages() map[servicecache.Key]query.Outage {
	synctest.Wait()
	outages := map[servicecache.Key]query.Outage{}
	for _, q := range r.Gate.Failing(r.up.ID) {
		outages[q.Key] = q.Outage
	}
	return outages
}

// blocked returns the queries whose first read waits with nothing to go on.
func (r *rig) blocked() []gate.Query {
	synctest.Wait()
	return slices.DeleteFunc(r.Gate.Failing(r.up.ID), func(q gate.Query) bool { return !q.Held })
}

// shown returns how the rig's own query stands.
func (r *rig) shown() gate.Query {
	r.t.Helper()
	synctest.Wait()
	queries := slices.Collect(r.Gate.Queries(r.task))
	i := slices.IndexFunc(queries, func(q gate.Query) bool { return q.Key == r.key() })
	must.NonNegative(r.t, i, must.Sprint("the query has no record"))
	return queries[i]
}

func (r *rig) stale() bool { return r.shown().State != structs.StateFresh }

func (r *rig) cached() int {
	synctest.Wait()
	entries, _ := r.Cache.Size()
	return entries
}

// setToken gives every task's queries that token.
func (r *rig) setToken(token query.Token) {
	r.Gate.SetToken(r.up.ID, func(servicecache.Owner) query.Token { return token })
	r.Gate.Wake(r.task)
}

// withhold keeps every query from the upstream, from now on.
func (r *rig) withhold() { r.setToken(query.Token{Use: query.SendNone, Since: r.Clock.Now()}) }

// restart is that of the agent. The old gate has nothing left to do.
func (r *rig) restart() {
	synctest.Wait()
	r.Restart()
	r.Follow(r.up.Monitor)
}

// reboot is that of a machine which has stale_reboot.
func (r *rig) reboot() {
	r.BootID += "+"
	r.restart()
	r.Tasks.NoteReboot(r.Dirs, true, true)
}

func (r *rig) key() servicecache.Key {
	return servicecache.Key{Owner: r.task, Upstream: r.up.String()}
}

func (r *rig) entry() servicecache.Entry {
	synctest.Wait()
	entry, _ := r.Cache.Get(r.key())
	return entry
}

func (r *rig) age() time.Duration { return r.shown().Age }

// mend ends an outage, and returns the moment that this is noticed.
func (r *rig) mend() {
	changed := r.up.Changed()
	r.up.Fail(nil)
	<-changed
	synctest.Wait()
}

// connection returns a way to have a connection that is made now heard from.
func (r *rig) connection() (hear func()) {
	near, far := net.Pipe()
	conn := r.up.Listen(near)
	return func() {
		go func() { _, _ = far.Write([]byte{0}) }()
		_, err := conn.Read(make([]byte, 1))
		must.NoError(r.t, err)
	}
}
