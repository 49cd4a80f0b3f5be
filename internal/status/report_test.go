package status_test

import (
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/internal/test/statusrig"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// sentReports keeps every report of the allocation "a".
type sentReports struct {
	mu    sync.Mutex
	texts []string
}

func (s *sentReports) SetReport(_, _, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.texts = append(s.texts, text)
}

func (s *sentReports) Report(allocID, _ string) string {
	if text, _ := s.last(); allocID == "a" {
		return text
	}
	return ""
}

func (s *sentReports) last() (text string, count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.texts) > 0 {
		text = s.texts[len(s.texts)-1]
	}
	return text, len(s.texts)
}

func TestAReportIsSentOnlyWhenItChanges(t *testing.T) {
	onNode(t, func(t *testing.T, n *statusrig.Node) {
		const ttl = 10 * time.Minute
		lease, sent := storeLease(n, n.Place("a", login), ttl), new(sentReports)
		n.Store(n.Place("needs no report", `{{ nomadVar "app" }}`), nomad, "nomadVar", "app")
		n.Base.Go((&status.Reporter{Reader: &n.Reader, Reports: sent, Warnings: func() []structs.Warning { return nil }}).Run)
		mustHaveSent := func(want int) status.Report {
			t.Helper()
			text, count := sent.last()
			must.Eq(t, want, count)
			return status.ParseReport(text)
		}

		for range 12 {
			time.Sleep(ttl/2 + time.Second)
			n.Gate.Renewed(lease.Key, query.Renewed{Expires: n.Clock.Now().Add(ttl)})
		}
		must.Eq(t, structs.Endurance{Cause: structs.CauseLease, Seconds: 60, MostSeconds: 600, Subject: `secret "db/creds"`}, mustHaveSent(1).First)

		ends := time.Now().Add(ttl)
		n.Cut(vault)
		time.Sleep(3 * ttl)
		must.Less(t, 2*time.Second, mustHaveSent(2).Due.At.Sub(ends).Abs())
	})
}

// A Consul query with no token of the task's own follows the node's limit, which the job does not show.
func TestALimitIsReportedOnlyIfTheJobShowsAnother(t *testing.T) {
	for template, want := range map[string]*int64{`{{ key "app" }}`: new(int64(3600)), `{{ nomadVar "app" }}`: nil, "text": nil} {
		onNode(t, func(t *testing.T, n *statusrig.Node) {
			owner := n.Place("a", template, func(task *allocrunner.Task) { task.Meta = map[string]string{structs.MetaStaleLimit: "30m"} })
			n.Store(servicecache.Owner{}, consul, "key", "app")
			if template == `{{ nomadVar "app" }}` {
				n.Store(owner, nomad, "nomadVar", "app")
			}
			sent := new(sentReports)
			n.Base.Go((&status.Reporter{Reader: &n.Reader, Reports: sent, Warnings: func() []structs.Warning { return nil }}).Run)
			time.Sleep(time.Minute)
			text, count := sent.last()
			must.Eq(t, want, status.ParseReport(text).LimitSeconds, must.Sprint(template))
			must.Eq(t, want == nil, count == 0, must.Sprint(template))
		})
	}
}
