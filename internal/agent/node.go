package agent

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/privatedir"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/control"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/gate/adopt"
	"github.com/nomad-holdover/holdover/internal/gate/fingerprint"
	"github.com/nomad-holdover/holdover/internal/migrate"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/relay/nomad"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/allocs"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/identity"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/localtoken"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/rundir"
	"github.com/nomad-holdover/holdover/internal/site"
	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/nodetls"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const housekeepEvery = 5 * time.Second

// node is a running Holdover, less its child.
type node struct {
	config   *nomadconfig.Config // as it was at the start
	log      hclog.Logger
	stopping context.Context
	disk     *disk
	restart  *restart

	clock     *clock.Clock
	cache     *servicecache.Cache
	tasks     *allocrunner.Registry
	gate      *gate.Gate
	journal   *status.Journal
	reader    *status.Reader
	authority *nodetls.Authority
	finderTLS *nodetls.Client // for Consul auto-join

	rpc     *nomad.Relay
	adopter *adopt.Adopter
	host    *allocs.Host
	replay  *allocs.Replay
	watch   *allocs.Watch
	signer  *identity.Signer
	updates *allocs.Updates
	issuer  *localtoken.Issuer
	site    *site.Site

	controls   *control.Controls
	overriders map[string]control.Relay // by upstream

	fingerprints *fingerprint.Keeper
	unstarted    atomic.Pointer[string] // why Nomad is being held back

	nomadPID atomic.Int64
	onReload []func()

	upstreams []*relayed
	addresses nomadconfig.Relays
	mark      string // see allocs.Presence

	workers []func(context.Context)
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// relayed is an upstream and its relay.
type relayed struct {
	*upstream.Monitor
	listen    string
	address   func() string
	tls       *nodetls.Client // nil without TLS
	reconnect func()
}

func openNode(stopping context.Context, config *nomadconfig.Config, log hclog.Logger) (*node, error) {
	d, err := openDisk(config, log)
	if err != nil {
		return nil, err
	}
	settings := config.Settings
	nodePolicy := policy.Policy{StaleOK: settings.StaleOK != nil, Limit: settings.StaleLimit, Exit: settings.ExitOnRetryFailure, Reschedule: settings.StaleReschedule}

	n := &node{config: config, log: log, stopping: stopping, disk: d, cancel: func() {}, overriders: map[string]control.Relay{}}
	n.clock = clock.Open(d.cache, clock.System())
	n.tasks = allocrunner.Open(d.cache, config.AllocDir, nodePolicy, log)
	dirs := &privatedir.Dirs{AllocDir: config.AllocDir, BootID: clock.System().BootID, Sealer: d.sealer, Former: d.former, BootKey: d.bootKey, Log: log}
	n.tasks.NoteReboot(dirs, n.clock.Rebooted(), settings.StaleReboot)
	n.run(func(ctx context.Context) { n.tasks.MarkRunning(ctx, dirs) })
	n.cache = servicecache.Open(d.cache, allocrunner.Homes{Registry: n.tasks, Dirs: dirs})
	migrate.Records(migrate.Store{File: d.cache, Cache: n.cache, Tasks: n.tasks, Config: config})
	n.gate = gate.New(gate.Config{File: d.cache, Cache: n.cache, Tasks: n.tasks, Clock: n.clock, Log: log.Named("gate"), Stopping: stopping})
	n.journal = status.NewJournal(d.journal, n.clock, n.tasks)
	n.reader = &status.Reader{
		Node: nodePolicy, Tasks: n.tasks, Cache: n.cache, Gate: n.gate, Clock: n.clock, Keepers: map[string]*tokens.Keeper{},
		Withheld: n.withheld, KeepsImages: config.Docker.KeepsImages, Retries: config.Retries, Durable: d.durable,
	}
	for _, open := range []func() error{n.openAuthority, n.relayNomad, n.relayConsul, n.relayVault} {
		if err := open(); err != nil {
			n.close()
			return nil, err
		}
	}
	for _, u := range n.upstreams {
		u.Peers = n.reader.Monitors
	}
	n.forgetUnrelayed()
	n.openControls()
	n.journal.EndRemoved(n.reader.Monitors)
	presence := allocs.NewPresence(allocs.PresenceConfig{
		File: d.cache, StateDir: config.StateDir, SparePath: rundir.Spare(config.DataDir) + "-missed-writes", Forget: n.forgetAnswers, Log: log,
		StandsIn: d.locked.Waits, StoodInFor: d.unlocked,
	})
	n.mark = presence.Mark()
	n.run(presence.Run)
	n.run((&status.Announcer{Reader: n.reader, Journal: n.journal, Events: n.updates, Log: log}).Run, n.housekeep, n.paceProbes, n.warnOfUntestedNomad)
	n.run(n.report)
	return n, nil
}

// run adds goroutines, which begin at start and end at close.
func (n *node) run(workers ...func(context.Context)) { n.workers = append(n.workers, workers...) }

func (n *node) start() {
	var ctx context.Context
	ctx, n.cancel = context.WithCancel(context.Background())
	for _, worker := range n.workers {
		n.running.Go(func() { worker(ctx) })
	}
}

func (n *node) close() {
	n.cancel()
	n.running.Wait()
	n.clock.Checkpoint()
	n.disk.close()
}

func (n *node) monitor(id upstream.ID) *upstream.Monitor {
	m := upstream.New(id, n.disk.cache, n.clock, n.log)
	m.OnData = n.disk.locked.Drop
	n.reader.Monitors = append(n.reader.Monitors, m)
	n.run(n.gate.Add(gate.Upstream{Monitor: m, Retry: n.config.Retries[id.Kind]}))
	return m
}

// forgetUnrelayed drops what was stored for upstreams that are now left alone.
func (n *node) forgetUnrelayed() {
	n.gate.DropUnfollowed()
	n.disk.cache.DropUnclaimed(durable.VaultTokens, durable.ConsulLogins)
}

func (n *node) forgetAnswers() {
	n.disk.locked.Drop()
	n.replay.Outdate()
	if dropped := n.counting(n.gate.PurgeAnswers); dropped > 0 {
		n.log.Warn("Nomad has run without Holdover, so the cache is out of date and was emptied", "answers", dropped)
	}
}

// counting returns how many cached answers a purge drops.
func (n *node) counting(purge func()) int {
	before, _ := n.cache.Size()
	purge()
	after, _ := n.cache.Size()
	return max(before-after, 0)
}

func (n *node) housekeep(ctx context.Context) {
	checkpoint, escaped := n.clock.Now(), false
	for wait.For(ctx, housekeepEvery) {
		n.disk.bootKey.Restore()
		n.disk.locked.Gone()
		if n.clock.Since(checkpoint) >= clock.CheckpointEvery {
			checkpoint = n.clock.Now()
			n.clock.Checkpoint()
		}
		if was := escaped; n.rpc.Escaped() != was {
			if escaped = !was; escaped && n.stopping.Err() == nil {
				warning := status.Escaped.With()
				n.log.Error(warning.Message + " " + warning.Remedy)
			}
		}
	}
}

// paceProbes keeps the upstreams' probe interval. An age can err high by one, so
// it is held to a small part of the shortest limit.
func (n *node) paceProbes(ctx context.Context) {
	const limitShare, least = 6, time.Second
	wait.Loop(ctx, wait.Forever, func(context.Context) bool {
		interval := n.config.Settings.StaleProbeInterval
		allow := func(p policy.Policy) {
			if p.StaleOK && p.Limit != 0 {
				interval = min(interval, max(p.Limit/limitShare, least))
			}
		}
		allow(n.reader.Node)
		for _, a := range n.tasks.Allocs() {
			for _, t := range a.Tasks {
				allow(t.Policy)
			}
		}
		for _, u := range n.upstreams {
			u.SetInterval(interval)
		}
		return true
	}, n.tasks.Changed)
}
