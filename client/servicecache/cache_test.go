package servicecache

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/durable/seal"
)

// Property tests repeat exactly, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

// rig is a Cache on a clock that the test moves.
type rig struct {
	*Cache
	file   *durable.File
	uptime time.Duration
}

func (r *rig) open(opts durable.Options) *rig {
	r.file = durable.Open(opts)
	r.Cache = Open(r.file, clock.Open(r.file, clock.Source{BootID: "1", Wall: time.Now, Uptime: func() time.Duration { return r.uptime }}))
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

func (r *rig) has(k Key) bool {
	_, ok := r.Get(k)
	return ok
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
			r.Put(keyOf(n), Label{}, answer(strconv.Itoa(i)))
		}
		for _, c := range []*Cache{r.Cache, Open(r.file, r.clock)} {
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
	r.Put(k, Label{}, answer("one"))
	before := read()

	again := answer("one")
	again.Index = 99
	r.Put(k, Label{}, again)
	must.True(t, slices.Equal(before, read()))
	entry, _ := r.Get(k)
	must.Eq(t, 99, entry.Index)

	r.Put(k, Label{}, answer("two"))
	must.False(t, slices.Equal(before, read()))
}

func TestAgeOutlastsABriefReturnAndARestart(t *testing.T) {
	opts := onDisk(t)
	r, k := new(rig).open(opts), key("a", "q")
	r.Put(k, Label{}, answer("one"))
	r.Put(key("a", "evicted"), Label{}, answer("one"))
	r.Evict(key("a", "evicted"))
	r.uptime += 30 * 24 * time.Hour
	r.MarkStale(k, r.clock.Now(), true)
	r.uptime += time.Hour
	r.MarkStale(k, r.clock.Now(), true)
	r.file.Close()

	r.open(opts)
	defer r.file.Close()
	must.False(t, r.has(key("a", "evicted")))
	entry, _ := r.Get(k)
	must.Eq(t, time.Hour, entry.Age(r.clock.Now(), r.clock.Now()))
	r.Put(k, Label{}, answer("one"))
	entry, _ = r.Get(k)
	must.Eq(t, 0, entry.Age(r.clock.Now(), r.clock.Now()))
}

func TestAGreedyTaskEvictsNobody(t *testing.T) {
	r, modest := inMemory(), key("modest", "q")
	r.Put(modest, Label{}, answer("one"))
	for i := range maxTaskEntries + 10 {
		r.Put(key("many", strconv.Itoa(i)), Label{}, answer("x"))
	}
	large := Answer{Body: make([]byte, maxEntryBytes)}
	for i := range 20 {
		r.Put(key("large", strconv.Itoa(i)), Label{}, large)
	}

	entries, _ := r.Size()
	must.Eq(t, 1+maxTaskEntries+maxOwnerBytes/maxEntryBytes, entries)
	must.True(t, r.has(modest) && r.has(key("many", "0")))
	must.True(t, r.Each(Owner{AllocID: "many"}, func(*Entry) {}))
	must.False(t, r.Each(modest.Owner, func(*Entry) {}))

	r.Put(modest, Label{}, Answer{Body: make([]byte, maxEntryBytes+1)})
	must.False(t, r.has(modest), must.Sprint("an answer that is known to be outdated must go"))
}

func TestOnlyTheNodesUnusedAnswersAreDroppedAndOnlyWhileUp(t *testing.T) {
	r, used, unused, tasks := inMemory(), key("", "used"), key("", "unused"), key("a", "q")
	for _, k := range []Key{used, unused, tasks} {
		r.Put(k, Label{}, answer("one"))
	}
	r.uptime += 2 * unusedFor
	back := r.clock.Now()
	r.Sweep(used.Upstream, back)
	must.True(t, r.has(unused))

	r.uptime += unusedFor + time.Second
	r.Put(used, Label{}, answer("one"))
	r.Sweep(used.Upstream, back)
	must.True(t, r.has(used) && r.has(tasks))
	must.False(t, r.has(unused))
}

func TestAnAnswerOnAFullSharedShelfCanStillChange(t *testing.T) {
	r, modest := inMemory(), key("", "modest")
	r.Put(modest, Label{}, answer("one"))
	for i := range 20 {
		r.Put(key("", strconv.Itoa(i)), Label{}, Answer{Body: make([]byte, maxEntryBytes-1)})
	}
	r.Put(modest, Label{}, answer("a longer answer than there is room for"))
	must.True(t, r.has(modest))
}

func TestTheLimitIsReportedOnlyWhileItKeepsAnAnswerOut(t *testing.T) {
	big, tooBig := key("a", "big"), Answer{Body: make([]byte, maxEntryBytes+1), Index: 1}
	for name, end := range map[string]func(*rig){
		"it shrinks":      func(r *rig) { r.Put(big, Label{}, answer("small")) },
		"it is deleted":   func(r *rig) { r.Evict(big) },
		"its owner ends":  func(r *rig) { r.Purge(func(Key) bool { return true }) },
		"nobody asks now": func(r *rig) { r.uptime += time.Minute; r.Sweep(big.Upstream, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			r := inMemory()
			full := func() bool { return r.Each(big.Owner, func(*Entry) {}) }
			r.Put(big, Label{}, tooBig)
			r.Put(key("a", "other"), Label{}, answer("fits"))
			r.uptime += refusedFor - time.Second
			r.Sweep(big.Upstream, 0)
			must.True(t, full())
			end(r)
			must.False(t, full())
		})
	}
}
