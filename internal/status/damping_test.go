package status_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// outage cuts an upstream for d, and waits until it is well over.
func (a *audience) outage(kind structs.Kind, d time.Duration) {
	a.Cut(kind)
	a.pass(d)
	a.Mend(kind)
	a.pass(time.Minute)
}

func (a *audience) lastMessage(allocID string) string {
	return a.messages[allocID][len(a.messages[allocID])-1]
}

func TestEachOutageIsDampedAfreshAndNamesOnlyItself(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		var logged strings.Builder
		a.announcer.Log = hclog.New(&hclog.LoggerOptions{Output: &logged})
		a.outage(nomad, 5*time.Second)
		a.outage(vault, time.Minute)
		must.Eq(t, "Stale Fresh", a.story("a"))
		must.StrNotContains(t, a.lastMessage("a"), "Nomad")

		a.outage(vault, 5*time.Second)
		must.Eq(t, "Stale Fresh", a.story("a"))
		must.SliceLen(t, 1, a.node)

		a.outage(nomad, time.Minute)
		must.Eq(t, "Stale Fresh Stale Fresh", a.story("a"))
		must.StrNotContains(t, a.lastMessage("a"), "Vault")
		must.SliceLen(t, 2, a.node)
		must.Eq(t, 4, strings.Count(logged.String(), "task is "))
	})
}

func TestChangesWithinABlipAreToldInOrderOnceItIsOver(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		short := a.Place("short", `{{ secret "app" }}`, func(task *allocrunner.Task) {
			task.Meta = map[string]string{structs.MetaStaleLimit: "5s"}
		})
		a.Store(short, vault, "secret", "app")
		a.Cut(vault)
		a.pass(4 * time.Second)
		a.Cut(nomad)
		a.pass(5 * time.Second)
		must.MapEmpty(t, a.types)

		a.pass(3 * time.Second)
		must.Eq(t, "Stale Expired", a.story("short"))
		must.Eq(t, "Stale", a.story("a"))
		must.StrContains(t, a.lastMessage("a"), "Vault unreachable")
		must.StrContains(t, a.lastMessage("a"), "Nomad servers unreachable")
	})
}

func TestWhatOnlyOneReadingSeesMakesNoEvent(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		a.Cut(vault)
		a.pass(time.Minute)
		for _, edit := range []func(*allocrunner.Task){
			func(task *allocrunner.Task) { task.Meta = map[string]string{structs.MetaStaleLimit: "5s"} },
			func(*allocrunner.Task) {},
		} {
			a.Place("a", `{{ secret "app" }}{{ nomadVar "app" }}`, edit)
			a.announcer.Observe()
		}
		a.pass(5 * time.Second)

		a.Cut(nomad)
		a.announcer.Observe()
		a.Mend(nomad)
		time.Sleep(2 * time.Second)
		a.pass(time.Minute)
		must.Eq(t, "Stale", a.story("a"))
	})
}

func TestAnOutageThatATaskDoesNotFeelDoesNotKeepItStale(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		a.Cut(structs.KindConsul)
		a.outage(vault, time.Minute)
		must.Eq(t, "Stale Fresh", a.story("a"))
	})
}

func TestAnOutageThatBeginsJustBeforeARestartIsStillAnnounced(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		a.Cut(vault)
		a.pass(5 * time.Second)
		a.restart()
		a.pass(time.Minute)
		must.Eq(t, "Stale", a.story("a"))
		must.Eq(t, []string{"Vault unreachable since 00:00:00Z"}, a.node)
	})
}

func TestATaskWhoseCausesWereLostIsFreshOnceNoUpstreamIsRecovering(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		a.outage(nomad, 5*time.Second)
		a.Cut(structs.KindConsul)
		a.pass(time.Second)
		a.Mend(structs.KindConsul)
		time.Sleep(2 * time.Second)
		a.TaskEvent("a", "app", structs.EventStale, "from the last run")
		a.restart()
		a.pass(5 * time.Second)
		must.Eq(t, "Stale", a.story("a"))
		a.pass(time.Minute)
		must.Eq(t, "Stale Fresh", a.story("a"))
		must.StrHasPrefix(t, "Consul unreachable for ", a.lastMessage("a"))
	})
	withAudience(t, func(t *testing.T, a *audience) {
		a.Cut(structs.KindConsul) // which the task does not use, and which may never return
		a.TaskEvent("a", "app", structs.EventStale, "from the last run")
		a.pass(5 * time.Second)
		must.Eq(t, "templates are current", a.lastMessage("a"))
	})
}

func TestATaskIsFreshWhenItsOwnQueryWorksThoughOthersFail(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		fail := func(allocID string) (heal func()) {
			q, healed := a.Store(a.Place(allocID, `{{ secret "app" }}`), vault, "secret", "app"), make(chan struct{})
			q.Shape.Polls = true
			q.Result = func() gate.Result {
				select {
				case <-healed:
					return gate.Result{Verdict: query.Answered, Answer: &servicecache.Answer{Content: servicecache.Sum("new"), Poll: time.Hour}}
				default:
					return gate.Result{Cause: "HTTP 500"}
				}
			}
			a.Ask(q)
			synctest.Wait()
			return func() { close(healed) }
		}
		heal := fail("b")
		fail("c")
		a.pass(time.Minute)
		heal()
		a.pass(a.Base.Retry.MaxBackoff + 15*time.Second)
		must.Eq(t, "", a.story("a"))
		must.Eq(t, "Stale Fresh", a.story("b"))
		must.Eq(t, "Stale", a.story("c"))
		must.Eq(t, []string{"Vault failing some queries since 00:00:00Z"}, a.node)
	})
}

func TestAnUpstreamThatTheNodeNeverHadMakesNoEvent(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		id := a.Monitors[1].ID
		id.Name = "assumed"
		m := a.Base.Monitor(id)
		m.Optional = true
		m.Drill(time.Hour)
		a.Monitors = append(a.Monitors, m)
		a.pass(time.Minute)
		must.SliceEmpty(t, a.node)
	})
}

func TestALargeCacheIsReadRarelyOnlyWhileNothingChanges(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		a.Place("a", "")
		for i := range status.AnswersPerDelay * 4 {
			a.Store(servicecache.Owner{}, structs.KindConsul, "key", strconv.Itoa(i))
		}
		var readings []time.Time
		a.Withheld = func() (string, bool) {
			readings = append(readings, time.Now())
			return "", false
		}
		ctx, stop := context.WithTimeout(t.Context(), 30*time.Second)
		defer stop()
		time.AfterFunc(5*time.Second, func() { a.Cut(vault) })
		a.announcer.Run(ctx)
		var gaps []int
		for i, at := range readings[1:] {
			gaps = append(gaps, int(at.Sub(readings[i])/time.Second))
		}
		must.Eq(t, []int{1, 4, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 4, 4, 4}, gaps)
	})
}

func TestOnceATaskIsAnnouncedItsNextChangeIsNotHeldBack(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		a.Cut(vault)
		a.pass(time.Minute)
		a.restart()
		a.Cut(nomad)
		a.pass(3 * time.Second)
		must.Eq(t, "Stale Stale", a.story("a"))
	})
}

func TestARunningTaskThatIsBlockedMakesNoNodeEvent(t *testing.T) {
	withAudience(t, func(t *testing.T, a *audience) {
		a.Cut(nomad)
		q := a.Query(a.Place("b", `{{ nomadVar "app" }}`), nomad, "nomadVar", "app")
		a.Ask(q)
		a.pass(time.Minute)
		must.Eq(t, "Blocked", a.story("b"))
		must.SliceEmpty(t, a.node)
	})
}
