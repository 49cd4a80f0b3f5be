package catalog

import (
	"crypto"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
)

func instance(id, node string, tags ...string) Service {
	return Service{ID: id, ServiceName: "web", Namespace: "default", NodeID: node, Port: 80, Tags: tags, ModifyIndex: 10}
}

func answerOf(services ...Service) Answer { return Answer{"default", "web", 20, services} }

func ids(services []Service) string {
	var all []string
	for _, s := range services {
		all = append(all, s.ID)
	}
	return strings.Join(all, " ")
}

// history is a site's writes, of which the servers have taken the first few.
type history struct {
	last    []Record // of each service
	servers func(upTo uint64) Answer
	writes  uint64
}

func eachHistory(t *testing.T, property func(*rand.Rand, history)) {
	for seed := range uint64(300) {
		chance := rand.New(rand.NewPCG(seed, 0))
		var log []Record
		last := map[string]Record{}
		for index := range uint64(chance.IntN(30)) {
			n := chance.IntN(8)
			r := Record{Service: instance(fmt.Sprint("id-", n), fmt.Sprint("node-", n%3)), Removed: chance.IntN(3) == 0, Index: index + 1}
			r.Namespace, r.Port, r.ModifyIndex = []string{"default", "default", "other"}[n%3], chance.IntN(3), index+1
			log, last[r.ID] = append(log, r), r
		}
		h := history{last: slices.Collect(maps.Values(last)), writes: uint64(len(log)), servers: func(upTo uint64) Answer {
			table := map[string]Service{}
			for _, r := range log[:upTo] {
				if delete(table, r.ID); !r.Removed && r.Namespace == "default" {
					table[r.ID] = r.Service
				}
			}
			return Answer{"default", "web", upTo, slices.SortedFunc(maps.Values(table), func(a, b Service) int { return strings.Compare(a.ID, b.ID) })}
		}}
		if property(chance, h); t.Failed() {
			t.Fatal("with seed", seed)
		}
	}
}

func TestAnAnswerOfAnyAgeBecomesTheLatestInAnyOrder(t *testing.T) {
	eachHistory(t, func(chance *rand.Rand, h history) {
		answer, taken := h.servers(chance.Uint64N(h.writes+1)), chance.Uint64N(h.writes+1)
		for i := range h.last {
			if h.last[i].Index > taken {
				h.last[i].Index = 0
			}
		}
		want := h.servers(h.writes).Services
		for range 3 {
			chance.Shuffle(len(h.last), func(i, j int) { h.last[i], h.last[j] = h.last[j], h.last[i] })
			test.SliceEqFunc(t, want, Merge(answer, View{Records: h.last}, nil).Services, Service.Same)
		}
	})
}

func TestASiteInStepChangesNothing(t *testing.T) {
	eachHistory(t, func(_ *rand.Rand, h history) {
		answer := h.servers(h.writes)
		test.Eq(t, Merged{Services: answer.Services}, Merge(answer, View{Records: h.last}, nil))
		names := Names{"db": {"x"}}
		test.Eq(t, names, MergeNames(names, "default", h.writes, View{Records: h.last}, nil))
	})
}

func TestNamespacesNeverMix(t *testing.T) {
	eachHistory(t, func(_ *rand.Rand, h history) {
		answer := h.servers(h.writes / 2)
		for i := range h.last {
			h.last[i].Namespace, h.last[i].Index = "third", 0
		}
		test.Eq(t, Merged{Services: answer.Services}, Merge(answer, View{Records: h.last}, nil))
		test.MapEmpty(t, MergeNames(nil, "default", 0, View{Records: h.last}, nil))
	})
}

func TestWhoseWordCounts(t *testing.T) {
	a, moved := instance("a", "one"), instance("a", "two")
	for name, c := range map[string]struct {
		answer  Answer
		records []Record
		want    string
	}{
		"the servers have deleted it":  {answerOf(), []Record{{Service: a, Index: 15}}, ""},
		"they have registered it anew": {answerOf(a), []Record{{Service: a, Removed: true, Index: 5}}, "a"},
		"another node removes it":      {answerOf(a), []Record{{Service: moved, Removed: true}}, "a"},
		"another service":              {Answer{"default", "db", 20, nil}, []Record{{Service: a}}, ""},
	} {
		must.Eq(t, c.want, ids(Merge(c.answer, View{Records: c.records}, nil).Services), must.Sprint(name))
	}
	for _, records := range [][]Record{{{Service: a}, {Service: moved}}, {{Service: moved}, {Service: a}}} {
		must.Eq(t, []Service{a}, Merge(answerOf(), View{Records: records}, nil).Services)
	}
}

func TestSilenceEmptiesNoListAndNoTagThatIsUsed(t *testing.T) {
	answer := answerOf(instance("a", "one", "x"), instance("b", "two", "x"), instance("c", "two", "y"))
	shown := func(tags []string, gone ...string) string {
		view := View{Gone: map[string]bool{}}
		for _, node := range gone {
			view.Gone[node] = true
		}
		m := Merge(answer, view, tags)
		must.Eq(t, 3-len(m.Services), m.Hidden)
		return ids(m.Services)
	}
	must.Eq(t, "a", shown([]string{"x"}, "two"))
	must.Eq(t, "a c", shown([]string{"x", "y"}, "two"))
	must.Eq(t, "a b c", shown(nil, "one", "two"))
}

func TestANameGoesOnlyIfAllItsInstancesAreKnown(t *testing.T) {
	a, db := instance("a", "one", "x"), instance("d", "one", "z")
	db.ServiceName = "db"
	view := View{Records: []Record{{Service: a, Removed: true}, {Service: db}}}
	merged := func(known ...Service) Names {
		return MergeNames(Names{"web": {"x", "y"}}, "default", 20, view, func(name string) (Answer, bool) {
			return answerOf(known...), name == "web" && known != nil
		})
	}
	must.Eq(t, Names{"db": {"z"}, "web": {"x", "y"}}, merged())
	must.Eq(t, Names{"db": {"z"}, "web": {"y"}}, merged(a, instance("b", "two", "y")))
	must.Eq(t, Names{"db": {"z"}}, merged(a))
	must.Eq(t, Names{"db": {"z"}}, merged([]Service{}...))
}

// A scenario holds MD5's ranking against real servers.
func TestTheServersHashIsLearntFromARanking(t *testing.T) {
	var all []Service
	for i := range 9 {
		all = append(all, instance(fmt.Sprint(i), "one"))
	}
	choice, ok := ParseChoice("2|a|key")
	must.True(t, ok)
	must.Eq(t, "10|a|key", choice.Widened())
	for _, hash := range []crypto.Hash{crypto.MD5, crypto.SHA256} {
		ranking := choice.Rank(all, hash)
		must.Eq(t, hash, choice.HashOf(ranking, crypto.MD5))
		must.Eq(t, hash, choice.HashOf(ranking, crypto.SHA256))
		must.Eq(t, hash, choice.HashOf(ranking[:1], hash))
		must.Eq(t, ranking[:2], choice.Cut(ranking))
	}
	for _, bad := range []string{"", "2", "2|", "-1|key", "two|key", "99999999999|key"} {
		_, ok := ParseChoice(bad)
		must.False(t, ok, must.Sprint(bad))
	}
}
