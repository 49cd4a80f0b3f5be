//go:build full

// Package soak plays a seeded schedule of faults against a site of three nodes,
// and holds them to the guarantees between any two steps.
//
// One of them, the twin, has a control beside it: stock Nomad with endless
// retries, which gets the same jobs and faults at the same moments. Whatever the
// control keeps or delivers, the twin must too. The other two have retries so
// short that an error which reaches a template kills its task.
//
// A broken guarantee fails the run without ending it. Package tally judges the losses
// that stock Nomad has too. -artifacts keeps the logs.
package soak

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/tally"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

var (
	length = flag.Duration("soak", time.Minute, "how long faults go on")
	seed   = flag.Uint64("seed", 1, "the seed of the schedule")
	save   = flag.String("save", "", "a file for the run's tally")
	pool   = flag.String("pool", "", "a pattern of saved tallies, for TestPool")
)

const (
	tokenPeriod = 30 * time.Second
	identityTTL = 40 * time.Second

	// The servers miss a node after about 12 s, which a slow link stays within.
	heartbeats = `server {
  min_heartbeat_ttl      = "3s"
  heartbeat_grace        = "8s"
  failover_heartbeat_ttl = "20s"
}`

	// A value is this and its version. No log may show it.
	secret = "hunter2-"

	// calmEvery is how often all faults end, so that everything must converge.
	calmEvery = 6 * time.Minute
)

var allKinds = []structs.Kind{structs.KindNomad, structs.KindConsul, structs.KindVault}

// versions counts the changes to the one value that each upstream holds.
type versions map[structs.Kind]int

// soak is the cluster, and the model of what has been done to it.
type soak struct {
	*cluster.Cluster
	t   *testing.T
	ctx context.Context

	consulKey     *cluster.KeyFault
	twin, control *node
	nodes         []*node // those two, and the twin's neighbours

	written versions
	names   int                     // how often the churning queries have been renamed
	faults  map[structs.Kind]*fault // those in force
	timers  []timer
	jobs    []*job           // those that should run
	byID    map[string]*job  // every job, by its ID on each node
	tasks   map[string]*task // by allocation

	thawAt    time.Time // zero unless the twin is frozen
	thawed    time.Time
	frozenKey int // the version of the Consul key that the last freeze held

	driver     cluster.LateDriver
	driverAway bool
	driverBack time.Time

	unplaced         versions // written, when the allocations were last listed
	checked, sampled time.Time
	tally            *tally.Tally
}

func TestFullSoak(t *testing.T) {
	t.Logf("repeat this schedule with -seed=%d -soak=%s", *seed, *length)
	s := start(t)
	s.open()
	began, calmed := time.Now(), time.Now()
	for step := range schedule(*seed) {
		if time.Since(began) > *length {
			break
		}
		if time.Since(calmed) > calmEvery {
			s.calm()
			calmed = time.Now()
		}
		step.play(s, step)
		s.watch(step.pause)
	}
	s.calm()
	s.judgeLogs()
	if *save != "" {
		must.NoError(t, s.tally.Save(*save))
	}
	judge(t, s.tally)
}

// TestPool judges saved runs together.
func TestPool(t *testing.T) {
	if *pool == "" {
		t.Skip("it needs -pool")
	}
	paths, err := filepath.Glob(*pool)
	must.NoError(t, err)
	sum, err := tally.Pool(paths...)
	must.NoError(t, err)
	judge(t, sum)
}

// judge does without must.NoError, which garbles the rates' percent signs.
func judge(t *testing.T, runs *tally.Tally) {
	t.Log(runs)
	if err := runs.Judge(); err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T) *soak {
	c, err := cluster.Start(t.Context(), cluster.Options{
		Servers: 3, Vault: true, Consul: true, ACLs: true, ServerHCL: heartbeats,
		VaultTokenPeriod: tokenPeriod, VaultIdentityTTL: identityTTL,
	})
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, c.Close()) })
	t.Cleanup(func() {
		for _, agent := range c.Agents() {
			must.NoError(t, os.WriteFile(filepath.Join(t.ArtifactDir(), agent.Name+".log"), []byte(agent.Log()), 0o644))
		}
	})
	s := &soak{
		Cluster: c, t: t, ctx: t.Context(), written: versions{},
		tally:  &tally.Tally{Seeds: []uint64{*seed}, Length: *length, Judged: map[tally.Check]int{}},
		faults: map[structs.Kind]*fault{}, byID: map[string]*job{}, tasks: map[string]*task{},
	}
	s.consulKey, err = c.Consul.NewKeyFault("app")
	must.NoError(t, err)
	for _, kind := range allKinds {
		s.change(kind)
	}
	s.churn()
	s.unplaced = maps.Clone(s.written)

	s.startNodes()
	for _, shape := range pairedShapes {
		s.addJob(shape, s.twin, s.control)
	}
	for _, neighbour := range s.neighbours() {
		for _, shape := range neighbourShapes {
			s.addJob(shape, neighbour)
		}
	}
	s.converge()
	return s
}

func (s *soak) logf(format string, args ...any) {
	s.t.Helper()
	s.t.Logf("%s %s", time.Now().UTC().Format("15:04:05.0"), fmt.Sprintf(format, args...))
}

// persist repeats a write to the servers, who may be holding an election.
func (s *soak) persist(write func() error) {
	s.t.Helper()
	err := write()
	for deadline := time.Now().Add(time.Minute); err != nil && time.Now().Before(deadline); err = write() {
		time.Sleep(200 * time.Millisecond)
	}
	must.NoError(s.t, err)
}

// judgeLogs demands that no node under Holdover has logged a secret.
func (s *soak) judgeLogs() {
	secrets := map[string]bool{secret: true, s.Consul.NodeToken: true, "eyJhbGci": true} // the last begins every JWT
	for _, task := range s.tasks {
		for _, start := range task.starts {
			if token := start.Env["VAULT_TOKEN"]; token != "" {
				secrets[token] = true
				s.judged(tally.LoggedTokens, task)
			}
		}
	}
	for _, n := range s.site() {
		log := n.Log()
		for secret := range secrets {
			if at := strings.Index(log, secret); at >= 0 {
				s.fail("%s has logged a secret: %s", n, log[max(0, at-200):at+len(secret)])
			}
		}
	}
}
