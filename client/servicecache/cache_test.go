package servicecache

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/durable/seal"
)

// Property tests repeat exactly, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

// rig is a Cache whose tasks have nowhere to keep a private answer.
type rig struct {
	*Cache
	file *durable.File
}

func (r *rig) open(opts durable.Options) *rig {
	r.file = durable.Open(opts)
	r.Cache = Open(r.file, homeless{})
	return r
}

func inMemory() *rig { return new(rig).open(durable.Options{}) }

func onDisk(t *testing.T) durable.Options {
	sealer, err := seal.New([]byte("0123456789abcdef"))
	must.NoError(t, err)
	return durable.Options{Path: filepath.Join(t.TempDir(), "cache.db"), Sealer: sealer, Log: hclog.NewNullLogger()}
}

func key(alloc, query string) Key { return Key{Owner{AllocID: alloc}, "vault/default", Sum(query)} }

func answer(text string) Answer { return Answer{Body: []byte(text), Content: Sum(text)} }

type homeless struct{ Homes }

func (homeless) HomeOf(Key, Label, Owner) (Owner, bool) { return Owner{}, false }
func (homeless) Each(func(Owner, string, []byte))       {}

// put stores an answer as the gate does.
func (r *rig) put(k Key, a Answer) {
	r.Put(Entry{Key: k, Answer: a, Private: !r.Fits(k, len(a.Body))})
	r.Sync()
}

// has reports whether an answer is cached, and not just private.
func (r *rig) has(k Key) bool {
	e, ok := r.Get(k)
	return ok && !e.Private
}

func TestAnAnswerIsFoundOnlyUnderItsOwnKey(t *testing.T) {
	// Few letters and short parts, so that keys often differ only in where a
	// part ends.
	part := rapid.StringMatching(`[a/]{0,2}`)
	type name struct{ alloc, task, upstream, first, second string }
	names := rapid.Custom(func(t *rapid.T) name {
		return name{part.Draw(t, ""), part.Draw(t, ""), part.Draw(t, ""), part.Draw(t, ""), part.Draw(t, "")}
	})
	rapid.Check(t, func(t *rapid.T) {
		r, all := inMemory(), rapid.SliceOfNDistinct(names, 2, 50, rapid.ID).Draw(t, "names")
		keyOf := func(n name) Key { return Key{Owner{n.alloc, n.task}, n.upstream, Sum(n.first, n.second)} }
		for i, n := range all[1:] {
			r.put(keyOf(n), answer(strconv.Itoa(i)))
		}
		for _, c := range []*Cache{r.Cache, Open(r.file, homeless{})} {
			_, found := c.Get(keyOf(all[0]))
			must.False(t, found)
			for i, n := range all[1:] {
				entry, _ := c.Get(keyOf(n))
				must.Eq(t, strconv.Itoa(i), string(entry.Body))
			}
		}
	})
}

func TestAnUnchangedAnswerIsNotWrittenAgain(t *testing.T) {
	opts := onDisk(t)
	r, k := new(rig).open(opts), key("a", "q")
	defer r.file.Close()
	read := func() []byte {
		data, err := os.ReadFile(opts.Path)
		must.NoError(t, err)
		return data
	}
	r.put(k, answer("one"))
	before := read()

	again := answer("one")
	again.Index = 99
	r.put(k, again)
	must.True(t, slices.Equal(before, read()))
	entry, _ := r.Get(k)
	must.Eq(t, 99, entry.Index)

	r.put(k, answer("two"))
	must.False(t, slices.Equal(before, read()))
}

func TestAgeOutlastsARestart(t *testing.T) {
	opts := onDisk(t)
	r, k := new(rig).open(opts), key("a", "q")
	r.put(k, answer("one"))
	r.put(key("a", "evicted"), answer("one"))
	r.Evict(key("a", "evicted"))
	for _, since := range []clock.Instant{1234, 0} {
		r.MarkStale(k, since)
		r.file.Close()
		all := r.open(opts).All()
		must.SliceLen(t, 1, all)
		must.Eq(t, k, all[0].Key)
		must.Eq(t, since, all[0].StaleSince)
	}
	r.file.Close()
}

func TestAGreedyTaskEvictsNobody(t *testing.T) {
	r, modest := inMemory(), key("modest", "q")
	r.put(modest, answer("one"))
	for i := range maxTaskEntries + 10 {
		r.put(key("many", strconv.Itoa(i)), answer("x"))
	}
	large := Answer{Body: make([]byte, maxEntryBytes)}
	for i := range 20 {
		r.put(key("large", strconv.Itoa(i)), large)
	}

	entries, _ := r.Size()
	must.Eq(t, 1+maxTaskEntries+maxOwnerBytes/maxEntryBytes, entries)
	must.True(t, r.has(modest) && r.has(key("many", "0")))
	must.False(t, r.Fits(key("many", "more"), 1))
	must.True(t, r.Fits(key("modest", "more"), 1))

	r.put(modest, Answer{Body: make([]byte, maxEntryBytes+1)})
	must.False(t, r.has(modest), must.Sprint("an answer that is known to be outdated must go"))
}

func TestAnAnswerOnAFullSharedShelfCanStillChange(t *testing.T) {
	r, modest := inMemory(), key("", "modest")
	r.put(modest, answer("one"))
	for i := range 20 {
		r.put(key("", strconv.Itoa(i)), Answer{Body: make([]byte, maxEntryBytes-1)})
	}
	r.put(modest, answer("a longer answer than there is room for"))
	must.True(t, r.has(modest))
}
