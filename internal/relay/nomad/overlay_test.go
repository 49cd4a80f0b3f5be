package nomad

import (
	"crypto"
	"strconv"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/site/catalog"
)

// ranked gives the servers more instances than a choice fetches, and returns their ranking.
func (s *shop) ranked() (all []catalog.Service) {
	for i := range 3 * catalog.RunnersUp {
		all = append(all, db(strconv.Itoa(i)))
	}
	s.serversHave(10, all...)
	return catalog.Choice{Key: "key"}.Rank(all, crypto.SHA256)
}

func TestAChoiceIsRefilledAsTheServersWould(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		all := s.ranked()
		s.serversHave(10, all[1:]...)
		w := s.task(nil).with("Choose", "2|key")
		w.mustGet(all[1].ID, all[2].ID)
		must.Eq(t, 10, w.has)
		s.Cut()
		s.remove(all[5].ID, 0)
		w.mustWait()
		s.remove(all[1].ID, 0)
		w.mustGet(all[2].ID, all[3].ID)
		s.register(all[0], 0)
		w.mustGet(all[0].ID, all[2].ID)
	})
}

func TestAnInstanceThatIsNotChosenIsNoChange(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		all := s.ranked()
		s.register(all[len(all)-1], 99)
		w := s.task(nil).with("Choose", "1|key")
		w.mustGet(all[0].ID)
		must.Eq(t, 10, w.has)
		must.Zero(t, w.merged())
	})
}

func TestAnotherNamespaceOrServiceChangesNothing(t *testing.T) {
	inShop(t, func(_ *testing.T, s *shop) {
		w := s.task(nil)
		w.mustGet("a", "b")
		s.Cut()
		foreign, web := db("c"), db("d")
		foreign.Namespace, web.ServiceName = "other", "web"
		s.register(foreign, 0)
		s.register(web, 0)
		w.mustWait()
	})
}

func TestTheListOfServicesFollowsAndANewOneCanBeRead(t *testing.T) {
	inShop(t, func(_ *testing.T, s *shop) {
		w := s.task(nil)
		names := w.names()
		w.mustGet("a", "b")
		w.mustWait() // an answer that no template watches is dropped
		names.mustGet("db")
		s.Cut()
		web := db("w")
		web.ServiceName = "web"
		s.register(web, 0)
		names.mustGet("db", "web")
		w.with("ServiceName", "web").mustGet("w")

		s.register(db("a"), 5)
		s.register(db("b"), 5)
		s.remove("a", 0)
		names.mustWait()
		s.remove("b", 0)
		names.mustGet("web")

		// The list has "db", so it says nothing of a query for it that is not cached.
		w.with("Choose", "1|key").mustWait()
	})
}
