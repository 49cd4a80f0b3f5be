package status_test

import (
	"fmt"
	"regexp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/test/statusrig"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const nomad, consul, vault = structs.KindNomad, structs.KindConsul, structs.KindVault

func onNode(t *testing.T, test func(*testing.T, *statusrig.Node)) {
	synctest.Test(t, func(t *testing.T) { test(t, statusrig.New(t)) })
}

// read returns an allocation's task, and checks that leaving the queries out,
// as status does, changes nothing else.
func read(t *testing.T, n *statusrig.Node, allocID string) status.Task {
	t.Helper()
	synctest.Wait()
	allocs := []*allocrunner.Alloc{n.Tasks.Alloc(allocID)}
	task, brief := n.Read(allocs, true)[0], n.Read(allocs, false)[0]
	must.SliceEmpty(t, brief.Queries)
	brief.Queries = task.Queries
	must.Eq(t, task, brief)
	return task
}

func warningCodes(task status.Task) (codes []string) {
	for _, w := range task.Warnings {
		codes = append(codes, w.Code)
	}
	return codes
}

func TestAgeCountsFromTheOutageThroughClockStepsToTheLimit(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		owner := n.Place("a", `{{ secret "kv2/app" }}{{ nomadVar "app" }}`)
		n.Store(owner, vault, "secret", "kv2/data/app")
		n.Store(owner, nomad, "nomadVar", "app")
		time.Sleep(90 * time.Minute)
		must.Eq(t, structs.StateFresh, read(t, n, "a").State)

		n.Cut(vault)
		time.Sleep(10 * time.Minute)
		task := read(t, n, "a")
		must.Eq(t, "Vault unreachable since 01:30:00Z; 1 secret served from cache", task.Reason)
		must.Between(t, 600, task.AgeSeconds, 602)
		must.Between(t, 2998, *task.RemainingSeconds, 3000)
		must.Eq(t, `nomadVar "app" fresh, secret "kv2/app" stale`,
			fmt.Sprintf("%s %s, %s %s", task.Queries[0].Query, task.Queries[0].State, task.Queries[1].Query, task.Queries[1].State))
		for _, step := range []time.Duration{-1000 * time.Hour, 1000 * time.Hour} {
			n.Base.WallStep.Store(int64(step))
			must.Eq(t, task.AgeSeconds, read(t, n, "a").AgeSeconds)
		}

		time.Sleep(50*time.Minute + time.Second)
		must.Eq(t, structs.StateExpired, read(t, n, "a").State)
		must.Zero(t, *read(t, n, "a").RemainingSeconds)
	})
}

func TestATaskWithNoAnswerSaysWhy(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		const template = `{{ nomadVar "app" }}`
		n.Place("new", template, func(task *allocrunner.Task) { task.Progress = allocrunner.Progress{} })
		n.Place("off", template, func(task *allocrunner.Task) { task.Meta = map[string]string{structs.MetaStaleOK: "false"} })
		n.Place("purged", template)
		n.Place("dead", template, func(task *allocrunner.Task) { task.State = "dead" })
		n.Place("poststop", template, func(task *allocrunner.Task) { task.Progress, task.Poststop = allocrunner.Progress{}, true })
		last := n.Tasks.Alloc("poststop").Tasks[0]
		n.Tasks.Learn(&allocrunner.Alloc{ID: "poststop", Tasks: []allocrunner.Task{last, {Name: "main", Progress: node.Running}}})
		n.Tasks.Learn(&allocrunner.Alloc{ID: "due", Tasks: []allocrunner.Task{last, {Name: "main", Progress: allocrunner.Progress{Started: true, State: "dead"}}}})
		n.Place("other", `{{ key "app" }}`)
		n.Cut(nomad)
		n.Ask(n.Query(n.Place("asking", template), nomad, "nomadVar", "app"))

		for id, want := range map[string]string{
			"new": "^blocked .*waiting to start", "off": "^stale .*not protected", "purged": "^stale .*last render",
			"asking": "^blocked .*no usable answer", "dead": "^fresh $", "poststop": "^fresh $", "other": "^fresh $",
			"due": "^blocked .*waiting to start",
		} {
			task := read(t, n, id)
			must.RegexMatch(t, regexp.MustCompile(want), string(task.State)+" "+task.Reason, must.Sprint(id))
		}
	})
}

func TestATaskRestoredPastItsLimitIsExpiredButSupervised(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		q := n.Store(n.Place("a", `{{ nomadVar "app" }}`), nomad, "nomadVar", "app")
		n.Cut(nomad)
		time.Sleep(61 * time.Minute)
		n.Ask(q)
		must.SliceEmpty(t, warningCodes(read(t, n, "a")))

		n.Restart()
		n.Ask(q)
		must.Eq(t, structs.StateExpired, read(t, n, "a").State)
		must.SliceEmpty(t, warningCodes(read(t, n, "a")))
		must.Eq(t, 1, n.Gate.Served(upstream.Servers))
	})
}

func TestBadMetaAndExpiredLeasesAreWarnedOf(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		owner := n.Place("a", `{{ secret "db" }}`, func(task *allocrunner.Task) { task.Meta = map[string]string{structs.MetaStaleOK: "?"} })
		q := n.Query(owner, vault, "secret", "db")
		n.StoreAnswer(q, servicecache.Answer{Expires: n.Clock.Now().Add(time.Minute)})
		must.Eq(t, []string{"bad-meta"}, warningCodes(read(t, n, "a")))
		time.Sleep(time.Minute)
		must.Eq(t, []string{"credential-expired", "bad-meta"}, warningCodes(read(t, n, "a")))
	})
}

func TestTheNodesQueriesCountForEachTaskThatCouldAskThem(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		var node servicecache.Owner
		n.Place("any", "")
		old := n.Store(node, consul, "key", "a")
		n.Store(node, consul, "key", "b")
		n.Store(node, consul, "key", "c")
		n.Store(node, consul, "service", "db")
		n.Ask(old)
		time.Sleep(time.Minute)
		n.Cut(consul)

		for template, want := range map[string]int{
			`{{ key "a" }}{{ keyOrDefault "a" "" }}`: 1, `{{ key "a" }}{{ service "db" }}`: 2, `{{ key "a" }}{{ key (env "K") }}`: 3, "": 4,
		} {
			n.Place("a"+template, template)
			task := read(t, n, "a"+template)
			must.SliceLen(t, want, task.Queries, must.Sprint(template))
			must.StrContains(t, task.Reason, fmt.Sprintf("; %d answer", want))
			must.Eq(t, 60, task.AgeSeconds)
			must.True(t, task.Queries[0].Shared)
		}
	})
}

func TestATaskThatIsNotRestoredForAnothersSakeNamesIt(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		n.Place("a", `{{ key "app" }}`)
		q := n.Store(servicecache.Owner{}, consul, "key", "app")
		n.Cut(consul)
		n.Base.AddTask("new", allocrunner.Task{Name: "first", Templates: templates.Use{Opaque: true}})
		n.Restart()
		n.Ask(q)
		time.Sleep(time.Minute)
		task := read(t, n, "a")
		must.Eq(t, []string{"blocked", "unsupervised"}, warningCodes(task))
		must.StrContains(t, task.Warnings[1].Message, `key "app", which task "first" of allocation new could be asking`)
	})
}

func TestADenialShowsWithItsCauseAndItsQuery(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		n.Deny(n.Store(n.Place("a", `{{ nomadVar "app" }}`), nomad, "nomadVar", "app"))
		time.Sleep(time.Minute)
		task := read(t, n, "a")
		must.Eq(t, structs.StateDenied, task.State)
		must.StrContains(t, task.Reason, "permission denied")
		must.StrContains(t, task.Reason, `keeping its last render of nomadVar "app"`)
		must.Eq(t, structs.StateDenied, task.Queries[0].State)
		must.Eq(t, "permission denied", task.Queries[0].Cause)
	})
}

func TestAListThatACLsHaveFilteredIsFreshAndSaysSo(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		q := n.Query(n.Place("a", `{{ service "db" }}`), consul, "service", "db")
		for _, filtered := range []bool{false, true, false} {
			n.StoreAnswer(q, servicecache.Answer{Body: []byte("[]"), Filtered: filtered})
			task := read(t, n, "a")
			must.Eq(t, structs.StateFresh, task.State)
			must.Eq(t, filtered, task.Queries[0].Filtered)
		}
	})
}

func TestAnAnswerThatIsTooLargeIsWarnedOfUntilItShrinks(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		q := n.Query(n.Place("a", `{{ nomadVar "app" }}`), nomad, "nomadVar", "app")
		n.StoreAnswer(q, servicecache.Answer{Body: make([]byte, 5<<20)})
		must.SliceLen(t, 1, warningCodes(read(t, n, "a")))
		n.StoreAnswer(q, servicecache.Answer{Body: []byte("small")})
		must.SliceEmpty(t, warningCodes(read(t, n, "a")))
	})
}

func TestAPurgedTaskIsUnsupervisedAfterARestartButNotForANewQuery(t *testing.T) {
	for template, want := range map[string][]string{
		`{{ nomadVar "app" }}`: {"blocked", "unsupervised"}, `{{ if env "A" }}{{ nomadVar "app" }}{{ end }}`: {"blocked"},
	} {
		onNode(t, func(t *testing.T, n *statusrig.Node) {
			n.Cut(nomad)
			n.Ask(n.Query(n.Place("a", template), nomad, "nomadVar", "app"))
			time.Sleep(time.Minute)
			must.Eq(t, want, warningCodes(read(t, n, "a")))
		})
	}
}
