package agent

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/rundir"
)

// bootWithTheOldKey fills a node whose key is where earlier releases kept it.
func bootWithTheOldKey(t *testing.T) (r *rig, oldKey string) {
	r = newRig(t)
	oldKey, settings := r.path("data/holdover/key"), r.settings
	r.settings += fmt.Sprintf("\nstale_key_file = %q", oldKey)
	r.boot().place("a", nil, everyUpstream...)
	r.Issue(time.Minute)
	r.settings = settings
	return r, oldKey
}

func mustHaveEverything(t *testing.T, r *rig, source string) {
	t.Helper()
	must.Eq(t, source, r.Status().Cache.KeySource)
	must.Eq(t, 3, r.Status().Cache.Entries)
	must.True(t, r.Status().Cache.Durable)
	must.SliceLen(t, 1, r.Tokens())
}

func TestACopyOfTheDataDirectoryOpensNothingEvenWithItsOldKey(t *testing.T) {
	r, oldKey := bootWithTheOldKey(t)
	backup, err := os.ReadFile(oldKey)
	must.NoError(t, err)
	mustHaveEverything(t, r.boot(), "host")
	must.FileNotExists(t, oldKey)

	// A power cut just before the old key was deleted.
	r.write("data/holdover/key", string(backup))
	mustHaveEverything(t, r.boot(), "host")
	must.FileNotExists(t, oldKey)

	r.write("data/holdover/key", string(backup))
	t.Setenv("XDG_STATE_HOME", r.path("another machine"))
	must.Eq(t, 0, r.boot().Status().Cache.Entries)
	must.StrContains(t, r.warnings(), "another key")
}

func TestAKeyThatCannotMoveStaysInUse(t *testing.T) {
	r, oldKey := bootWithTheOldKey(t)
	r.write("state", "a file")
	mustHaveEverything(t, r.boot(), "generated")
	must.FileExists(t, oldKey)
	must.StrContains(t, r.logs(), "the key cannot leave data_dir")
}

func TestAKeyThatIsAwayForOneBootCostsNoHistory(t *testing.T) {
	for _, inItsPlace := range []string{"", "a file"} {
		r := newRig(t).boot()
		r.place("a", nil, everyUpstream...)
		r.Issue(time.Minute)
		must.NoError(t, os.Rename(r.path("state"), r.path("unmounted")))
		if inItsPlace != "" {
			r.write("state", inItsPlace)
		}
		must.Eq(t, inItsPlace == "", r.boot().Status().Cache.Durable)

		must.NoError(t, os.RemoveAll(r.path("state")))
		must.NoError(t, os.Rename(r.path("unmounted"), r.path("state")))
		must.SliceLen(t, 1, r.boot().Tokens())
		must.Eq(t, 0, r.Status().Cache.Entries) // that run could not evict them
	}
}

func TestAPurgeErasesAtOnce(t *testing.T) {
	r := newRig(t).boot()
	for i := range 50 {
		r.place(fmt.Sprint(i), nil, everyUpstream...)
	}
	used := func() int {
		data, err := os.ReadFile(r.path("data/holdover/cache.db"))
		must.NoError(t, err)
		return len(strings.ReplaceAll(string(data), "\x00", ""))
	}
	_, durable := r.Purge("")
	must.True(t, durable)
	purged := used()
	must.True(t, r.disk.cache.Erase())
	must.LessEq(t, used()+os.Getpagesize(), purged)
}

func TestAChangeOfKeyKeepsPrivateAnswersAndRunningTasks(t *testing.T) {
	r, _ := bootWithTheOldKey(t)
	t.Cleanup(func() { r.stop(); must.NoError(t, os.RemoveAll(rundir.MemoryOf(os.Geteuid(), r.path("data")))) })
	must.NoError(t, os.MkdirAll(r.path("data/alloc/b/app/private"), 0o700))
	r.place("b", nil)
	r.await("the task's mark", func() bool { return r.tasks.Alloc("b").Task("app").Marked })
	key := servicecache.Key{Owner: servicecache.Owner{AllocID: "b", Task: "app"}, Upstream: "vault/default"}
	r.gate.Put(servicecache.Entry{Key: key, Private: true, Answer: servicecache.Answer{Body: []byte("one")}})
	r.cache.Sync()

	for range 2 { // the second start no longer has the old key
		mustHaveEverything(t, r.boot(), "host")
		entry, _ := r.cache.Get(key)
		must.Eq(t, "one", string(entry.Body))
		must.False(t, r.tasks.Unconfirmed(r.tasks.Alloc("b")))
	}
}
