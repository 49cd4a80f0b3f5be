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
)

var http500 = gate.Result{Verdict: gate.Failed, Cause: "HTTP 500"}

// script is an upstream whose every try waits for the test to answer it.
type script struct {
	t *testing.T

	mu       sync.Mutex
	tries    []*try
	standing *gate.Result
}

type try struct {
	ctx    context.Context
	mode   gate.Mode
	at     time.Time
	result chan gate.Result
}

func (r *rig) script() *script { return &script{t: r.t} }

// use is an edit of a query.
func (s *script) use(q *query) {
	q.Fetch = func(ctx context.Context, mode gate.Mode) (string, gate.Result) {
		try := &try{ctx, mode, time.Now(), make(chan gate.Result, 1)}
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
func (s *script) saw(modes ...gate.Mode) *try {
	s.t.Helper()
	var got []gate.Mode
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
func poll(q *query)  { q.Wait = 5 * time.Minute }
func write(q *query) { q.Harmless = false }

func uncached(q *query) { q.Digest = servicecache.Sum("other") }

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

func (r *rig) troubles() map[servicecache.Key]gate.Trouble {
	return r.Gate.Troubles(func(servicecache.Key, gate.Trouble) bool { return true })
}

func (r *rig) key() servicecache.Key {
	return servicecache.Key{Owner: r.task, Upstream: r.up.String()}
}

func (r *rig) entry() servicecache.Entry {
	synctest.Wait()
	entry, _ := r.Cache.Get(r.key())
	return entry
}

func (r *rig) age() time.Duration { return r.entry().Age(r.Clock.Now(), r.up.View().Healthy) }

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
