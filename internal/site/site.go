// Package site keeps the service catalog of one site alive without the servers.
//
// A node records its own writes, and that alone needs no setting and no
// listener. With a site's name and key it also tells its peers, hears theirs,
// and notices those that have died. There is no leader: each node speaks only
// for itself. Package catalog lays the records over the servers' answers.
package site

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/site/catalog"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	sweepEvery = 5 * time.Second
	// settleTime lets the groups register again after a reboot, and the peers
	// speak. A task that renders before that can keep an old address for good.
	settleTime = 1500 * time.Millisecond
)

// Node is the Nomad client and its link to the servers.
type Node interface {
	// Identity is empty until the client has first tried to register.
	Identity() (id, name, address string)
	// Rebooted returns the allocations whose tasks were found dead at this start.
	Rebooted() []string
	// Servers waits for a first verdict. index is the highest that they have given.
	Servers(context.Context) (down bool, index uint64)
}

// Config is what a Site is made from.
type Config struct {
	nomadconfig.Site
	Region string
	Limit  time.Duration // the node's stale_limit
	Node   Node
	Tasks  *allocrunner.Registry
	File   *durable.File
	Clock  *clock.Clock
	Log    hclog.Logger
	// Listen, if set, replaces the machine's network.
	Listen func(address string) (Network, error)
}

// Site is safe for concurrent use.
type Site struct {
	Config
	began    clock.Instant
	restored func() // may be called many times
	sign     <-chan struct{}
	settled  chan struct{}
	changed  wait.Signal

	own   *durable.Table[own]
	peers *durable.Table[peer]

	mu        sync.Mutex
	version   uint64          // of our own statement
	queued    map[string]bool // own records, by ID
	returning bool            // from a reboot; see awaitReturn
	gossip    *gossip         // nil unless it listens
	problem   string          // why it does not
}

// New returns the Site that the file holds.
func New(config Config) *Site {
	sign := make(chan struct{})
	s := &Site{
		Config: config, began: config.Clock.Now(), restored: sync.OnceFunc(func() { close(sign) }), sign: sign, settled: make(chan struct{}),
		own: durable.NewTable[own](config.File, durable.SiteRecords), peers: durable.NewTable[peer](config.File, durable.SitePeers),
		version: uint64(time.Now().UnixMilli()), queued: map[string]bool{},
	}
	s.peers.Keep(func(_ string, p peer) bool { return p.Site == s.Name })
	return s
}

// Restored is for any call that Nomad makes only after restoring its allocations.
func (s *Site) Restored() { s.restored() }

// Await returns once service answers may be given, or ctx ends.
func (s *Site) Await(ctx context.Context) (ready bool) {
	s.Restored()
	return wait.For(ctx, wait.Forever, s.settled)
}

// Changed returns a channel that is closed when a View may have changed.
func (s *Site) Changed() <-chan struct{} { return s.changed.Next() }

// Run keeps the records current until ctx ends.
func (s *Site) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	if !wait.For(ctx, wait.Forever, s.sign) {
		return
	}
	rebooted := len(s.own.All()) > 0 && s.doubt(s.Node.Rebooted())
	if s.Name != "" {
		wg.Go(func() { s.listen(ctx) })
	}
	if rebooted {
		wg.Go(func() { s.awaitReturn(ctx) })
		s.Node.Servers(ctx)
		wait.For(ctx, settleTime)
	}
	close(s.settled)

	for wait.For(ctx, sweepEvery) {
		down, index := s.Node.Servers(ctx)
		s.sweep(down, index)
	}
}

// View returns the records of one namespace, for an asker with that stale limit.
// With a name it may leave out those of other services.
func (s *Site) View(namespace, name string, limit time.Duration) catalog.View {
	view := catalog.View{Gone: map[string]bool{}}
	concerns := func(r catalog.Record) bool {
		return r.Namespace == namespace && (name == "" || r.ServiceName == name || r.ServiceName == "")
	}
	for _, o := range s.own.All() {
		if concerns(o.Record) {
			view.Records = append(view.Records, o.shown())
		}
	}
	for id, p := range s.peers.All() {
		if view.Gone[id] = p.Gone; p.Said.Region != s.Region || limit != 0 && s.Clock.Since(p.Heard) > limit {
			continue
		}
		for _, r := range p.Said.Records {
			if concerns(r) && (r.Index != 0 || !p.Lapsed) {
				view.Records = append(view.Records, r)
			}
		}
	}
	return view
}
