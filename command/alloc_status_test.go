package command

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestAllocStatusTakesAJob(t *testing.T) {
	node := newFakeNode()
	got := node.run("alloc", "status", "web")
	hasLine(t, got.stdout, "ID = "+webAlloc)
	must.StrNotContains(t, got.stdout, apiAlloc)

	// A job's JSON is a list, however many allocations it has.
	var allocs []structs.Allocation
	must.NoError(t, json.Unmarshal([]byte(node.run("alloc", "status", "-json", "web").stdout), &allocs))
	must.Len(t, 1, allocs)

	node.status.Tasks[0].JobID = "web"
	got = node.run("alloc", "status", "web")
	must.Zero(t, got.code)
	must.Eq(t, 2, strings.Count(got.stdout, `Task "app" is`))
	must.Eq(t, webAlloc+" "+apiAlloc+" \n", node.run("alloc", "status", "-t={{range .}}{{.ID}} {{end}}", "web").stdout)

	got = node.run("alloc", "status", "we")
	must.Eq(t, 1, got.code)
	must.StrContains(t, got.stderr, "no job")
}

func TestAnIDThatWorkedBeatsAJobOfThatName(t *testing.T) {
	node := newFakeNode()
	node.status.Tasks[0].JobID = "ab1"
	var alloc structs.Allocation
	must.NoError(t, json.Unmarshal([]byte(node.run("alloc", "status", "-json", "ab1").stdout), &alloc))
	must.Eq(t, webAlloc, alloc.ID)

	node.status.Tasks[0].JobID = "ab" // with which both IDs start
	hasLine(t, node.run("alloc", "status", "ab").stdout, "ID = "+apiAlloc)
}

func TestAJobsNameMayHaveASlash(t *testing.T) {
	node := newFakeNode()
	node.status.Tasks[0].JobID = "Report/periodic-1"
	hasLine(t, node.run("alloc", "status", "Report/periodic-1").stdout, "ID = "+apiAlloc)
}

func TestAllocStatusSaysWhatIsFilteredAndWhyAQueryIsDenied(t *testing.T) {
	node := newFakeNode()
	node.queries = []structs.Query{
		{Kind: structs.KindConsul, Query: `service "db"`, State: structs.StateFresh, Filtered: true},
		{Kind: structs.KindVault, Query: `secret "app"`, State: structs.StateDenied, Cause: "permission denied"},
	}
	out := node.run("alloc", "status", "web").stdout
	must.StrContains(t, out, `service "db" (ACLs have left something out)`)
	must.StrContains(t, out, `secret "app" (permission denied)`)
}
