package command

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestPurgeNeedsAClearOrder(t *testing.T) {
	node := newFakeNode()
	for _, args := range [][]string{{}, {""}, {"ab"}, {"ab1", "ab2"}, {"ab1", "-all"}, {"-all", "-t={{"}} {
		must.Eq(t, 1, node.run(append([]string{"cache", "purge"}, args...)...).code, must.Sprint(args))
	}
	must.SliceEmpty(t, node.purged)

	must.Eq(t, ran{stdout: "Dropped 3 answers of allocation \"ab110000\"\n"}, node.run("cache", "purge", "ab1"))
	must.Eq(t, ran{stdout: "Dropped 3 answers\n"}, node.run("cache", "purge", "-all"))
	must.Eq(t, []string{webAlloc, ""}, node.purged)
}

func TestAPurgeThatMissesTheDiskFails(t *testing.T) {
	node := newFakeNode()
	node.status.Cache.Durable = false
	got := node.run("cache", "purge", "-all")
	must.Eq(t, 1, got.code)
	must.StrContains(t, got.stderr, "did not reach the disk")
}
