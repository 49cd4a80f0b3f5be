package nomad

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestATemplateFollowsItsNodeInAnOutageAndTheServersAfterIt(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		w := s.task(nil)
		w.mustGet("a", "b")
		must.Eq(t, 10, w.has)
		s.Cut()
		w.mustWait()
		s.remove("a", 0)
		w.mustGet("b")
		s.register(db("c"), 0)
		w.mustGet("b", "c")
		must.Greater(t, query.OwnIndex, w.has)
		must.Eq(t, 2, w.merged())

		// The queue is delivered write by write, and no answer shows a step of that.
		s.Set(servers.Healthy)
		s.serversHave(11, db("b"))
		s.remove("a", 11)
		must.True(t, w.poll(time.Minute))
		must.Eq(t, w.has, w.call.Reply.Get("Index").Uint())
		w.call = nil
		s.serversHave(12, db("b"), db("c"))
		s.register(db("c"), 12)
		w.mustGet("b", "c")
		must.Eq(t, 12, w.has)
		must.Zero(t, w.merged())

		s.serversHave(13, db("c"))
		w.mustGet("c")
		for _, request := range s.Calls(methodService) {
			must.Less(t, query.OwnIndex, request.Get("MinQueryIndex").Uint())
		}
	})
}

func TestAConnectedNodesOwnWriteComesOnceAndFromTheServers(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		w := s.task(nil)
		w.mustGet("a", "b")
		w.mustWait()
		s.register(db("c"), 11)
		must.False(t, w.poll(s.Link.View().Grace()/2))
		s.serversHave(11, db("a"), db("b"), db("c"))
		w.mustGet("a", "b", "c")
		must.Eq(t, 11, w.has)

		// An agent that restarts registers again, at an index that no answer reaches.
		s.register(db("c"), 99)
		w.mustWait()
	})
}

func TestALocalChangeKeepsTheQueryParkedAtTheServers(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		w := s.task(nil)
		w.mustGet("a", "b")
		w.mustWait()
		calls := len(s.Calls(methodService))
		s.remove("a", 0)
		w.mustGet("b")
		s.register(db("a"), 0)
		w.mustGet("a", "b")
		must.Eq(t, 10, w.has)
		w.mustWait()
		must.SliceLen(t, calls, s.Calls(methodService))

		s.serversHave(11, db("a"))
		w.mustGet("a")
		must.SliceLen(t, calls, s.Calls(methodService))
	})
}

func TestNoChangeIsServedWithoutAUsableAnswer(t *testing.T) {
	for name, lose := range map[string]func(*shop){
		"past the limit": func(*shop) { servers.Pass(time.Minute) },
		"purged":         func(s *shop) { s.relay.Gate.PurgeAnswers() },
	} {
		t.Run(name, func(t *testing.T) {
			inShop(t, func(_ *testing.T, s *shop) {
				w := s.task(map[string]string{structs.MetaStaleLimit: "1m"})
				w.mustGet("a", "b")
				s.Cut()
				s.remove("a", 0)
				w.mustGet("b")
				w.mustWait()
				lose(s)
				s.register(db("c"), 0)
				w.mustWait()

				s.Set(servers.Healthy)
				servers.Pass(time.Minute)
				w.mustGet("b", "c")
			})
		})
	}
}

func TestAFirstRenderGetsNothingFromTheSite(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		s.task(nil).mustGet("a", "b")
		halfway, late := s.taskAt(allocrunner.Progress{}, nil), s.taskAt(allocrunner.Progress{}, nil)
		halfway.mustGet("a", "b")
		halfway.names().mustGet("db")
		s.Cut()
		s.register(db("c"), 0)
		for _, w := range []*watcher{halfway, late, halfway.with("ServiceName", "new")} {
			must.True(t, w.poll(10*time.Second))
			must.ErrorContains(t, w.call.Err, "unreachable")
		}
	})
}

func TestATaskThatOptsOutKeepsTheServersAnswer(t *testing.T) {
	inShop(t, func(_ *testing.T, s *shop) {
		w := s.task(map[string]string{structs.MetaStaleSite: "false"})
		s.remove("a", 0)
		w.mustGet("a", "b")
		s.Cut()
		s.remove("b", 0)
		w.mustWait()
	})
}

func TestATaskThatEndsLeavesNoQueryBehind(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		w := s.task(nil)
		w.mustGet("a", "b")
		s.Cut()
		s.remove("a", 0)
		w.mustGet("b")
		w.mustWait()
		must.Eq(t, 1, s.relay.Gate.Held())
		s.Tasks.End(w.owner.AllocID, false)
		servers.Pass(time.Second)
		must.Zero(t, s.relay.Gate.Held())
		must.MapEmpty(t, s.relay.merges.followed)
		w.call = nil

		// The servers would hold a query with an index of ours for ever.
		s.Set(servers.Healthy)
		servers.Pass(time.Minute)
		w.mustGet("a", "b")
	})
}

func TestOnlyAWholeAnswerOfThisRegionIsMerged(t *testing.T) {
	for field, value := range map[string]rpcwire.Value{
		"Region": rpcwire.Text("elsewhere"), "Filter": rpcwire.Text("Port == 1"), "PerPage": rpcwire.Uint(2), "NextToken": rpcwire.Text("a"),
	} {
		t.Run(field, func(t *testing.T) {
			inShop(t, func(t *testing.T, s *shop) {
				s.register(db("c"), 99)
				w := s.task(nil)
				w.request = w.request.With(field, value)
				w.mustGet("a", "b")
				must.Eq(t, 10, w.has)
			})
		})
	}
}

func TestAQueryThatIsNotAskedAgainIsForgotten(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		dead := s.task(nil)
		live := dead.with("ServiceName", "other")
		dead.mustGet("a", "b")
		live.mustGet()
		must.MapLen(t, 2, s.relay.merges.followed)
		must.False(t, live.poll(2*time.Minute))
		must.MapLen(t, 1, s.relay.merges.followed)
		must.SliceLen(t, 1, s.relay.Cache.All())
	})
}

func TestATemplateThatStartsOverAfterOurIndexDoesNotWaitForTheServers(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		w := s.task(nil)
		w.mustGet("a", "b")
		s.register(db("c"), 0)
		w.mustGet("a", "b", "c")
		must.Greater(t, query.OwnIndex, w.has)
		s.serversHave(11, db("a"), db("b"), db("c"))
		s.register(db("c"), 11)
		w.mustGet("a", "b", "c")
		must.Eq(t, 11, w.has)

		s.Set(servers.Stalled)
		w.has = 0
		must.True(t, w.poll(time.Millisecond))
		w.mustGet("a", "b", "c")
	})
}
