package status_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/internal/test/statusrig"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// audience hears the announcements of a node whose allocation "a" reads from
// Nomad and Vault.
type audience struct {
	*statusrig.Node
	announcer *status.Announcer
	outages   *durable.Log[status.Record]

	types, messages map[string][]string // by allocation
	node            []string
}

func withAudience(t *testing.T, test func(*testing.T, *audience)) {
	synctest.Test(t, func(t *testing.T) {
		a := &audience{Node: statusrig.New(t), types: map[string][]string{}, messages: map[string][]string{}}
		a.outages = durable.OpenLog[status.Record](durable.Options{Log: hclog.NewNullLogger()})
		defer a.outages.Close()
		owner := a.Place("a", `{{ secret "app" }}{{ nomadVar "app" }}`)
		a.Store(owner, vault, "secret", "app")
		a.Store(owner, nomad, "nomadVar", "app")
		a.restart()
		test(t, a)
	})
}

func (a *audience) restart() {
	a.announcer = &status.Announcer{Reader: &a.Reader, Journal: status.NewJournal(a.outages, a.Clock, a.Tasks), Events: a, Log: hclog.NewNullLogger()}
}

func (a *audience) pass(d time.Duration) {
	for range d / status.ReadEvery {
		time.Sleep(status.ReadEvery)
		synctest.Wait()
		a.announcer.Observe()
	}
}

func (a *audience) TaskEvent(allocID, _, eventType, message string, _ ...string) {
	a.types[allocID], a.messages[allocID] = append(a.types[allocID], eventType), append(a.messages[allocID], message)
}

func (a *audience) LastTaskEvent(allocID, _ string) string {
	if types := a.types[allocID]; len(types) > 0 {
		return types[len(types)-1]
	}
	return ""
}

func (a *audience) NodeEvent(message string) { a.node = append(a.node, message) }

func (a *audience) story(allocID string) string {
	return strings.ReplaceAll(strings.Join(a.types[allocID], " "), "Template ", "")
}

func TestAFlappingLinkIsAnnouncedOnce(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		for range 20 {
			a.Cut(vault)
			a.pass(12 * time.Second)
			a.Mend(vault)
			a.pass(6 * time.Second)
		}
		must.Eq(t, "Stale", a.story("a"))
		a.pass(time.Minute)
		must.Eq(t, "Stale Fresh", a.story("a"))
		must.StrHasPrefix(t, "Vault unreachable for 5m5", a.messages["a"][1])
		must.Eq(t, []string{"Vault unreachable since 00:00:00Z"}, a.node)
	})
}

func TestABlipMakesNoEvent(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		a.Cut(vault)
		a.pass(8 * time.Second)
		a.Mend(vault)
		time.Sleep(time.Second)
		a.pass(time.Minute)
		must.Eq(t, "", a.story("a"))
		must.SliceEmpty(t, a.node)
	})
}

func TestASecondOutageIsAnnouncedAndARestartIsNot(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		a.Cut(vault)
		a.pass(time.Minute)
		a.Cut(nomad)
		a.pass(2 * time.Second)
		must.Eq(t, "Stale Stale", a.story("a"))
		must.StrContains(t, a.messages["a"][1], "Nomad servers unreachable")

		a.restart()
		a.pass(time.Minute)
		a.Mend(vault)
		a.pass(time.Minute)
		must.Eq(t, "Stale Stale", a.story("a"))
		must.SliceLen(t, 1, a.node) // the servers cannot hear of their own outage yet

		a.Mend(nomad)
		a.pass(time.Minute)
		must.Eq(t, "Stale Stale Fresh", a.story("a"))
		must.StrContains(t, a.messages["a"][2], "Vault unreachable for 2m")
		must.StrHasPrefix(t, "Nomad servers unreachable for 2m", a.node[1])
	})
}

func TestATaskThatDiedOfAnOutageIsNotCalledFresh(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		a.Cut(vault)
		a.pass(61 * time.Minute)
		a.Tasks.Report("a", map[string]allocrunner.Progress{"app": {State: "dead", Failed: true}})
		a.Mend(vault)
		a.pass(time.Minute)
		must.Eq(t, "Stale Expired", a.story("a"))
	})
}

func TestAWaitingTaskIsAnnouncedOnTheNodeAndAnOptedOutOneNotAtAll(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		a.Place("new", `{{ nomadVar "app" }}`, func(task *allocrunner.Task) { task.Progress = allocrunner.Progress{} })
		a.Place("off", `{{ nomadVar "app" }}`, func(task *allocrunner.Task) { task.Meta = map[string]string{structs.MetaStaleOK: "false"} })
		a.Cut(nomad)
		a.pass(time.Minute)
		must.Eq(t, "Blocked", a.story("new"))
		must.Eq(t, "", a.story("off"))
		must.Eq(t, []string{`Allocation new of job "web" is pending: Nomad servers unreachable since 00:00:00Z; waiting to start`}, a.node)
	})
}

func TestALargeCacheDelaysAnEventByThreeSecondsAtMost(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		for i := range 6 * status.AnswersPerDelay {
			a.Store(servicecache.Owner{}, structs.KindConsul, "key", strconv.Itoa(i))
		}
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { a.announcer.Run(ctx) })
		time.Sleep(2*status.ReadEvery + time.Millisecond) // just after the first steady reading
		a.Cut(vault)
		time.Sleep(2*status.ReadEvery + status.MaxDelay + 10*time.Second)
		stop()
		running.Wait()
		must.Eq(t, "Stale", a.story("a"))
	})
}

func TestADenialIsAnnouncedAndGoesIntoTheHistory(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		q := a.Store(a.Place("b", `{{ secret "app" }}`), vault, "secret", "app")
		a.Deny(q)
		a.pass(time.Minute)
		must.Eq(t, "Denied", a.story("b"))
		must.StrContains(t, a.lastMessage("b"), "permission denied")
		must.Eq(t, "", a.story("a"))

		a.StoreAnswer(q, servicecache.Answer{Body: []byte("mended"), Poll: time.Hour})
		a.pass(2 * time.Minute)
		must.Eq(t, "Denied Fresh", a.story("b"))
		history := a.announcer.Journal.History()
		must.SliceLen(t, 1, history)
		must.Eq(t, []structs.OutageTask{{AllocID: "b", JobID: "web", Task: "app", Worst: structs.StateDenied, Outcome: structs.OutcomeSurvived}}, history[0].Tasks)
	})
}
