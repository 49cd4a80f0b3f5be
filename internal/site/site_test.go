package site

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/site/catalog"
	"github.com/nomad-holdover/holdover/internal/test/node"
)

const limit, silence = time.Hour, 30 * time.Second

// afterReboot is a Node whose one allocation died with the machine.
type afterReboot struct{}

func (afterReboot) Identity() (id, name, address string)   { return "", "", "" }
func (afterReboot) Rebooted() []string                     { return []string{"alloc"} }
func (afterReboot) Servers(context.Context) (bool, uint64) { return true, 0 }

// onSite has a Site that has heard of three peers, with a queued service each.
func onSite(t *testing.T, test func(*testing.T, *Site)) {
	synctest.Test(t, func(t *testing.T) {
		n := node.New(t, policy.Policy{StaleOK: true})
		n.AddTask("alloc", allocrunner.Task{})
		s := New(Config{
			Site: nomadconfig.Site{Name: "shop", Silence: silence}, Limit: limit,
			Node: afterReboot{}, Tasks: n.Tasks, File: n.File, Clock: n.Clock, Log: hclog.NewNullLogger(),
		})
		for _, id := range []string{"a", "b", "c"} {
			s.hear(said(id, 5))
		}
		test(t, s)
	})
}

func service(id, node string) catalog.Record {
	return catalog.Record{Service: catalog.Service{ID: id, ServiceName: "web", Namespace: "default", NodeID: node, AllocID: "alloc"}}
}

func said(node string, version uint64) statement {
	return statement{Node: node, Run: "1", Name: node, Address: "127.0.0.1:1", Version: version, Records: []catalog.Record{service(node, node)}}
}

func set(words string, suffix string) map[string]bool {
	all := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		all[word+suffix] = true
	}
	return all
}

// pass judges each second, and returns the peers' states.
func (s *Site) pass(d time.Duration, members, answered string, serversDown bool) string {
	for range d / time.Second {
		time.Sleep(time.Second)
		s.judge(set(members, "/1"), set(answered, ""), serversDown)
	}
	status, _, _ := s.Status()
	var states []string
	for _, p := range status.Peers {
		states = append(states, string(p.State))
	}
	return strings.Join(states, " ")
}

// listed is what an empty answer becomes.
func (s *Site) listed(limit time.Duration) string {
	var ids []string
	for _, service := range catalog.Merge(catalog.Answer{Namespace: "default", Name: "web"}, s.View("default", "web", limit), nil).Services {
		ids = append(ids, service.ID)
	}
	return strings.Join(ids, " ")
}

func TestAPeerIsHiddenOnlyWhenItsHostIsSilentAndHalfTheSiteIsNot(t *testing.T) {
	onSite(t, func(t *testing.T, s *Site) {
		must.Eq(t, "live live silent", s.pass(5*silence, "a b", "a b c", true)) // a stopped agent
		must.Eq(t, "live live silent", s.pass(5*silence, "a b", "", true))      // a dead switch, which memberlist is slow to see
		must.Eq(t, "live live silent", s.pass(silence, "a b", "a", true))
		must.Eq(t, "live live silent", s.pass(time.Second, "a b", "", true)) // which starts the count again
		must.Eq(t, "live live silent", s.pass(silence, "a b", "a", true))
		must.Eq(t, "a b c", s.listed(limit))
		must.Eq(t, "live live gone", s.pass(time.Second, "a b", "a", true))
		must.Eq(t, "a b", s.listed(limit))

		// Neither a restart, nor the servers, nor a host without its agent brings it back.
		s = New(s.Config)
		must.Eq(t, "live live gone", s.pass(time.Second, "a b", "a b c", false))
		s.hear(said("c", 5))
		must.Eq(t, "a b", s.listed(limit))
		s.hear(said("c", 6))
		must.Eq(t, "a b c", s.listed(limit))
	})
}

func TestSilenceOfZeroNeverHides(t *testing.T) {
	onSite(t, func(t *testing.T, s *Site) {
		s.Silence = 0
		must.Eq(t, "live live silent", s.pass(10*silence, "a b", "a b", true))
	})
}

func TestASilentPeersWordEnds(t *testing.T) {
	onSite(t, func(t *testing.T, s *Site) {
		s.pass(time.Minute, "a b", "a b c", true)
		must.Eq(t, "a b c", s.listed(limit))
		must.Eq(t, "a b", s.listed(30*time.Second))
		s.pass(time.Second, "a b", "a b c", false)
		must.Eq(t, "a b", s.listed(limit)) // the servers know better than its queue
		must.Eq(t, "live live silent", s.pass(limit, "a b", "a b c", true))
		must.Eq(t, "live live", s.pass(time.Second, "a b", "a b c", false))

		s.Name = "another"
		must.Eq(t, "", New(s.Config).listed(limit))
	})
}

func TestAfterARebootPeersHearNothingUntilTheServicesHaveHadTimeToReturn(t *testing.T) {
	onSite(t, func(t *testing.T, s *Site) {
		s.Wrote(service("returns", "self"))
		s.Wrote(service("stays-dead", "self"))
		time.Sleep(time.Minute)
		s.Name = ""
		s = New(s.Config)
		s.Waiting(service("stays-dead", "self"))
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go s.Run(ctx)

		began := time.Now()
		must.True(t, s.Await(ctx))
		must.Eq(t, settleTime, time.Since(began))
		s.Wrote(service("returns", "self"))
		synctest.Wait()
		records, version := s.published()
		must.SliceEmpty(t, records)
		must.Zero(t, version)
		time.Sleep(publishWithin - settleTime)
		synctest.Wait()
		records, _ = s.published()
		must.Eq(t, []catalog.Record{service("returns", "self"), removalOf(service("stays-dead", "self"))}, records)
		must.Eq(t, "returns stays-dead", s.listed(limit))
		time.Sleep(returnTime + 2*sweepEvery)
		must.Eq(t, "returns", s.listed(limit))
	})
}

func TestPeersHearAsSoonAsEveryServiceHasReturned(t *testing.T) {
	onSite(t, func(t *testing.T, s *Site) {
		s.Wrote(service("returns", "self"))
		time.Sleep(time.Minute)
		s = New(s.Config)
		must.True(t, s.doubt([]string{"alloc"}))
		began := time.Now()
		time.AfterFunc(55*time.Millisecond, func() { s.Wrote(service("returns", "self")) })
		s.awaitReturn(t.Context())
		must.Eq(t, 55*time.Millisecond, time.Since(began))
		records, _ := s.published()
		must.Eq(t, []catalog.Record{service("returns", "self")}, records)
	})
}

func TestRemovalsAreForgottenOnlyOnceTheServersHaveThem(t *testing.T) {
	onSite(t, func(t *testing.T, s *Site) {
		s.Wrote(removalOf(service("queued", "self")))
		s.Wrote(service("ended", "self"))
		accepted := service("ended", "self")
		accepted.Index = 7
		s.Wrote(accepted)
		s.Tasks.End("alloc", false)
		s.sweep(false, 9)
		s.sweep(false, 9)
		ended, _ := s.own.Get("ended")
		must.True(t, ended.Removed && ended.Index == 9)

		time.Sleep(2 * limit)
		s.sweep(true, 9)
		must.MapLen(t, 2, s.own.All())
		s.sweep(false, 9)
		must.MapContainsKeys(t, s.own.All(), []string{"queued"})
		must.MapLen(t, 1, s.own.All())
	})
}

func TestWhatAPeerSendsIsBounded(t *testing.T) {
	for name, spoil := range map[string]func(*statement){
		"another's service": func(s *statement) { s.Records[0].NodeID = "b" },
		"too many":          func(s *statement) { s.Records = slices.Repeat(s.Records, maxRecords+1) },
		"too large":         func(s *statement) { s.Records[0].Address = strings.Repeat("a", maxMessage) },
		"a long name":       func(s *statement) { s.Name = strings.Repeat("a", maxName+1) },
		"a host name":       func(s *statement) { s.Address = "localhost:1" },
		"the last version":  func(s *statement) { s.Version = 1<<64 - 1 },
	} {
		s := said("a", 1)
		_, err := decodeMessage(encode(message{Statement: s}))
		must.NoError(t, err)
		spoil(&s)
		_, err = decodeMessage(encode(message{Statement: s}))
		must.Error(t, err, must.Sprint(name))
	}
	onSite(t, func(t *testing.T, s *Site) {
		for i := range 2 * maxPeers {
			s.hear(said(fmt.Sprint(i), 1))
		}
		must.MapLen(t, maxPeers, s.peers.All())
	})
}

func FuzzDecode(f *testing.F) {
	f.Add(encode(message{said("a", 1), "b/1"}))
	f.Add(encode(digest{"a/1", map[string]uint64{"b": 1}, map[string]time.Duration{"b/1": time.Second}}))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if d, err := decodeDigest(encoded); err == nil {
			must.LessEq(t, maxPeers+1, len(d.Versions))
		}
		m, err := decodeMessage(encoded)
		if err != nil {
			return
		}
		// Whatever it says, it cannot touch another node's service.
		other := service("other", m.Statement.Node+"-not").Service
		answer := catalog.Answer{Namespace: "default", Name: "web", Services: []catalog.Service{other}}
		must.True(t, slices.ContainsFunc(catalog.Merge(answer, catalog.View{Records: m.Statement.Records}, nil).Services, other.Same))
	})
}
