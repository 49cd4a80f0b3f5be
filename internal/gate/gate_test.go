package gate_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

var (
	on     = policy.Policy{StaleOK: true, Limit: 72 * time.Hour}
	denied = gate.Result{Verdict: query.Denied}
)

func value(text string, index uint64) gate.Result {
	answer := &servicecache.Answer{Body: []byte(text), Index: index, Empty: text == "", Content: servicecache.Sum(text)}
	return gate.Result{Verdict: query.Answered, Answer: answer}
}

// rig is a running task, and an upstream with one key whose value is "one".
type rig struct {
	*node.Node
	t    *testing.T
	up   *node.Upstream
	task servicecache.Owner

	mu               sync.Mutex
	follower, leader gate.Result
	fetches          int
}

func scenario(t *testing.T, p policy.Policy, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Node: node.New(t, p), t: t}
		r.up, r.task = r.Upstream(upstream.Servers), r.AddTask("old", running(`{{ key "app" }}`))
		r.set(value("one", 10), value("one", 10))
		must.Eq(t, "live one", <-r.ask(r.task, 0))
		test(t, r)
	})
}

func (r *rig) set(follower, leader gate.Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.follower, r.leader = follower, leader
}

func (r *rig) cut() {
	r.up.Fail(errors.New("refused"))
	r.up.Confirm(r.t.Context())
}

// running returns a task that has started, with that template.
func running(template string) allocrunner.Task {
	task := allocrunner.Task{Progress: node.Running}
	task.Templates.Add(template, "", "")
	return task
}

// request is a gate.Request.
type request struct {
	gate.Spec
	fetch  func(context.Context, gate.Try) (string, gate.Result)
	replay func(servicecache.Answer) (string, bool)
}

func (q *request) Describe() gate.Spec { return q.Spec }
func (q *request) Fetch(ctx context.Context, try gate.Try) (string, gate.Result) {
	return q.fetch(ctx, try)
}
func (q *request) FromCache(a servicecache.Answer) (string, bool) { return q.replay(a) }
func (*request) Unavailable() string                              { return "error" }

// ask returns what the query gets, once it gets something.
func (r *rig) ask(owner servicecache.Owner, index uint64, edits ...func(*request)) <-chan string {
	q, g, got := r.request(owner, index, edits...), r.Gate, make(chan string, 1)
	r.Go(func(ctx context.Context) { got <- gate.Ask(ctx, g, q) })
	return got
}

func (r *rig) request(owner servicecache.Owner, index uint64, edits ...func(*request)) *request {
	q := &request{
		Spec: gate.Spec{
			Key: servicecache.Key{Owner: owner, Upstream: r.up.String()}, Label: templates.Label("key", "app"), Index: index,
			Shape: query.Shape{HasLeader: true, Wait: 5 * time.Minute},
		},
		fetch:  r.fetch,
		replay: func(a servicecache.Answer) (string, bool) { return "cached " + string(a.Body), true },
	}
	for _, edit := range edits {
		edit(q)
	}
	return q
}

// parks is an edit of a query: a watch takes its whole wait.
func parks(q *request) {
	fetch := q.fetch
	q.fetch = func(ctx context.Context, try gate.Try) (string, gate.Result) {
		if try.Mode == query.Block {
			select {
			case <-ctx.Done():
			case <-time.After(q.Shape.Wait):
			}
		}
		return fetch(ctx, try)
	}
}

func (r *rig) fetch(_ context.Context, try gate.Try) (reply string, result gate.Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fetches++
	switch {
	case r.up.Failure() != nil:
		r.up.Poke() // as a link does
		result = gate.Result{Verdict: query.Failed, Cause: "refused"}
	case try.Mode == query.FromLeader:
		result = r.leader
	default:
		result = r.follower
	}
	if result.Verdict == query.Answered || result.Verdict == query.Leaderless {
		return "live " + string(result.Answer.Body), result
	}
	return "error", result
}

func mustWait(t *testing.T, d time.Duration, got <-chan string) {
	t.Helper()
	select {
	case answer := <-got:
		t.Fatalf("got %q, want a wait", answer)
	case <-time.After(d):
	}
}

func TestAnOutageIsServedFromTheCache(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.up.Fail(errors.New("not yet noticed"))
		must.Eq(t, "cached one", <-r.ask(r.task, 0))
		must.Eq(t, "cached one", <-r.ask(r.task, 9))

		// An instant reply with the index that it has would make a template spin.
		blocking := r.ask(r.task, 10)
		mustWait(t, 5*time.Minute-time.Second, blocking)
		must.SliceEmpty(t, r.blocked())
		must.Eq(t, "cached one", <-blocking)

		blocking = r.ask(r.task, 10)
		r.set(value("two", 11), value("two", 11))
		r.up.Fail(nil)
		must.Eq(t, "live two", <-blocking)
		must.Eq(t, 0, r.Gate.Held())
	})
}

// coredns#7956
func TestAnErrorOfAHealthyUpstreamIsStoodInForAndNotKept(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.set(gate.Result{Verdict: query.Failed}, gate.Result{})
		must.Eq(t, "cached one", <-r.ask(r.task, 0))
		r.set(value("two", 11), gate.Result{})
		must.Eq(t, "live two", <-r.ask(r.task, 0))
	})
}

func TestAFirstRenderGetsNothingFromTheCache(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		task := r.AddTask("new", allocrunner.Task{})
		must.Eq(t, "live one", <-r.ask(task, 0))
		r.cut()
		must.Eq(t, "error", <-r.ask(task, 0))
	})
}

func TestASharedQueryWaitsWhileAFirstRenderCouldBeAsking(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		var node servicecache.Owner
		var same, other allocrunner.Task
		same.Templates.Add(`{{ key "app" }}`, "", "")
		other.Templates.Add(`{{ key "other" }}`, "", "")
		must.Eq(t, "live one", <-r.ask(node, 0))
		r.cut()
		r.AddTask("other", other)
		must.Eq(t, "cached one", <-r.ask(node, 0))

		r.AddTask("same", same)
		held := r.ask(node, 0)
		mustWait(t, time.Hour, held)
		r.Tasks.End("same", false)
		must.Eq(t, "cached one", <-held)
	})
}

func TestARunningTaskWaitsForWhatWasNeverCached(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		sibling := r.AddTask("sibling", allocrunner.Task{Progress: node.Running})
		r.cut()
		held := r.ask(sibling, 0)
		mustWait(t, time.Hour, held)
		must.SliceLen(t, 1, r.blocked())
		r.up.Fail(nil)
		must.Eq(t, "live one", <-held)
	})
}

func TestTheLimitCountsFromTheOutage(t *testing.T) {
	for _, exit := range []bool{false, true} {
		scenario(t, policy.Policy{StaleOK: true, Limit: 2 * time.Minute, Exit: exit}, func(t *testing.T, r *rig) {
			for range 12 {
				must.Eq(t, "live one", <-r.ask(r.task, 10, parks))
			}
			r.cut()
			time.Sleep(time.Minute)
			must.Eq(t, "cached one", <-r.ask(r.task, 0))
			parked := r.ask(r.task, 10)
			mustWait(t, 55*time.Second, parked)
			if exit {
				time.Sleep(10 * time.Second)
				must.Eq(t, 1, len(parked))
				must.Eq(t, "error", <-parked)
			} else {
				mustWait(t, time.Hour, parked)
				mustWait(t, time.Hour, r.ask(r.task, 0))
			}
		})
	}
}

func TestAConfirmedDenialEvictsAndNeverReachesARunningTask(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.set(denied, denied)
		held := r.ask(r.task, 10)
		mustWait(t, 4*time.Minute, held)
		must.Eq(t, 0, r.cached())
		must.Eq(t, structs.StateDenied, r.shown().State)
		must.Eq(t, "error", <-r.ask(r.AddTask("new", allocrunner.Task{}), 0))

		r.set(value("two", 11), value("two", 11))
		pass(time.Minute)
		must.Eq(t, "live two", now(t, held))
		must.Eq(t, 1, r.cached())
		must.False(t, r.stale())
	})
}

func TestADenialReachesATaskThatAsksForErrors(t *testing.T) {
	scenario(t, policy.Policy{StaleOK: true, Exit: true}, func(t *testing.T, r *rig) {
		r.set(denied, denied)
		must.Eq(t, "error", <-r.ask(r.task, 10))
		r.cut()
		must.Eq(t, "error", now(t, r.ask(r.task, 0)))
	})
}

// consul-template#1131, consul#16539
func TestOnlyTheLeaderCanTakeAnAnswerBack(t *testing.T) {
	for _, follower := range []gate.Result{denied, value("", 11), value("older", 5), value("one", 5)} {
		scenario(t, on, func(t *testing.T, r *rig) {
			r.set(follower, value("one", 10))
			must.Eq(t, "live one", <-r.ask(r.task, 10))
		})
	}
}

// eureka#1073
func TestADenialOrAnEmptyListIsBelievedOnlyAfterRecovery(t *testing.T) {
	for want, result := range map[string]gate.Result{"error": denied, "live ": value("", 11)} {
		scenario(t, policy.Policy{StaleOK: true, Exit: true}, func(t *testing.T, r *rig) {
			r.cut()
			parked := r.ask(r.task, 10)
			r.set(result, result)
			r.up.Fail(nil)
			mustWait(t, upstream.Recovery/2, parked)
			must.Eq(t, "cached one", <-r.ask(r.task, 0))
			mustWait(t, upstream.Recovery/3, parked)
			must.Eq(t, want, <-parked)
			must.Less(t, 40, r.fetches)
		})
	}
}

func TestWhatMayHaveHadAnEffectIsHeldAndRepeatedOneAtATime(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		s := r.script()
		held := r.ask(r.task, 0, s.use, write, uncached)
		s.saw(query.Read).answer(http500)
		mustWait(t, time.Hour, held)
		s.saw(query.Read, query.Read).answer(value("two", 0))
		must.Eq(t, "live two", now(t, held))
	})
}

func TestATaskThatIsOffIsAsOnStockNomad(t *testing.T) {
	scenario(t, policy.Policy{}, func(t *testing.T, r *rig) {
		entries, _ := r.Cache.Size()
		must.Eq(t, 0, entries)
		r.cut()
		must.Eq(t, "error", <-r.ask(r.task, 0))
	})
}

// consul#9588, consul#9979
func TestAnAllocationTakesItsAnswersAndWatchesWithIt(t *testing.T) {
	scenario(t, policy.Policy{StaleOK: true}, func(t *testing.T, r *rig) {
		var node servicecache.Owner
		r.AddTask("other", running(`{{ key "app" }}`))
		must.Eq(t, "live one", <-r.ask(node, 0))
		r.cut()
		parked := r.ask(r.task, 10)
		mustWait(t, time.Second, parked)
		r.Tasks.End(r.task.AllocID, false)
		must.Eq(t, "error", <-parked)
		must.Eq(t, 0, r.Gate.Held())
		entries, _ := r.Cache.Size()
		must.Eq(t, 1, entries)
	})
}

func TestABlockingQueryRefillsAPurgedCacheAtOnce(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.Gate.PurgeAnswers()
		mustWait(t, time.Second, r.ask(r.task, 10, parks))
		r.cut()
		must.Eq(t, "cached one", <-r.ask(r.task, 0))
	})
}

func TestPastTheLimitOfWaitersTheNextGoesStraightUpstream(t *testing.T) {
	scenario(t, on, func(t *testing.T, r *rig) {
		r.cut()
		r.Gate.PretendWaiting(gate.MaxWaiting - 1)
		mustWait(t, time.Second, r.ask(r.task, 10))
		must.Eq(t, "error", <-r.ask(r.task, 10))
		must.Eq(t, "live two", <-r.ask(r.task, 0, r.script().always(value("two", 11)).use))
		must.Eq(t, "one", string(r.entry().Body))
	})
}
