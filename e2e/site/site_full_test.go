//go:build full

package site

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	holdoverapi "github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/internal/test/shop"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	siteSilence = 5 * time.Second
	// pastSilence is by when a peer must be hidden.
	pastSilence = siteSilence + 10*time.Second
	siteKey     = "the first key of this test's site"
	allThree    = "127.0.1.1 127.0.1.2 127.0.1.3"
)

// lanSite is three nodes on addresses of their own, each with a backend and a
// balancer, in a network namespace whose firewall is the LAN's faults.
type lanSite struct {
	*cluster.Cluster
	t                   *testing.T
	nodes               []*cluster.Client
	backends, balancers []*cluster.Task
}

func (s *lanSite) options(site, address, keyFile string) cluster.ClientOptions {
	return cluster.ClientOptions{
		Holdover: scenario.HoldoverBinary(s.t), HCL: fmt.Sprintf("client {\n meta {\n address = %q\n }\n}", address),
		Template: fmt.Sprintf("%s\nstale_site = %q\nstale_site_key_file = %q\nstale_site_address = %q\nstale_site_silence = %q\nstale_site_join = %q",
			scenario.StaleRebootOn, site, keyFile, address, siteSilence, "127.0.1.1, 127.0.1.2"),
	}
}

func (s *lanSite) writeKeys(name string, lines ...string) (path string) {
	path = filepath.Join(s.Dir, name+".key")
	must.NoError(s.t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	return path
}

func onSite(t *testing.T, body func(*testing.T, *lanSite)) {
	t.Parallel()
	shop.Isolate(t, func(t *testing.T) {
		s := &lanSite{Cluster: scenario.StartCluster(t, cluster.Options{ShortHeartbeats: true}), t: t}
		for i, tag := range []string{"x", "x", "y"} {
			node := scenario.StartClient(t, s.Cluster, s.options("shop", fmt.Sprint("127.0.1.", i+1), s.writeKeys(fmt.Sprint(i), siteKey)))
			s.nodes, s.backends = append(s.nodes, node), append(s.backends, scenario.RunJob(t, node, scenario.Backend(fmt.Sprint("backend-", i), "${meta.address}", tag)))
		}
		scenario.Eventually(t, scenario.Patience, scenario.NomadCatalogIs(s.Cluster, "web", "web", "web"))
		for i, node := range s.nodes {
			s.balancers = append(s.balancers, scenario.RunJob(t, node, balancer(fmt.Sprint("balancer-", i), addressesOf(`"web"`), addressesOf(`"x.web"`))))
		}
		scenario.Eventually(t, scenario.Patience, lists(0, allThree, s.balancers...), s.peersAre(0, "live live"), s.peersAre(1, "live live"), s.peersAre(2, "live live"))
		body(t, s)
	})
}

func (s *lanSite) cut() {
	for _, node := range s.nodes {
		scenario.CutAndNotice(s.t, s.Cluster, node)
	}
}

// drop loses the packets that match, until the function that it returns is called.
func (s *lanSite) drop(matches ...string) (mend func()) {
	apply := func(verb string) {
		for _, match := range matches {
			out, err := exec.CommandContext(s.t.Context(), "iptables", strings.Fields(verb+" INPUT "+match+" -j DROP")...).CombinedOutput()
			must.NoError(s.t, err, must.Sprint(string(out)))
		}
	}
	apply("-A")
	return func() { apply("-D") }
}

func (s *lanSite) powerOff(node int, address string) {
	s.drop("-d " + address)
	must.NoError(s.t, s.nodes[node].PowerOff(s.t.Context()))
}

func (s *lanSite) peersAre(node int, want string) scenario.Condition {
	return func() error {
		status, err := scenario.ReadStatus(s.t, s.nodes[node])
		if err != nil {
			return err
		}
		var got []string
		for _, peer := range status.Site.Peers {
			got = append(got, string(peer.State))
		}
		if strings.Join(got, " ") != want {
			return fmt.Errorf("node %d has the peers %+v, want %q", node, status.Site.Peers, want)
		}
		return nil
	}
}

func TestFullASiteFollowsItsTasksAndNodesWithoutServers(t *testing.T) {
	onSite(t, func(t *testing.T, s *lanSite) {
		s.cut()
		scenario.Quietly(t, func() {
			crashed := time.Now()
			scenario.Crash(t, s.backends[0])
			scenario.WithinOf(t, crashed, 2*time.Second, "a crash showed", lists(0, "127.0.1.2 127.0.1.3", s.balancers...), lists(1, "127.0.1.2", s.balancers...))
			scenario.Eventually(t, scenario.Patience, scenario.Running(2, s.backends[0]))
			scenario.WithinOf(t, time.Now(), 2*time.Second, "a restart showed", lists(0, allThree, s.balancers...))
			crashed = time.Now()
			scenario.Crash(t, s.backends[0])
			scenario.WithinOf(t, crashed, 2*time.Second, "a failure showed", lists(0, "127.0.1.2 127.0.1.3", s.balancers...))
		})

		// A reboot that its service returns from changes no list.
		others := s.balancers[:2]
		unchanged := renderNoMore(others...)
		must.NoError(t, s.nodes[2].Reboot(t.Context()))
		scenario.Eventually(t, scenario.Patience, scenario.Running(2, s.backends[2]))
		scenario.Consistently(t, 2*time.Second, unchanged)

		for range 3 {
			must.NoError(t, s.nodes[2].Restart(t.Context(), syscall.SIGKILL))
			scenario.Eventually(t, scenario.Patience, s.peersAre(2, "live live"))
		}
		s.powerOff(2, "127.0.1.3")
		scenario.WithinOf(t, time.Now(), pastSilence, "a dead node left the lists", lists(0, "127.0.1.2", others...), s.peersAre(0, "live gone"))
		scenario.MustPrint(t, scenario.Holdover(t, s.nodes[0], "status"), 2, `^c3 127.0.1.3:4649 gone`)
		scenario.MustPrint(t, scenario.Holdover(t, s.nodes[1], "alloc", "status", others[1].AllocID), 0, `nomadService "web" \(1 instance added, changed or removed at the site\) \(1 instance left out, whose node is gone\)`)

		s.nodes[2].Options = s.options("shop", "127.0.1.9", s.writeKeys("2", siteKey))
		must.NoError(t, s.nodes[2].Launch())
		scenario.Eventually(t, scenario.Patience, func() error {
			for _, task := range others {
				must.StrNotContains(t, task.Rendered(0), "127.0.1.3")
			}
			return lists(0, "127.0.1.2 127.0.1.9", s.balancers...)()
		})

		// A drill keeps a node cut off while the link is back for the others.
		must.NoError(t, s.StopJob(t.Context(), s.backends[0].JobID)) // or the servers would replace it
		settled := renderNoMore(s.balancers...)
		hold := func(node *cluster.Client, d time.Duration) {
			_, err := holdoverapi.NewClient(node.DataDir()).Drill(t.Context(), structs.KindNomad, "", d)
			must.NoError(t, err)
		}
		for _, node := range s.nodes {
			hold(node, time.Hour)
		}
		s.Links().Flow()
		for _, node := range []*cluster.Client{s.nodes[1], s.nodes[2], s.nodes[0]} {
			hold(node, 0)
			scenario.Eventually(t, scenario.Patience, scenario.ServersSeeNode(t, node, api.NodeStatusReady), scenario.UpstreamsAre(t, node, structs.UpstreamUp, structs.KindNomad))
			must.NoError(t, settled())
		}
		s.mustAgreeWithTheServers("127.0.1.2 127.0.1.9", s.balancers)
	})
}

// mustAgreeWithTheServers has a node outside the site add an instance.
func (s *lanSite) mustAgreeWithTheServers(want string, balancers []*cluster.Task) {
	far := scenario.StartClient(s.t, s.Cluster, cluster.ClientOptions{})
	scenario.RunJob(s.t, far, scenario.Backend("far", "far.test"))
	scenario.Eventually(s.t, 5*time.Second, lists(0, want+" far.test", balancers...))
}

func TestFullASiteHidesNothingWithoutProof(t *testing.T) {
	onSite(t, func(t *testing.T, s *lanSite) {
		_, err := s.API().Namespaces().Register(&api.Namespace{Name: "other"}, nil)
		must.NoError(t, err)
		foreign := s.nodes[0].Spec(scenario.Backend("foreign", "foreign.test"))
		foreign.Namespace = new("other")
		_, _, err = s.API().Jobs().Register(foreign, nil)
		must.NoError(t, err)
		var allocs []*api.AllocationListStub
		scenario.Eventually(t, scenario.Patience, func() (err error) {
			if allocs, _, err = s.API().Jobs().Allocations("foreign", false, &api.QueryOptions{Namespace: "other"}); err == nil &&
				!slices.ContainsFunc(allocs, func(a *api.AllocationListStub) bool { return a.ClientStatus == api.AllocClientStatusRunning }) {
				err = fmt.Errorf("the job in the other namespace has %d allocations, and none runs", len(allocs))
			}
			return err
		})
		s.cut()
		still := renderNoMore(s.balancers...)

		// Another namespace's change, and a stopped agent.
		out, err := s.nodes[0].Nomad(t.Context(), "alloc", "restart", "-namespace=other", allocs[0].ID)
		must.NoError(t, err)
		scenario.MustPrint(t, out, 0)
		must.NoError(t, s.nodes[2].Stop(t.Context(), syscall.SIGTERM))
		scenario.Consistently(t, pastSilence, still)
		must.NoError(t, s.peersAre(0, "live silent")())
		must.NoError(t, s.nodes[2].Start(t.Context()))
		scenario.Eventually(t, scenario.Patience, s.peersAre(0, "live live"), s.peersAre(2, "live live"))

		// A dead switch.
		mend := s.drop("-d 127.0.1.0/24")
		scenario.Eventually(t, scenario.Patience, s.peersAre(0, "silent silent"))
		scenario.Consistently(t, 2*siteSilence, still)
		mend()
		scenario.Eventually(t, scenario.Patience, s.peersAre(0, "live live"), s.peersAre(1, "live live"), s.peersAre(2, "live live"))

		// Two that reach each other only by way of the third.
		s.drop("-s 127.0.1.1 -d 127.0.1.3", "-s 127.0.1.3 -d 127.0.1.1")
		scenario.Consistently(t, pastSilence, still)
		scenario.Quietly(t, func() {
			scenario.Crash(t, s.backends[0])
			scenario.Eventually(t, 3*time.Second, lists(0, "127.0.1.2 127.0.1.3", s.balancers...))
		})

		// An operator's stop is proof, and reaches a node that is frozen too.
		scenario.MustPrint(t, scenario.Holdover(t, s.nodes[2], "freeze", "-for=1h"), 0)
		scenario.MustPrint(t, scenario.Holdover(t, s.nodes[1], "alloc", "stop", s.backends[1].AllocID), 0)
		scenario.Eventually(t, scenario.Patience, lists(0, "127.0.1.1 127.0.1.3", s.balancers...))
	})
}

func TestFullASiteKeepsToItsKeyAndOutlivesADeadNode(t *testing.T) {
	onSite(t, func(t *testing.T, s *lanSite) {
		const newKey = "the second key of this test's site"
		strangers := []*cluster.Client{
			scenario.StartClient(t, s.Cluster, s.options("shop", "127.0.1.4", s.writeKeys("stranger", "a key that no other node was given"))),
			scenario.StartClient(t, s.Cluster, s.options("another shop", "127.0.1.5", s.writeKeys("neighbour", siteKey))),
		}
		s.cut()
		allLive := []scenario.Condition{s.peersAre(0, "live live"), s.peersAre(1, "live live"), s.peersAre(2, "live live")}
		for _, lines := range [][]string{{siteKey, newKey}, {newKey, siteKey}, {newKey}} {
			for i, node := range s.nodes {
				reloads := strings.Count(node.Log(), "Reloading configuration")
				s.writeKeys(fmt.Sprint(i), lines...)
				must.NoError(t, node.Reload())
				scenario.Eventually(t, scenario.Patience, func() error {
					if strings.Count(node.Log(), "Reloading configuration") == reloads {
						return fmt.Errorf("node %d has not reloaded", i)
					}
					return nil
				})
				scenario.Consistently(t, 2*time.Second, allLive...)
			}
		}
		for _, stranger := range strangers {
			scenario.MustPrint(t, scenario.Holdover(t, stranger, "status"), 2, "No peers heard", "127.0.1.1:4649 of stale_site_join has not answered")
		}
		must.NoError(t, s.nodes[2].Restart(t.Context(), syscall.SIGKILL)) // it has only the new key
		scenario.Eventually(t, scenario.Patience, s.peersAre(2, "live live"))
		scenario.Quietly(t, func() {
			scenario.Crash(t, s.backends[0])
			scenario.Eventually(t, 3*time.Second, lists(0, "127.0.1.2 127.0.1.3", s.balancers...))
		})
		scenario.Eventually(t, scenario.Patience, lists(0, allThree, s.balancers...))

		// The servers go on listing a dead node until lost_after.
		live := []*cluster.Task{s.balancers[0], s.balancers[2]}
		s.powerOff(1, "127.0.1.2")
		scenario.Eventually(t, scenario.Patience, lists(0, "127.0.1.1 127.0.1.3", live...), lists(1, "127.0.1.1", live...))
		settled := renderNoMore(live...)
		s.Links().Flow()
		for _, node := range []*cluster.Client{s.nodes[0], s.nodes[2]} {
			scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, node, structs.UpstreamUp, structs.KindNomad))
		}
		must.NoError(t, scenario.FirstBroken([]scenario.Condition{settled, scenario.NomadCatalogIs(s.Cluster, "web", "web", "web")}))
		s.mustAgreeWithTheServers("127.0.1.1 127.0.1.3", live)
	})
}
